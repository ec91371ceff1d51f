"""Work on a real cluster of two worker processes equals the same work in this process."""

import json
import logging
import os
import pickle
import socket
import subprocess
import sys
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

import estimo as es
from estimo.parts import cluster as cluster_module
from estimo.parts.cluster import DaskParts, connected, require_visible
from estimo.parts.partitions import from_arguments
from tests.test_identification_in_parts import assert_same, assert_same_model, plant

MEAN = "x[k] ~ Laplace(s, 1)"
USED = "sysid.streamed", "learn.classifier", "assessment.evaluation"
# The scheduler always serves HTTP, so that too is kept to loopback.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
LOOPBACK |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(scope="module")
def client():
    """Its workers, and those that replace them, are forked from one process that has done the imports."""
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    get_mp_context().set_forkserver_preload(["distributed", "dask.dataframe", *(f"estimo.{name}" for name in USED)])
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as joined,
    ):
        yield joined


def table(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    return X, X @ [1.0, -2.0, 0.5] + rng.normal(size=rows) * (1 + np.abs(X[:, 0]))


def thirds(array):
    return da.from_array(array, chunks=(-(-len(array) // 3), *array.shape[1:]))


def test_arguments_are_cut_at_the_same_rows(client):
    X = np.arange(60.0).reshape(20, 3)
    frame = dd.from_pandas(pd.DataFrame({"a": np.arange(-7, 20)}), npartitions=5)
    arguments = {"X": da.from_array(X, chunks=((3, 0, 10, 7), 2)), "y": frame[frame.a >= 0].a, "z": range(20), "w": 2}
    parts = list(from_arguments(arguments, client).each(lambda _, part: part))
    assert [part.start for part in parts] == [0, 3, 13]
    for start, values in parts:
        rows = list(range(start, start + len(values["X"])))
        assert (list(values["X"][:, 0] / 3), list(values["y"]), list(values["z"]), values["w"]) == (rows, rows, rows, 2)
    with pytest.raises(es.DataError, match="X has 20 rows and y has 27"):
        from_arguments(arguments | {"y": frame.a}, client)


def test_the_first_refusal_arrives_with_its_row(client):
    y, u = plant(900)
    u[[450, 800]] = np.inf
    with pytest.raises(es.DataError, match=r"Row 450 \(counting from 0\) of u.* is infinite"):
        es.sysid.arx(y=thirds(y), u=thirds(u), na=1, nb=1, client=client)
    with pytest.raises(es.DataError, match="needs the record in memory"):
        es.sysid.armax(y=thirds(y), na=1, nc=1)
    with pytest.raises(es.DataError, match=r"X is a Dask frame.*compute"):
        es.learn.nearest_neighbors(dd.from_array(u), y)


def test_least_squares_and_its_diagnosis(client):
    X, y = table(900)
    ours, whole = es.learn.least_squares(thirds(X), thirds(y), client=client), es.learn.least_squares(X, y)
    assert_same(ours.to_dict(), whole.to_dict())
    found, expected = ours.diagnose(thirds(X), thirds(y), client=client), whole.diagnose(X, y)
    assert_same({"p_values": dict(found.p_values)}, {"p_values": dict(expected.p_values)})
    assert found.stderr == pytest.approx(expected.stderr)


def test_the_classifier_and_cross_validation(client):
    X, y = table(900)
    ours = es.learn.gaussian_classifier(thirds(X), thirds(y > 0), client=client)
    assert ours.predict_proba(X) == pytest.approx(es.learn.gaussian_classifier(X, y > 0).predict_proba(X))
    found = es.learn.cross_validate(es.learn.least_squares, thirds(X), thirds(y), folds=5, client=client)
    assert_same(found.to_dict(), es.learn.cross_validate(es.learn.least_squares, X, y, folds=5).to_dict())


def test_arx_on_frames_with_partitions_shorter_than_its_lags(client):
    y, u = plant(600)
    frame = dd.from_pandas(pd.DataFrame({"y": y[:, 0], "u": u[:, 0]})).repartition(divisions=[0, 300, 301, 599])
    ours = es.sysid.arx(y=frame.y, u=frame.u, na=2, nb=3, client=client)
    assert_same_model(ours, es.sysid.arx(y=y[:, 0], u=u[:, 0], na=2, nb=3))


def test_collections_need_no_cluster():
    ys, us = zip(plant(500), plant(300, 1), strict=True)
    ours, whole = es.sysid.search(y=list(map(thirds, ys)), u=list(us)), es.sysid.search(y=list(ys), u=list(us))
    assert ours.scores == pytest.approx(whole.scores)
    assert_same_model(ours.best, whole.best)


@pytest.mark.parametrize("est", ["max(x)/2 + min(x)/2", partial(np.median, axis=-1)])
def test_a_seed_gives_one_assessment_anywhere(client, est):
    assess = partial(es.assess, est, es.Model(MEAN), "abs(s - est)", {"s": 1}, 9, 70_000, 3, method="montecarlo")
    assert assess(client=client).to_dict() == assess().to_dict()


def test_a_sweep_on_the_cluster(client):
    sweep = partial(es.sweep, "mean(x)", es.Model(MEAN), "n", [4, 8], at={"s": 1}, trials=500, method="montecarlo")
    assert sweep(client=client).to_dict() == sweep().to_dict()
    rng = np.random.default_rng(0)
    with pytest.raises(es.ModelError, match="random numbers of its own"):
        es.assess(lambda x: x[:, 0] + rng.random(len(x)), es.Model(MEAN), at={"s": 1}, n=4, client=client)


def test_the_commands(client, run, tmp_path):
    y, u = plant(12_000)
    np.savetxt(tmp_path / "data", np.c_[u, y], delimiter=",", header="u,y", comments="")
    orders = "--structure", "arx", "--na", 1, "--nb", 1, "--nk", 1
    for command in [("fit", "--target", "y"), ("identify", "--input", "u", "--output", "y", *orders)]:
        here, away = (
            run(*command, "data", "--json", *more) for more in [(), ("--scheduler", client.scheduler.address)]
        )
        assert (here[0], away[0]) == (0, 0), away[2]
        assert_same(json.loads(away[1]), json.loads(here[1]))
    with pytest.raises(es.DataError, match=r"cannot read .*absent"):
        require_visible([str(tmp_path / "absent")], client)


def test_a_scheduler_that_does_not_answer(run, monkeypatch):
    monkeypatch.setattr("estimo.parts.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        code, _, err = run("fit", "data", "--target", "y", "--scheduler", address, data="x,y\n1,2\n2,3\n3,5\n")
    assert (code, f"No Dask scheduler answers at {address}" in err) == (2, True)


def test_a_scheduler_that_stops(monkeypatch):
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, connected(cluster.scheduler_address) as alone:
        submit, alone._timeout = cluster_module._submitted, 0  # no attempt to connect again
        monkeypatch.setattr(cluster_module, "_submitted", lambda *both: (submit(*both), cluster.close())[0])
        with pytest.raises(es.EstimoError, match="connection to the Dask scheduler was lost"):
            es.sysid.ar(y=[1, 3, 2, 5, 4], na=1, client=alone)


def test_workers_need_the_same_version(client, monkeypatch):
    monkeypatch.setattr(cluster_module, "__version__", "0.0")
    with pytest.raises(es.EstimoError, match=r"Install estimo 0\.0 on"), connected(client.scheduler.address):
        pass


def test_dask_is_not_loaded_without_need(monkeypatch):
    script = (
        "import sys, estimo as es; es.sysid.ar(y=[1, 3, 2, 5, 4], na=1); es.assess; assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(es.EstimoError, match=r"estimo\[dask\]"):
        es.sysid.ar(y=[1, 3, 2, 5, 4], na=1, client=object())


def test_what_workers_return_does_not_grow_with_the_rows(monkeypatch):
    sizes, results = [], DaskParts._results

    def counted(self, tasks):
        for result in results(self, tasks):
            sizes[-1] += len(pickle.dumps(result))
            yield result

    monkeypatch.setattr(DaskParts, "_results", counted)
    monkeypatch.setattr(DaskParts, "kept", lambda self: self)
    for rows in (90_000, 270_000):
        sizes.append(0)
        (X, target), (y, u) = map(thirds, table(rows)), map(thirds, plant(rows))
        es.learn.least_squares(X, target).diagnose(X, target)
        es.learn.gaussian_classifier(X, target > 0)
        es.learn.cross_validate(es.learn.least_squares, X, target, folds=5)
        es.sysid.arx(y=y, u=u, na=1, nb=1)
    assert sizes[1] < 1.1 * sizes[0]


def test_a_worker_may_die_midway(client, tmp_path, monkeypatch):
    def dying(work, mark, here):
        def then_die(*arguments):
            if os.getpid() != here and not mark.exists():
                mark.touch()
                os._exit(1)
            return work(*arguments)

        return then_die

    def in_pass(number, mark):
        """The worker that first takes up that pass ends itself, with the parts that it holds."""
        passes = iter(range(1000))

        def each_with(self, work, notes):
            return original(self, dying(work, mark, os.getpid()) if notes and next(passes) == number else work, notes)

        monkeypatch.setattr(DaskParts, "each_with", each_with)

    original, (y, u), (X, target) = DaskParts.each_with, plant(600), table(900)
    in_pass(0, tmp_path / "fit")
    fit = es.learn.least_squares(thirds(X), thirds(target), client=client)
    assert_same(fit.to_dict(), es.learn.least_squares(X, target).to_dict())
    in_pass(2, tmp_path / "arx")
    assert_same_model(es.sysid.arx(y=thirds(y), u=u, na=1, nb=1, client=client), es.sysid.arx(y=y, u=u, na=1, nb=1))
    in_pass(1, tmp_path / "assess")
    assess = partial(es.assess, "max(x)", es.Model(MEAN), at={"s": 1}, n=9, trials=5000, method="montecarlo")
    assert assess(client=client).to_dict() == assess().to_dict()
    assert sorted(mark.name for mark in tmp_path.iterdir()) == ["arx", "assess", "fit"]
