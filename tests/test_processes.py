"""The library in forked and spawned processes, and on several threads, after the parent has used it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from time import sleep

import pytest

from estimo.lazy import imported

SCRIPT = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

import estimo as es
import estimo.forks

frame = es.read(sys.argv[2])

def work(estimator):
    x, noise = np.random.default_rng(0).normal(size=(2, 200_000))  # long enough for threads
    y = np.convolve(x, [0, 2, 1])[: len(x)] + noise
    fit = es.learn.least_squares(x[:, None], y)
    plant = es.sysid.arx(y=y, u=x, na=1, nb=2)
    return [*fit.params, *plant.params, *es.filters.LMS(3, 0.01).run(x, y).error[-2:], *estimator(x[:3])]

def rows(path):
    estimo.forks._PATIENCE = 0.5
    with suppress(es.EstimoError):
        es.learn.least_squares(list("abab"), [1, 2, 3, 5])
    with suppress(es.EstimoError):
        es.filters.RLS(2).run(frame, frame["power"])
    with suppress(es.EstimoError):
        es.learn.cross_validate(es.learn.least_squares, frame["power"], frame["celsius"], folds=es.learn.TimeOrdered(2))
    try:
        return es.read(path).height
    except es.EstimoError as error:
        return str(error)

if __name__ == "__main__":
    estimator = es.estimate.mmse(es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)"))
    with ThreadPoolExecutor(3) as pool:
        expected, *others = pool.map(work, [estimator] * 3)
    assert rows(sys.argv[2]) == 600
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        assert [*others, pool.apply_async(work, [estimator]).get(100)] == [expected] * 3
        print(pool.apply_async(rows, [sys.argv[2]]).get(100))
"""


@pytest.mark.parametrize(("method", "outcomes"), [("spawn", ("600",)), ("fork", ("600", "Polars cannot work"))])
def test_workers_give_the_parents_answers_and_never_hang(method, outcomes, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    data = Path(__file__).parents[1] / "examples" / "heater.csv"
    done = subprocess.run([sys.executable, script, method, data], capture_output=True, text=True)
    assert done.stdout.startswith(outcomes), done.stderr


def test_no_package_imports_its_modules_while_others_import_those_directly():
    """Two threads that did so at once would each hold the lock that the other needs."""
    packages = ["assessment", "filters.kalman", "gaussian", "learn.validation", "lstsq", "saving"]
    script = f"import sys, {', '.join(f'estimo.{name}' for name in packages)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not [module for module in loaded for name in packages if module.startswith(f"estimo.{name}.")]


def test_a_module_that_another_thread_is_importing_is_waited_for(tmp_path, monkeypatch):
    (tmp_path / "half_imported.py").write_text("import time\ntime.sleep(0.1)\nis_whole = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert imported("half_imported") is None
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(import_module, "half_imported")
        while "half_imported" not in sys.modules and not started.done():
            sleep(0.001)
        assert imported("half_imported").is_whole
