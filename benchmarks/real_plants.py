"""`identify` beside SIPPY's searches on measured records: fitted to the first half, simulated on the second.

    python -m benchmarks.real_plants [RECORD ...]

Each model is scored by the same code, from the initial state that suits it best. SIPPY gets centred data, and its
figure is the best in hindsight among its searches, by AIC and by BIC, for ARX, ARMAX and five subspace methods.
"""

import contextlib
import io
import os
import sys
import warnings
from itertools import product
from pathlib import Path

import control
import numpy as np
from scipy.signal import dlsim
from sippy_unipi import system_identification

import estimo as es

FOLDER = Path(os.environ.get("ESTIMO_REFERENCE_DATA", "../shared/data")) / "sysid"
RANGES = {"na_ord": [1, 8], "nb_ord": [1, 8], "nc_ord": [1, 2], "delays": [0, 4], "SS_orders": [1, 12]}


def halves(path):
    table = es.read(path)
    y, u = (table.select(f"^{letter}.*$").to_numpy() for letter in "yu")
    middle = len(y) // 2
    return (y[:middle], u[:middle]), (y[middle:], u[middle:])


def simulation_fit(A, B, C, D, y, u):
    with np.errstate(all="ignore"):
        left = y - dlsim((A, B, C, D, 1), u)[1]
        free = [C]
        for _ in y[1:]:
            free.append(free[-1] @ A)
        free = np.vstack(free)
        if not np.abs(np.c_[free, left.ravel()]).max() < 1e100:
            return -np.inf
        left -= (free @ np.linalg.lstsq(free, left.ravel())[0]).reshape(y.shape)
    return np.mean(100 * (1 - np.linalg.norm(left, axis=0) / np.linalg.norm(y - y.mean(axis=0), axis=0)))


def sippy_fits(train, test):
    means = [part.mean(axis=0) for part in train]
    (y, u), test = ([part - mean for part, mean in zip(pair, means, strict=True)] for pair in (train, test))
    methods = ["N4SID", "MOESP", "CVA", "PARSIM-K", "PARSIM-S"] + ["ARX", "ARMAX"] * (y.shape[1] == 1)
    for method, criterion in product(methods, ["AIC", "BIC"]):
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            try:
                found = system_identification(y.T.copy(), u.T.copy(), method, IC=criterion, **RANGES)
            except np.linalg.LinAlgError:  # some searches overflow on some records
                continue
            system = control.ss(found.G) if method.startswith("AR") else found
        yield simulation_fit(system.A, system.B, system.C, system.D, *test), f"{method}, {criterion}"


def our_fit(train, test):
    model = es.sysid.identify(y=train[0], u=train[1])
    system, means = model.to_scipy().to_ss(), train[1].mean(axis=0)
    level = model.simulate(means[None], initial="steady")
    return simulation_fit(system.A, system.B, system.C, system.D, test[0] - level, test[1] - means), model


def main(names):
    print("| Record | estimo | Its choice | SIPPY's best | Its search | SIPPY's median |\n" + "|---" * 6 + "|")
    for path in [FOLDER / f"{name}.csv" for name in names] or sorted(FOLDER.glob("*.csv")):
        train, test = halves(path)
        (ours, model), theirs = our_fit(train, test), sorted(sippy_fits(train, test))
        orders = ", ".join(f"{name}={value}" for name, value in model.orders.items() if np.any(value))
        cells = path.stem, f"{ours:.1f}%", f"{model.structure} {orders}"
        cells += f"{theirs[-1][0]:.1f}%", theirs[-1][1], f"{theirs[len(theirs) // 2][0]:.1f}%"
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
