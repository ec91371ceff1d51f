"""The examples in the manual run, and print what it says they do."""

import re
import runpy
import shlex
import shutil
from math import pi, sqrt
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest
from scipy import stats

import estimo as es

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return {
        page.name: found
        for page in PAGES
        if (found := re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S))
    }


@pytest.fixture
def estimo(run, tmp_path):
    """Run a line of the manual in a folder that has the examples."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def call(command):
        status, out, err = run(*shlex.split(command)[1:])
        assert status == 0, err
        return out

    return call


@pytest.mark.parametrize("page", blocks("python"))
def test_python_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for block in blocks("python")[page]:
        exec(block, names)
        for code, value in re.findall(r"^(.*\))  # ((?:\d|array).*)$", block, re.M):
            assert eval(code, names) == pytest.approx(eval(value, {"array": list}), rel=1e-8)


@pytest.mark.parametrize(
    "block", [block for own in blocks("sh").values() for block in own if block.startswith("estimo ")]
)
def test_commands(block, estimo):
    for command in block.splitlines():
        assert re.search(r"\d", estimo(command))


@pytest.mark.parametrize("transcript", blocks("console")["README.md"])
def test_the_output_in_the_readme(transcript, estimo):
    command, output = transcript.removeprefix("$ ").split("\n", 1)
    assert estimo(command) == output


def test_the_api_reference_is_that_of_the_docstrings():
    script = runpy.run_path(str(ROOT / "docs" / "write_api.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run python docs/write_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_names_exist(page):
    text = page.read_text("utf-8")
    prose = re.sub("```.*?```|`.*?`", "", text, flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for name in re.findall(r"`es\.((?:\w+\.)*\w+)", text):
        assert attrgetter(name)(es) is not None


def job(name, capsys):
    names = runpy.run_path(str(ROOT / "examples" / name))
    assert re.search(r"\d\.\d", capsys.readouterr().out)
    return SimpleNamespace(**names)


def test_the_calibration_job(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    done, truth = job("calibrate_sensor.py", capsys), 400 - sqrt(400**2 - 1.75 / 5e-5)
    assert done.low < es.load("calibration.json").predict([2.0])[0] == pytest.approx(truth, abs=0.1)


def test_the_identification_job(capsys):
    assert job("identify_plant.py", capsys).plant.dcgain() == pytest.approx(0.5, rel=0.03)


def test_the_radar_job(capsys):
    done = job("size_radar.py", capsys)
    level = stats.chi2.isf(1e-6, 20)
    assert stats.ncx2.sf(level, 20, 20 * 10 ** (done.snr_db / 10)) == pytest.approx(0.9)
    assert done.detector.pd == pytest.approx(stats.chi2.sf(level / (1 + 10 ** (done.snr_db / 10 + 0.2)), 20))


def test_the_frequency_job(capsys):
    found = job("frequency_bound.py", capsys).found
    assert found.bound[0] == pytest.approx(6 * 0.01 / (4 * pi**2 * 32 * (32**2 - 1)))
    ratios = found.mse["maximum likelihood"] / found.bound
    assert ratios[0] == pytest.approx(1, abs=0.15)
    assert 10 < ratios[-1] < 1e4


def test_the_echo_job(capsys):
    assert job("cancel_echo.py", capsys).sent.std() < 0.015
