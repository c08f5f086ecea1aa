"""Finding the device, and converting arrays to and from tensors."""

import sys
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
import torch
import triton

from cumulo.core.devices import DLPACK_CUDA_MANAGED, get_cuda_interface, is_on_gpu
from cumulo.core.errors import InputError

Method = TypeVar("Method", bound=Callable[..., Any])


def find_device(name: str | torch.device) -> torch.device:
    """The GPU of this name. Under Triton's interpreter the CPU stands in for it."""
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    # PyTorch keeps the number in one byte, and would take "cuda:256" for "cuda:0".
    number = str(name).partition(":")[2]
    count = torch.cuda.device_count() if torch.cuda.is_available() and torch.version.cuda else 0
    if int(number or 0) >= count:
        found = f"only {count} (numbered from 0)" if count else "none"
        raise InputError(
            f"Device '{name}' was asked for, but of NVIDIA GPUs PyTorch {torch.__version__} finds {found}. "
            "Check the driver and that PyTorch is a CUDA build, or use device 'cpu'."
        )
    device = torch.device("cuda", int(number) if number else torch.cuda.current_device())
    if torch.cuda.get_device_capability(device) < (8, 0):
        raise InputError(
            f"Device '{name}' ({torch.cuda.get_device_name(device)}) is older than compute capability 8.0, "
            "which Cumulo needs. Use device 'cpu'."
        )
    return device


def measure_free_bytes(device: torch.device) -> int:
    """The memory that PyTorch can still allocate, including what it has cached."""
    if device.type != "cuda":
        return sys.maxsize
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def to_tensor(array: Any) -> torch.Tensor:
    """A tensor where the array is, sharing its memory unless PyTorch can't describe its layout."""
    if isinstance(array, torch.Tensor):
        return array.detach().resolve_neg()  # kernels read memory, and would miss a pending sign
    interface = get_cuda_interface(array)
    if interface and min(interface.get("strides") or [0]) < 0:
        return to_tensor(array.copy())
    # PyTorch's DLPack import refuses managed memory, which the interface can describe.
    has_dlpack = is_on_gpu(array) and hasattr(array, "__dlpack__")
    if has_dlpack and not (interface and array.__dlpack_device__()[0] == DLPACK_CUDA_MANAGED):
        return torch.from_dlpack(array)  # waits for the stream that is writing the array
    if interface:
        tensor = torch.as_tensor(_hide_read_only_flag(array, "__cuda_array_interface__"))
        if interface.get("stream") is not None:  # PyTorch ignores it, and its writes may be pending
            torch.cuda.synchronize(tensor.device)
        return tensor
    array = np.asarray(array)
    if array.dtype.kind not in "biufO":
        raise InputError(f"The GPU engine takes real numbers, got {array.dtype} values. Convert them first.")
    dtype = np.float64 if array.dtype.type in (np.object_, np.longdouble) else array.dtype.newbyteorder("=")
    # Flattening drops a negative stride along an axis of length 1, which NumPy counts as contiguous.
    flat = np.require(array, dtype, ["C", "A"]).ravel()
    if not flat.flags.writeable:
        flat = np.asarray(_hide_read_only_flag(flat, "__array_interface__"))
    return torch.from_numpy(flat).view(array.shape)


def _hide_read_only_flag(array: Any, protocol: str) -> SimpleNamespace:
    """A view that PyTorch accepts without a warning or an error. Cumulo never writes to its input."""
    interface = getattr(array, protocol)
    return SimpleNamespace(**{protocol: interface | {"data": (interface["data"][0], False)}}, owner=array)


def to_numpy(array: Any) -> np.ndarray:
    """A C-ordered host array. A strided tensor is reordered on the host, which spares a copy on the GPU."""
    tensor = to_tensor(array).cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).contiguous().numpy()


def on_device(method: Method) -> Method:
    """Make a block's GPU the current one during a call: that is where Triton starts kernels.

    Running out of its memory is a `MemoryError`, as on the CPU.
    """

    @wraps(method)
    def wrapper(owner: Any, *arguments: Any, **options: Any) -> Any:
        with torch.cuda.device(owner.device.index if owner.device.type == "cuda" else -1):
            try:
                return method(owner, *arguments, **options)
            except torch.OutOfMemoryError as error:
                raise MemoryError(
                    f"This job needs more memory than {owner.device} has free. Use fewer columns, rows or "
                    "clusters, or device 'cpu'."
                ) from error

    return cast(Method, wrapper)
