"""The public functions with `device="cuda"`, and with data that is already on a GPU."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from cumulo import FuzzyKMeans, KMeans, choose_k, silhouette_samples, silhouette_score
from cumulo.cli.main import run
from cumulo.core.errors import InputError
from tests import oracle

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return (8 * rng.normal(size=(3, 6))).repeat([90, 60, 30], 0) + rng.normal(size=(180, 6))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"effort": 0},
        {"metric": "cosine"},
        {"init": "first"},
        {"init": np.arange(18.0).reshape(3, 6) ** 3},
    ],
    ids=["default", "plain", "cosine", "first rows", "empty clusters"],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_kmeans_matches_the_cpu(X, options, weighted):
    weights = np.arange(180) % 3 if weighted else None
    gpu, cpu = (
        KMeans(3, random_state=0, device=device, **options).fit(X, sample_weight=weights)
        for device in ("cuda", "cpu")
    )
    assert isinstance(gpu.labels_, np.ndarray)
    np.testing.assert_array_equal(gpu.labels_, cpu.labels_)
    np.testing.assert_array_equal(gpu.predict(X), cpu.labels_)
    np.testing.assert_allclose(gpu.cluster_centers_, cpu.cluster_centers_, rtol=1e-11)
    np.testing.assert_allclose(gpu.transform(X), cpu.transform(X), rtol=1e-9)
    assert gpu.inertia_ == pytest.approx(cpu.inertia_, rel=1e-11)


@pytest.mark.parametrize(
    ("dtype", "factor"), [("f4", 1e30), ("f4", 1e-30), ("f8", 1e120), ("f8", 1e-120), (">f8", 1)]
)
def test_the_partition_is_the_same_at_any_scale(X, dtype, factor):
    labels = KMeans(3, random_state=0, device="cuda").fit_predict((X * factor).astype(dtype))
    np.testing.assert_array_equal(labels, np.repeat([0, 1, 2], [90, 60, 30]))


def test_duplicates(X):
    with pytest.warns(UserWarning, match="only 3 rows are distinct"):
        model = KMeans(5, random_state=0, effort=0, device="cuda").fit(X[:3].repeat(20, 0))
    assert model.inertia_ == 0


def test_fuzzy_kmeans(X):
    gpu, cpu = (FuzzyKMeans(3, random_state=0, device=device).fit(X) for device in ("cuda", "cpu"))
    assert isinstance(gpu.labels_, np.ndarray)
    assert isinstance(gpu.predict_proba(X), np.ndarray)
    np.testing.assert_allclose(gpu.predict_proba(X), cpu.predict_proba(X), atol=1e-9)
    assert gpu.objective_ == pytest.approx(cpu.objective_, rel=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_silhouettes(X, metric):
    gpu, cpu = (silhouette_samples(X, np.arange(180) // 50, metric=metric, device=d) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(gpu, cpu, atol=1e-6)


def test_choose_k(X):
    choice = choose_k(X, random_state=0, device="cuda")
    assert choice.k == 3
    np.testing.assert_array_equal(choice.model.labels_, np.repeat([0, 1, 2], [90, 60, 30]))


def test_bad_values_and_weights_are_named(X):
    with pytest.raises(InputError, match=r"Row 4 .* negative weight"):
        KMeans(3, device="cuda").fit(X, sample_weight=np.where(np.arange(180) == 4, -1, 1))
    X[17, 2] = np.nan
    with pytest.raises(InputError, match="NaN at row 17, column 2"):
        KMeans(3, device="cuda").fit(X)


@pytest.mark.parametrize("name", ["cuda:99", "cuda:099", "cuda:256"])
def test_a_missing_gpu_is_an_error(X, monkeypatch, name):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(InputError, match=f"'{name}' was asked for.* only 1"):
        KMeans(3, device=name).fit(X)


def test_out_of_memory_raises_memory_error(X, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(MemoryError, match="device 'cpu'"):
        KMeans(3, device="cuda").fit(X)


@pytest.mark.parametrize("options", [[], ["--fuzzy"]])
def test_the_command_line(X, options, tmp_path, capsys):
    np.save(tmp_path / "rows.npy", X)
    with pytest.raises(SystemExit) as ended:
        run(["cluster", str(tmp_path / "rows.npy"), "-k", "3", "--device", "cuda", "--json", *options])
    assert ended.value.code == 0
    assert json.loads(capsys.readouterr().out)["sizes"] == [90, 60, 30]


def test_the_engine_imports_no_table_or_plotting_library():
    script = (
        "import sys, numpy; from cumulo import KMeans;"
        "KMeans(2, effort=0, device='cuda').fit(numpy.eye(6)).predict(numpy.eye(6)); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "triton" in loaded
    assert not {"polars", "fastexcel", "matplotlib", "PIL", "cumulo.tables"} & set(loaded)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32])
def test_results_for_tensors_stay_on_the_device(X, dtype, device):
    values, weights = torch.tensor(X, device=device).to(dtype), torch.ones(180, device=device)
    model = KMeans(3, random_state=0).fit(values, sample_weight=weights)
    fuzzy = FuzzyKMeans(3, random_state=0).fit(values)
    outputs = model.labels_, model.predict(values), model.transform(values), fuzzy.predict_proba(values)
    assert all(output.is_cuda for output in (*outputs, silhouette_samples(values, model.labels_)))
    host, labels = values.double().cpu().numpy(), model.labels_.cpu().numpy()
    np.testing.assert_array_equal(labels, oracle.compute_labels(host, model.cluster_centers_))
    assert silhouette_score(values, model.labels_) == pytest.approx(silhouette_score(host, labels))
    assert KMeans(3, init=values[::70]).fit(values).inertia_ == pytest.approx(model.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random", "uniform", "partition", "hierarchical"])
def test_every_start_takes_a_tensor_with_weights(X, init, device):
    weights, model = np.arange(180) % 3, KMeans(3, init=init, n_init=1, effort=0, random_state=0)
    expected = model.fit(X, sample_weight=weights).inertia_
    values, weights = (torch.tensor(array, device=device) for array in (X, weights))
    assert model.fit(values, sample_weight=weights).inertia_ == pytest.approx(expected)


def test_weighted_relocation_matches_the_cpu(device):
    X = np.random.default_rng(0).normal(size=(7000, 2)) + 9 * (np.arange(7000) % 3)[:, None]
    weights = 1 + np.arange(7000) % 2
    expected = KMeans(3, random_state=0).fit(X, sample_weight=weights)
    found = KMeans(3, random_state=0).fit(torch.tensor(X, device=device), sample_weight=weights)
    np.testing.assert_array_equal(found.labels_.cpu().numpy(), expected.labels_)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: KMeans(3, random_state=0).fit(X[:, :1]).inertia_,
        lambda X: KMeans(3, random_state=0).partial_fit(X[::2]).partial_fit(X[1::2]).score(X),
        lambda X: choose_k(X, random_state=0, metric="cosine").model.inertia_,
        lambda X: silhouette_score(X, np.arange(180) // 50, sample_size=50, random_state=0),
        lambda X: silhouette_score(X, np.arange(180) // 50, metric="sqeuclidean"),
    ],
    ids=["one column", "batches", "choose_k", "sampled silhouette", "squared silhouette"],
)
def test_tensor_result_matches_array_result(X, call, device):
    assert call(torch.tensor(X, device=device)) == pytest.approx(call(X))


@needs_gpu
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T.copy().T, lambda x: x[::-1]])
def test_cupy_arrays(X, view):
    cupy = pytest.importorskip("cupy")
    model = KMeans(3, random_state=0).fit(view(cupy.asarray(X)), sample_weight=cupy.ones(180))
    np.testing.assert_array_equal(
        cupy.asarray(model.labels_).get(), oracle.compute_labels(view(X), model.cluster_centers_)
    )


@needs_gpu
@pytest.mark.parametrize("by_column", [False, True])
def test_more_than_2_to_the_31_values(by_column):
    n, d = 2**24 + 2**20, 128
    if torch.cuda.mem_get_info()[0] < 6 * n * d:
        pytest.skip("needs 14 GB")
    values = torch.zeros((d, n) if by_column else (n, d), dtype=torch.float16, device="cuda")
    values = values.T if by_column else values
    values[-1000:, -1] = 9
    model = KMeans(2, random_state=0, effort=0).fit(values)
    assert model.cluster_weights_.tolist() == [n - 1000, 1000]
    assert model.cluster_centers_.sum(1).tolist() == [0, 9]
    assert bool(model.labels_[-1000:].all())
