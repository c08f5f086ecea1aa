import numpy as np
import pytest

from cumulo.storage.memory_budget import memory_budget


@pytest.fixture
def small_budget():
    """Files of more than a few thousand rows are streamed."""
    with memory_budget("1MB"):
        yield


@pytest.fixture
def points():
    """Overlapping groups, so that a fit takes many iterations, and with no exact ties."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(12_000, 5)) + 2 * rng.normal(size=(6, 5))[rng.integers(6, size=12_000)]


@pytest.fixture(scope="session")
def local_cluster():
    distributed = pytest.importorskip("distributed")
    # A stolen task takes its chunk to another worker without the cache, at times that tests can't predict.
    # A timeout after one kill would close the worker for good if it expired during the next kill.
    settings = {"distributed.scheduler.work-stealing": False, "distributed.deploy.lost-worker-timeout": "1h"}
    with (
        pytest.importorskip("dask").config.set(settings),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=60,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(local_cluster):
    with local_cluster.get_client() as client:
        yield client
