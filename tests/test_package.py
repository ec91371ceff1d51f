"""The package as users install it, each time in a process of its own."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FIT = ["-m", "estimo", "fit", ROOT / "examples" / "calibration.csv", "--target", "volts", "--degree", "2", "--json"]


def python(*arguments, cwd=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import estimo, estimo.cli", {"numpy", "scipy", "numba", "polars", "matplotlib"}),
        ("import estimo as es; es.Model('s ~ Normal(0, 1)').posterior().mean()", {"scipy", "numba", "matplotlib"}),
        (
            "from estimo.cli import app; "
            "app(['solve', 's ~ Laplace(0, 1); x ~ Normal(s, 1)', '--at', '1', '--brief'], standalone_mode=False)",
            {"numba"},
        ),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, unwanted):
    assert unwanted.isdisjoint(python("-c", f"{code}; import sys; print(*sys.modules)").stdout.split())


def test_the_wheel_runs_with_nowhere_to_write(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    site, blocked = tmp_path / "site", tmp_path / "file"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert (site / "estimo" / "py.typed").exists()
    # A file in the place of a folder stops even root from writing there.
    for path in (blocked, site / "estimo" / "kernels" / "__pycache__"):
        path.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert str(site) in python("-c", "import estimo; print(estimo.__file__)", cwd=tmp_path, PYTHONPATH=str(site)).stdout
    done = python(*FIT, cwd=tmp_path, PYTHONPATH=str(site), **homes)
    assert json.loads(done.stdout)["params"] == pytest.approx([0.25, 0.04, -5e-5], rel=0.02)
    assert "compiling" in done.stderr


def test_only_the_first_run_compiles(tmp_path):
    first, second = (python(*FIT, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first.stderr.count("compiling"), second.stderr) == (1, "")
    assert first.stdout == second.stdout


def test_the_kernels_are_right_on_a_generic_processor(tmp_path):
    chosen = "exact_arithmetic or conditioned or polynomials or any_split or batch_keeps or batch_is or million_means"
    chosen += " or kernel_agrees or weighted_as"
    done = python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        chosen,
        NUMBA_CPU_NAME="generic",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert " passed" in done.stdout


def test_the_clock_of_time_limits_stands_still_while_a_kernel_compiles():
    code = """
import numba.extending
from estimo import clock
from estimo.kernels.compiling import kernel

readings = []

def probe(): ...

@numba.extending.overload(probe)
def _():
    readings.extend([clock.monotonic(), sum(range(10**6)), clock.monotonic()])
    return lambda: 1

assert kernel(lambda: probe())() == 1
assert readings[0] == readings[2] < clock.monotonic()
"""
    assert not python("-c", code).returncode


def test_a_terminal_without_accents_still_gets_the_result(tmp_path):
    (tmp_path / "data.csv").write_text("Höhe,y\n1,1\n2,3\n3,4\n", "utf-8")
    done = python("-m", "estimo", "fit", tmp_path / "data.csv", "--target", "y", PYTHONIOENCODING="ascii")
    assert r"H\xf6he" in done.stdout
