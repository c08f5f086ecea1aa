"""Distributing a kernel's work to threads in compiled code, without the GIL.

Waking a Python thread takes as long as a whole iteration on small data. So after each job the workers spin
briefly on a *control block*: an array to which the calling thread writes the address of a function and of
its arguments. The calling thread is worker 0.

The job's range is divided into *tasks*, and each worker gets an equal, contiguous run of them. A worker
runs its own tasks first, which keeps the same rows in the same cache, and then steals any that remain. The
calling thread waits only for tasks that have been claimed, so a worker that starts late, or never, only
costs time.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cumulo.kernels.jit.alignment import allocate_aligned
from cumulo.kernels.jit.compiler import inline_kernel, kernel

# A control block is int64. Its first record describes the job, and one record for each worker follows.
# Records are 128 bytes, since processors fetch cache lines in pairs.
_RECORD_SIZE = 16
_FUNCTION, _ARGUMENTS, _START, _SIZE, _WORKER_COUNT, _TASKS_PER_WORKER, _UNFINISHED, _FAILED = range(8)
_REMAINING_TASKS, _IS_RUNNING = range(2)

_INT64 = ir.IntType(64)
# (address of the arguments, start, stop, worker_index) -> whether the kernel raised
_TASK_TYPE = ir.FunctionType(_INT64, [_INT64] * 4)
_yield_cpu = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def create_control_block(worker_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a control block, and a view of each worker's `_IS_RUNNING` flag."""
    control_block = allocate_aligned(((worker_count + 1) * _RECORD_SIZE,), np.int64)
    return control_block, control_block[_RECORD_SIZE + _IS_RUNNING :: _RECORD_SIZE]


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function(start, stop, *arguments)` as a kernel for `threads.run_parallel`.

    The result has the signature of `launch` below, so only `run_parallel` calls it.
    """
    body = inline_kernel(function)

    def launch(
        control_block: np.ndarray,
        start: int,
        stop: int,
        worker_count: int,
        tasks_per_worker: int,
        workspace_stride: int,
        arguments: tuple,
    ) -> None:
        task, packed = _create_task(body, workspace_stride, arguments)
        if _run_job(control_block, task, packed, start, stop, worker_count, tasks_per_worker):
            raise IndexError("A kernel accessed an array out of bounds.")

    launch.__name__ = function.__name__
    launch.__qualname__ = f"{function.__module__}.{function.__name__}.launch"
    return kernel(launch, wrapped=function)


@inline_kernel
def _run_job(
    control_block: np.ndarray,
    task: int,
    packed: int,
    start: int,
    stop: int,
    worker_count: int,
    tasks_per_worker: int,
) -> int:
    if worker_count == 1:
        return _call_task(task, packed, start, stop, 0)
    control_block[_FUNCTION], control_block[_ARGUMENTS] = task, packed
    control_block[_START], control_block[_SIZE] = start, stop - start
    control_block[_WORKER_COUNT], control_block[_TASKS_PER_WORKER] = worker_count, tasks_per_worker
    control_block[_UNFINISHED], control_block[_FAILED] = worker_count * tasks_per_worker, 0
    record = 0
    while record < worker_count:
        record += 1
        _atomic_add(control_block, record * _RECORD_SIZE + _REMAINING_TASKS, tasks_per_worker)
    _run_tasks(control_block, 0)
    while _atomic_load(control_block, _UNFINISHED):
        _yield_cpu()
    return control_block[_FAILED]


@kernel
def run_worker(control_block: np.ndarray, worker_index: int, max_spins: int) -> None:
    """Run tasks until `max_spins` consecutive polls have found none, then clear `_IS_RUNNING`."""
    record, spin_count = (worker_index + 1) * _RECORD_SIZE, 0
    while spin_count < max_spins:
        if _atomic_load(control_block, record + _REMAINING_TASKS):
            _run_tasks(control_block, worker_index)
            spin_count = 0
        else:
            _yield_cpu()
            spin_count += 1
    _atomic_add(control_block, record + _IS_RUNNING, -1)


@inline_kernel
def _run_tasks(control_block: np.ndarray, worker_index: int) -> None:
    """Claim and run tasks. The job's record can't change between a claim and the `_UNFINISHED` decrement."""
    capacity = control_block.size // _RECORD_SIZE - 1
    for offset in range(capacity):
        owner = (worker_index + offset) % capacity
        counter = (owner + 1) * _RECORD_SIZE + _REMAINING_TASKS
        while True:
            remaining = _atomic_load(control_block, counter)
            if remaining == 0:
                break
            if _compare_exchange(control_block, counter, remaining, remaining - 1):
                task_count = control_block[_WORKER_COUNT] * control_block[_TASKS_PER_WORKER]
                index = (owner + 1) * control_block[_TASKS_PER_WORKER] - remaining
                start = control_block[_START] + control_block[_SIZE] * index // task_count
                stop = control_block[_START] + control_block[_SIZE] * (index + 1) // task_count
                if _call_task(control_block[_FUNCTION], control_block[_ARGUMENTS], start, stop, worker_index):
                    control_block[_FAILED] = 1
                _atomic_add(control_block, _UNFINISHED, -1)


@intrinsic
def _create_task(typing: Any, body: Any, workspace_stride: Any, arguments: Any) -> Any:
    """Return the addresses of a `_TASK_TYPE` function that calls `body`, and of the arguments on the stack.

    The task adds `worker_index * workspace_stride` bytes to the address of each array in the last argument.
    """
    signature = typing.resolve_function_type(body, (types.int64, types.int64, *arguments), {})

    def generate(context: Any, builder: Any, outer: Any, values: Any) -> Any:
        compiled = body.dispatcher.overloads[signature.args]
        context.add_linking_libs([compiled.library])
        packed = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values[1:]))
        task = ir.Function(builder.module, _TASK_TYPE, builder.module.get_unique_name("task"))
        task.linkage = "internal"
        inner, (address, start, stop, worker_index) = ir.IRBuilder(task.append_basic_block()), task.args
        stride, packed_arguments = cgutils.unpack_tuple(
            inner, inner.load(inner.inttoptr(address, packed.type)), 2
        )
        *leading, last = cgutils.unpack_tuple(inner, packed_arguments, len(arguments))
        last = _offset_arrays(context, inner, arguments[-1], last, inner.mul(worker_index, stride))
        status, _ = context.call_internal_no_propagate(
            inner, compiled.fndesc, signature, [start, stop, *leading, last]
        )
        inner.ret(inner.zext(status.is_error, _INT64))
        addresses = [builder.ptrtoint(pointer, _INT64) for pointer in (task, packed)]
        return context.make_tuple(builder, outer.return_type, addresses)

    return types.UniTuple(types.int64, 2)(body, types.int64, arguments), generate


def _offset_arrays(context: Any, builder: Any, value_type: Any, value: Any, byte_offset: Any) -> Any:
    if isinstance(value_type, types.BaseTuple):
        members = zip(value_type, cgutils.unpack_tuple(builder, value, len(value_type)), strict=True)
        moved = [_offset_arrays(context, builder, *member, byte_offset) for member in members]
        return context.make_tuple(builder, value_type, moved)
    if isinstance(value_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        array.data = cgutils.pointer_add(builder, array.data, byte_offset)
        return array._getvalue()
    return value


@intrinsic
def _call_task(_: Any, task: Any, packed: Any, start: Any, stop: Any, worker_index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _TASK_TYPE.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 5), generate


def _define_atomic(array: Any, operand_count: int, return_type: Any, emit: Callable[..., Any]) -> Any:
    """Define a sequentially consistent operation on one entry of an int64 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        return emit(builder, address, *values[2:])

    return return_type(array, *[types.int64] * (1 + operand_count)), generate


@intrinsic
def _atomic_load(_: Any, array: Any, index: Any) -> Any:
    return _define_atomic(
        array, 0, types.int64, lambda builder, entry: builder.load_atomic(entry, "seq_cst", 8)
    )


@intrinsic
def _atomic_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    return _define_atomic(
        array, 1, types.int64, lambda builder, *operands: builder.atomic_rmw("add", *operands, "seq_cst")
    )


@intrinsic
def _compare_exchange(_: Any, array: Any, index: Any, expected: Any, desired: Any) -> Any:
    """Store `desired` if the entry equals `expected`, and return whether it did."""
    return _define_atomic(
        array,
        2,
        types.boolean,
        lambda builder, *operands: builder.extract_value(builder.cmpxchg(*operands, "seq_cst"), 1),
    )
