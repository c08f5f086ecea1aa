import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
    database=None,
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of reference data, which is not part of the project."""
    if not os.environ.get("CUMULO_DATA"):
        pytest.skip("CUMULO_DATA is not set")
    return Path(os.environ["CUMULO_DATA"]).resolve()
