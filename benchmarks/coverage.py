"""How often the 95% intervals of `identify` hold the truth, and how often the verdicts are right.

    python -m benchmarks.coverage [RUNS] [SAMPLES ...]

A coefficient of the plant that the chosen model lacks counts as missed.
"""

import sys
from itertools import product

import numpy as np

import estimo as es
from benchmarks.plants import FIRST_ORDER, SECOND_ORDER


def covers(model, plant):
    """For each coefficient of the plant, whether its interval holds it."""
    limits = dict(zip(model.names, model.conf_int(), strict=True))
    poles = "f" if model.orders["nf"] else "a"
    truth = {f"{poles}{k}": a for k, a in enumerate(plant.A) if k} | {f"b{k}": b for k, b in enumerate(plant.B) if b}
    return [name in limits and limits[name][0] <= value <= limits[name][1] for name, value in truth.items()]


def study(plant, closed, samples, runs):
    chosen, plain, flagged = [], [], []
    nk = int(np.flatnonzero(plant.B)[0])
    for run in range(runs):
        y, u, _ = plant.record(
            samples, np.random.default_rng([run, samples, closed, *np.abs(plant.bottom).astype(int)]), closed
        )
        chosen.append(covers(es.sysid.identify(y=y, u=u), plant))
        arx = es.sysid.arx(y=y, u=u, na=len(plant.A) - 1, nb=len(plant.B) - nk, nk=nk)
        plain.append(covers(arx, plant))
        flagged.append(arx.consistency.verdict == "inconsistent")
    return np.mean(chosen), np.mean(chosen, axis=0).min(), np.mean(plain), np.mean(flagged)


def main(runs=400, *lengths):
    print("| N | Order | Noise | Loop | `identify` | Its worst coefficient | `arx` | `arx` inconsistent |")
    print("|---" * 8 + "|")
    for samples, plants, closed in product(lengths or (2000, 200), (FIRST_ORDER, SECOND_ORDER), (False, True)):
        for noise, plant in plants.items():
            shares = " | ".join(f"{share:.1%}" for share in study(plant, closed, samples, runs))
            print(
                f"| {samples} | {len(plant.A) - 1} | {noise} | {'closed' if closed else 'open'} | {shares} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
