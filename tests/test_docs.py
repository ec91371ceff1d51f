"""The examples in the manual run, and print what it says they do."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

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
