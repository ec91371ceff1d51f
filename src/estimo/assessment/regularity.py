"""The conditions under which a bound holds, and the refusals where they fail."""

from collections.abc import Mapping, Sequence

import numpy as np

from estimo.engines.expectation.charts import Axis
from estimo.engines.gaussian.algebra import or_one
from estimo.engines.symbolic import program
from estimo.errors import NoEstimate, PrecisionError, listing
from estimo.inputs import Array
from estimo.models.calculus import derivative, solve
from estimo.models.expression import ONE, ZERO, Expr, nodes, terms_of
from estimo.models.programs import Scope

_DEPENDENT = 2e-7
"""The least singular value of a root of the information, its columns of length 1, that is not rounding."""


class BeyondReach(PrecisionError):
    """Quadrature cannot find the information."""


def beyond_reach(reason: str) -> BeyondReach:
    return BeyondReach(f"The Fisher information could not be computed to 1e-8: {reason}.")


def variable_of(unknown: str) -> str:
    """The name of which an unknown may be the real or the imaginary part."""
    return unknown.split()[-1]


def irregular(name: str, reason: str) -> NoEstimate:
    return NoEstimate(f"No Cramér-Rao bound applies to {variable_of(name)}: {reason}.")


def infinite(name: str) -> NoEstimate:
    return irregular(name, "its Fisher information is infinite at these values")


def require_continuity(
    log: Expr, axes: Sequence[Axis], causes: Mapping[str, Sequence[str]], held: Mapping[str, Array]
) -> None:
    """Refuse if an unknown moves an edge or a jump of a density. `causes` lists the unknowns behind each symbol."""
    (axis, *others), origin = axes, np.zeros(len(next(iter(held.values()))), np.intp)
    edges = set(nodes(term for term in terms_of(log) if term.op == "guard"))

    def at(expr: Expr, **more: Array) -> Array:
        return np.real(program(expr)(Scope({**held, **more}, origin))[0]) + np.zeros(len(origin))

    for node in nodes([log], lambda node: node.op != "peak"):
        movers = [name for name in causes if name in node.symbols]
        if node.op not in ("lt", "le", "close", "sign") or not movers or not node.symbols & {a.name for a in axes}:
            continue
        gap = node.args[0] - (node.args[1] if node.args[1:] else 0)
        for name in movers if node in edges and (others or axis.discrete) else ():
            if derivative(gap, name) is not ZERO:
                raise irregular(causes[name][0], "the support of the observations depends on it")
        for root in () if others or axis.discrete else solve(gap, axis.name).roots:
            place = at(root.value)
            step = np.maximum(8 * np.spacing(np.abs(place)), 1e-150)
            jumps = np.abs(at(log, **{axis.name: place - step}) - at(log, **{axis.name: place + step})) > 1e-5
            for name in movers:
                speed = at(ONE if name == axis.name else derivative(root.value, name) or ONE)
                if (jumps & (np.abs(speed) > 0)).any():
                    what = "the support" if node in edges else "a jump or an edge of the density"
                    raise irregular(causes[name][0], f"{what} of the observations depends on it")


def root_of(squares: Array) -> Array:
    """R such that R'R is a positive semidefinite matrix, or each of several. What is only rounding is dropped."""
    scale = np.einsum("...ii->...i", squares)
    unit = np.sqrt(or_one(scale))[..., None, :]
    weights, vectors = np.linalg.eigh(squares / unit / unit.swapaxes(-1, -2))
    return np.sqrt(np.where(weights > 1e-13, weights, 0))[..., None] * vectors.swapaxes(-1, -2) * unit


def least_covariance(root: Array, slopes: Array, unknowns: Sequence[str]) -> Array:
    """G inv(R'R) G', for the slopes G of the targets. Unknowns that no target needs may be unidentifiable."""
    sizes = np.hypot.reduce(np.abs(root), axis=0)
    unit = or_one(sizes)
    _, values, directions = np.linalg.svd(np.linalg.qr(root / unit, mode="r"))
    rank = int((values > _DEPENDENT).sum())
    scaled = slopes / unit
    parts = scaled @ directions.conj().T
    lost = (np.abs(parts[:, rank:]) > 1e-6 * np.abs(scaled).max(axis=1, keepdims=True)).any(axis=0)
    if lost.any() or (silent := slopes.any(axis=0) & (sizes == 0)).any():
        blind = np.abs(directions[rank:][lost]).max(axis=0) > 1e-6 if lost.any() else silent
        names = list(dict.fromkeys(map(variable_of, np.compress(blind, unknowns))))
        reason = "cannot tell them apart. Give one as a constant" if names[1:] else "tell nothing of it at these values"
        raise NoEstimate(
            f"No Cramér-Rao bound applies to {listing(names)}: the Fisher information is singular, since the "
            f"observations {reason}."
        )
    spread = parts[:, :rank] / values[:rank]
    return spread @ spread.conj().T
