import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from estimo.cli import main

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


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command in an empty folder that holds `data` as the file "data"."""

    def call(*arguments, data=None):
        monkeypatch.chdir(tmp_path)
        if data is not None:
            (tmp_path / "data").write_bytes(data.encode() if isinstance(data, str) else data)
        monkeypatch.setattr(sys, "argv", ["estimo", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return stop.value.code, out, err

    return call
