"""Device arrays in every argument, other libraries' arrays, pickles, and rows that are streamed."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

import cumulo
from cumulo import ChosenRows, DiscriminantAnalysis, FuzzyKMeans, KMeans, Partition
from cumulo.blocks.gpu.block import GpuBlock
from cumulo.blocks.gpu.devices import to_tensor
from cumulo.kmeans import search
from cumulo.storage import gpu_streaming
from tests import oracle

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GROUPS = np.repeat([0, 1, 2], [90, 60, 30])
INITIAL_ROWS = [0, 100, 170]
X = (8 * np.random.default_rng(0).normal(size=(3, 6)))[GROUPS] + np.random.default_rng(1).normal(
    size=(180, 6)
)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, convert: KMeans(3, init=convert(X[INITIAL_ROWS])),
        lambda X, convert: FuzzyKMeans(3, init=convert(X[INITIAL_ROWS])),
        lambda X, convert: KMeans(3, init=lambda *_, **__: convert(X[INITIAL_ROWS])),
        lambda X, convert: KMeans(3, init=ChosenRows(convert(np.array(INITIAL_ROWS)))),
        lambda X, convert: KMeans(3, init=Partition(convert(GROUPS))),
    ],
    ids=["centers", "fuzzy", "callable", "rows", "partition"],
)
@pytest.mark.parametrize("is_on_device", [False, True])
def test_device_init_and_weights_are_accepted(fit, is_on_device, device):
    def convert(array):
        return torch.tensor(array, device=device)

    model = fit(X, convert).fit(convert(X) if is_on_device else X, sample_weight=convert(np.ones(180)))
    np.testing.assert_array_equal(model.predict(X), GROUPS)


def test_device_class_labels_are_accepted(device):
    y = torch.tensor(GROUPS, device=device)
    assert DiscriminantAnalysis().fit(X, y).score(X, y) == 1


def test_transform_of_device_rows_gives_a_frame(device):
    pytest.importorskip("pandas")
    model = KMeans(3, init=X[INITIAL_ROWS]).set_output(transform="pandas")
    frame = model.fit_transform(torch.tensor(X, device=device))
    np.testing.assert_allclose(frame.to_numpy(), model.transform(X).to_numpy())


def test_saved_models_hold_no_tensor(device, tmp_path):
    values = torch.tensor(X, device=device)
    model = KMeans(3, init=values[INITIAL_ROWS]).fit(values)
    cumulo.save(model, tmp_path / "model.json")
    assert b"torch" not in pickle.dumps(model)
    for loaded in pickle.loads(pickle.dumps(model)), cumulo.load(tmp_path / "model.json"):
        np.testing.assert_array_equal(loaded.predict(X), GROUPS)


def test_read_only_arrays_leave_warning_filters_unchanged():
    values = np.broadcast_to(X, X.shape)
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        filters = list(warnings.filters)
        addresses = {tensor.data_ptr() for tensor in pool.map(to_tensor, [values] * 200)}
        assert warnings.filters == filters
    assert addresses == {X.ctypes.data}


class DLPackOnly:
    def __init__(self, array, device_type):
        self._array, self._device_type = array, device_type

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device_type, 0


def test_host_dlpack_array_is_accepted():
    np.testing.assert_array_equal(KMeans(3, random_state=0).fit_predict(DLPackOnly(X, 1)), GROUPS)


@needs_gpu
def test_device_dlpack_array_is_accepted():
    labels = KMeans(3, random_state=0).fit_predict(DLPackOnly(torch.tensor(X, device="cuda"), 2))
    np.testing.assert_array_equal(labels.cpu().numpy(), GROUPS)


@needs_gpu
def test_jax_bfloat16_array_is_accepted(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    values = pytest.importorskip("jax.numpy").asarray(X, "bfloat16")
    np.testing.assert_array_equal(KMeans(3, random_state=0).fit_predict(values).cpu().numpy(), GROUPS)


def test_cuda_interface_is_read_after_its_stream(device, monkeypatch):
    tensor, synchronize = torch.tensor(X, device=device), mock.Mock(wraps=torch.cuda.synchronize)
    if device == "cpu":
        synchronize = mock.Mock()
        monkeypatch.setattr(
            torch, "as_tensor", lambda view: None if view.__cuda_array_interface__["data"][1] else tensor
        )
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    interface = {
        "shape": X.shape,
        "typestr": "<f8",
        "data": (tensor.data_ptr(), True),
        "version": 3,
        "stream": 1,
    }
    assert to_tensor(SimpleNamespace(__cuda_array_interface__=interface)).data_ptr() == tensor.data_ptr()
    synchronize.assert_called_once_with(tensor.device)


@pytest.mark.parametrize("method", ["to_host", "to_device", "take_rows"])
def test_out_of_memory_in_a_transfer_raises_memory_error(method, monkeypatch):
    block = GpuBlock(X)
    indices = block.to_device(np.arange(3))
    for name in "to", "cpu":
        monkeypatch.setattr(torch.Tensor, name, mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(MemoryError):
        getattr(block, method)(indices)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_default_fit_copies_no_sample_to_the_host(metric, device, monkeypatch):
    monkeypatch.setattr(search, "_MAX_TINY_VALUES", 0)
    monkeypatch.setattr(search, "_MIN_GPU_SAMPLE_ROWS", 0)
    monkeypatch.setattr(search, "count_sample_rows", lambda k, effort: 50)
    monkeypatch.setattr(GpuBlock, "create_seeder", None)
    values, weights = torch.tensor(X, device=device), 1 + np.arange(180) % 2
    torch.use_deterministic_algorithms(True)
    try:
        with mock.patch.object(
            GpuBlock, "take_rows", autospec=True, side_effect=GpuBlock.take_rows
        ) as take_rows:
            model = KMeans(3, metric=metric, random_state=1).fit(values, sample_weight=weights)
    finally:
        torch.use_deterministic_algorithms(False)
    assert sum(len(call.args[1]) for call in take_rows.call_args_list) == 3
    np.testing.assert_array_equal(model.labels_.cpu().numpy(), GROUPS)


@pytest.mark.parametrize("source", ["array", "file"])
def test_streamed_rows_match_resident_rows(source, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_streaming, "count_fitting_rows", lambda *_: 179)
    monkeypatch.setattr(gpu_streaming, "_CHUNKS_PER_MEMORY", 1)
    monkeypatch.setattr(search, "_MAX_TINY_VALUES", 0)
    np.save(tmp_path / "rows.npy", X)
    rows, weights = X if source == "array" else tmp_path / "rows.npy", 1 + np.arange(180) % 2
    with mock.patch.object(gpu_streaming, "GpuBlock", wraps=GpuBlock) as create_block:
        model = KMeans(3, random_state=1, device="cuda").fit(rows, sample_weight=weights)
        distances = model.transform(rows)
    assert {len(call.args[0]) for call in create_block.call_args_list} == {128, 52}
    expected = KMeans(3, random_state=1).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(model.labels_, GROUPS)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    np.testing.assert_allclose(distances**2, oracle.compute_squared_distances(X, model.cluster_centers_))
