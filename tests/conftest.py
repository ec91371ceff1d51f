import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["MPLBACKEND"] = "Agg"


def reference_folder(name):
    """NIST's certified regression sets are not part of this repository."""
    folder = Path(os.environ.get("ESTIMO_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data")) / name
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is absent; set ESTIMO_REFERENCE_DATA")
    return folder


@pytest.fixture(scope="session")
def nist_folder():
    return reference_folder("nist-linear")


@pytest.fixture(scope="session")
def nist_nonlinear_folder():
    return reference_folder("nist-nonlinear")
