"""The time of identification for each sample, as the record grows.

python -m benchmarks.growth
"""

from time import perf_counter

import numpy as np

import estimo as es
from benchmarks.plants import SECOND_ORDER

CALLS = {
    "`arx` 10, 10": lambda **data: es.sysid.arx(**data, na=10, nb=10).stderr,
    "`search`": es.sysid.search,
    "`oe`": lambda **data: es.sysid.oe(**data, nb=2, nf=2, nk=2).stderr,
    "`armax`": lambda **data: es.sysid.armax(**data, na=2, nb=2, nc=2, nk=2).stderr,
    "`arx` 2, 2 with its verdict": lambda **data: es.sysid.arx(**data, na=2, nb=2, nk=2).consistency,
    "`identify`": es.sysid.identify,
}
LENGTHS = (10**5, 10**6, 10**7)


def seconds(call, y, u):
    """The better of two runs, since fresh memory is slow, unless one takes a minute."""
    times = []
    while len(times) < 2 and sum(times) < 60:
        started = perf_counter()
        call(y=y, u=u)
        times.append(perf_counter() - started)
    return min(times)


def main():
    y, u, _ = SECOND_ORDER["MA"].record(LENGTHS[-1], np.random.default_rng(0))
    print("| Call | " + " | ".join(f"{length:,}" for length in LENGTHS) + " |\n" + "|---" * (len(LENGTHS) + 1) + "|")
    for name, call in CALLS.items():
        times = [seconds(call, y[:length], u[:length]) / length for length in LENGTHS]
        print(f"| {name} | " + " | ".join(f"{1e9 * time:,.0f} ns" for time in times) + " |", flush=True)


if __name__ == "__main__":
    main()
