import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def nist_folder():
    """NIST's linear regression sets, which are not part of this repository."""
    folder = (
        Path(os.environ.get("ESTIMO_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data")) / "nist-linear"
    )
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is absent; set ESTIMO_REFERENCE_DATA")
    return folder
