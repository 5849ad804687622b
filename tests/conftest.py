import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SURESET_DATA")
    if not folder:
        pytest.skip("SURESET_DATA does not name a folder with the public data sets")
    return Path(folder)


@pytest.fixture
def record_property(record_property):
    """Test processes can pass on only plain numbers."""
    return lambda name, value: record_property(name, float(value))
