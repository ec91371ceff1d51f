"""The examples in the manual run, and print what it says they do."""

import re
import runpy
import shlex
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

import estimo as es

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return {
        page.name: found
        for page in PAGES
        if (found := re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S))
    }


def estimo(command):
    done = subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", blocks("python"))
def test_python_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for block in blocks("python")[page]:
        exec(block, names)
        for code, value in re.findall(r"^(.*\))  # ((?:\d|array).*)$", block, re.M):
            assert eval(code, names) == pytest.approx(eval(value, {"array": list}), rel=1e-8)


@pytest.mark.parametrize("command", re.findall("^estimo .*", "".join(blocks("sh")["command-line.md"]), re.M))
def test_commands(command):
    assert re.search(r"\d\.\d", estimo(command))


@pytest.mark.parametrize("transcript", blocks("console")["README.md"])
def test_the_output_in_the_readme(transcript):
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
