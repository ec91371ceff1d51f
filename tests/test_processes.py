"""The library in forked and spawned processes, and on several threads, after the parent has used it."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import estimo as es
import estimo.forks

def work(estimator):
    x, noise = np.random.default_rng(0).normal(size=(2, 200_000))  # long enough for threads
    y = np.convolve(x, [0, 2, 1])[: len(x)] + noise
    fit = es.learn.least_squares(x[:, None], y)
    plant = es.sysid.arx(y=y, u=x, na=1, nb=2)
    return [*fit.params, *plant.params, *es.filters.LMS(3, 0.01).run(x, y).error[-2:], *estimator(x[:3])]

def rows(path):
    estimo.forks._PATIENCE = 0.5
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
