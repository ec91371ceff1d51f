"""The time to each closed form of the course's problems, beside SymPy's. Run `python -m benchmarks.closed_forms`.

Each is timed in a new process, with the libraries loaded and their caches empty. Ours includes reading the model and
the check against numbers. SymPy is handed the density and integrates it for the mean, or is handed the mean too and
integrates the squared error.
"""

import multiprocessing
import sys
from statistics import median
from time import perf_counter

import numpy as np
import scipy.special  # noqa: F401
import sympy as sp

import estimo as es
import estimo.assessment.formulas
import estimo.estimate.formulas
from tests.textbook import COURSE, WORKED, estimator, parse, value_of

_PATIENCE = 20


def ours(case, key):
    model = case.model(symbolic=True)
    if key == "mse":
        return es.assess(es.estimate.mmse(model), model, exact=True).mse
    return estimator(model, key).formula


def theirs(case, key, density):
    real = {
        symbol: sp.Symbol(symbol.name, **{"positive" if symbol.name in case.constants else "real": True})
        for symbol in density.free_symbols
    }
    density, s = density.xreplace(real), sp.Symbol("s", real=True)
    whole = (s, -sp.oo, sp.oo)
    if key == "mse":
        error = s - parse(case.answers["mmse"]).xreplace(real)
        mean = sp.integrate(error**2 * density, whole, (sp.Symbol("x", real=True), -sp.oo, sp.oo))
    else:
        mean = sp.integrate(s * density, whole) / sp.integrate(density, whole)
    return mean.xreplace({new: old for old, new in real.items()})


def timed(function, case, key, *more):
    """The seconds, and whether the formula has the known values."""
    start = perf_counter()
    formula = function(case, key, *more)
    seconds = perf_counter() - start
    known = [value_of(parse(case.mse), **case.constants)] if key == "mse" else case.expected(key)
    try:
        if formula.has(sp.Integral):
            return seconds, "unsolved"
        found = [value_of(formula, **case.values(x)) for x in case.at[: len(known)]]
        fault = "wrong" if np.isfinite(found).all() else "no value"
        return seconds, "" if np.allclose(found, known, 1e-8, 1e-8) else fault
    except (TypeError, ValueError, AttributeError):
        return seconds, "no value"


def apart(*arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(*arguments).get(_PATIENCE)
        except multiprocessing.TimeoutError:
            return _PATIENCE, "stopped"
        except Exception:
            return np.nan, "error"


def density_of(case):
    model = case.model(symbolic=True)
    given = " | " if "(s | x)" in case.text else ", "
    return str(model.density("s" + given + ", ".join(model.observed)))


def main(cases):
    print("| Model | Answer | estimo | SymPy |\n|---|---|---|---|")
    times, pairs = [], []
    for case in cases:
        text = case.text.replace("|", r"\|")
        for key in [key for key, answer in case.answers.items() if isinstance(answer, str)] + ["mse"] * bool(case.mse):
            (seconds, fault), peer = apart(timed, (ours, case, key)), ""
            times.append(np.inf if fault else seconds)
            if key in ("mmse", "mse") and cases is COURSE:
                other, verdict = apart(timed, (theirs, case, key, parse(apart(density_of, (case,)))))
                peer = f"{other:.2f} s {verdict}"
                pairs.append((other / seconds, verdict))
            print(f"| `{text}` | {key} | {seconds:.2f} s {fault} | {peer} |", flush=True)
    print(f"\n{len(times)} formulas: median {median(times):.2f} s, longest {max(times):.2f} s")
    if solved := [ratio for ratio, verdict in pairs if not verdict]:
        print(
            f"SymPy is right on {len(solved)} of {len(pairs)}, and there takes a median {median(solved):.1f}x our time"
        )


if __name__ == "__main__":
    main(WORKED if sys.argv[1:] == ["worked"] else COURSE)
