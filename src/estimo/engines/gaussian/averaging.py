"""Averaging linear forms whose coefficients are random into ones with the same means and covariances."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimo.engines.expectation.averages import Estimate, Expectations, middle
from estimo.engines.gaussian.affine import CONSTANT, Form
from estimo.engines.gaussian.algebra import or_one
from estimo.errors import ModelError, NoEstimate, PrecisionError
from estimo.inputs import Array
from estimo.models.expression import INDEX

MOST_COUPLED = 2048
_MOST_PRODUCTS = 160
"""With more integrals than this, they share one rule that was fitted to a few."""
_NEGLIGIBLE, _CLOSE = 1e-13, 1e-3
"""Eigenvalues of a correlation matrix: those that are dropped, and those that take a second pass to get right."""
Stacks = Callable[[Array, Array], list[Array]]


def no_variance(doubt: bool = False) -> NoEstimate:
    heavy = ", or tails too heavy to find it" * doubt
    return NoEstimate(
        f"The target or an observation has no finite variance under the model{heavy}, so there is no best linear "
        "estimator. The median (mad) always exists."
    )


class _Source:
    """The coefficients of one source, stacked by element, by output and by draw. A shared source has one element."""

    def __init__(self, name: str, forms: Sequence[Form]) -> None:
        self.name, self._is_local = name, name.endswith(INDEX)
        self.places = [i for i, form in enumerate(forms) if name in form and (name or np.ndim(form[name]) == 2)]
        self._widths = [(1, *np.shape(forms[place][name]))[-1] for place in self.places]
        if not self._is_local and sum(self._widths) > MOST_COUPLED:
            raise ModelError(
                f"A linear estimator from a record that is not linear in the unknowns takes at most {MOST_COUPLED:,} "
                "values. Use a shorter record, or mmse."
            )
        self.centre: Any = 0
        if name == CONSTANT:
            self.centre = np.array([middle(row) for row in self.stack(forms, 0)[0]])[:, None]

    def stack(self, forms: Sequence[Form], count: int) -> Array:
        parts = [np.atleast_2d(forms[place][self.name]).T for place in self.places]
        if self._is_local:
            return np.stack([np.broadcast_to(part, (max(self._widths), count)) for part in parts], axis=1)
        return (np.vstack([part + np.zeros(count or 1) for part in parts]) - self.centre)[None]

    def share_out(self, matrix: Array, names: Sequence[str], forms: Sequence[Form]) -> None:
        """Enter coefficients, by element, output and name, in the forms."""
        parts = matrix.swapaxes(0, 1) if self._is_local else np.split(matrix[0], np.cumsum(self._widths)[:-1])
        for place, part in zip(self.places, parts, strict=True):
            del forms[place][self.name]
            forms[place].update(zip(names, part.T, strict=True))


def average(given: Callable[[Array, Array], list[Form]], expectations: Expectations) -> tuple[list[Form], str]:
    """`given` takes rows of targets and of observations. Returns the forms, and the method that averaged them."""
    forms = given(*expectations.pilot)
    names = sorted({name for form in forms for name, part in form.items() if np.ndim(part) == 2})
    sources = [_Source(name, forms) for name in names]
    if not all(np.isfinite(part).any() for form in forms for part in form.values()):
        raise no_variance()

    def stacks(s: Array, x: Array) -> list[Array]:
        found = given(s, x)
        return [source.stack(found, len(s)) for source in sources]

    means, grams, method = _averages(stacks, expectations)
    if CONSTANT in names:
        grams[0] = grams[0] - means[0] * _adjoint(means[0])
    roots = list(map(_root, grams))
    if CONSTANT in names and method == "quadrature" and (sharper := _whitener(roots[0][0])) is not None:
        # Variables that nearly fix each other need the small combinations of them integrated on their own.
        again = _averages(lambda s, x: [sharper @ (stacks(s, x)[0] - means[0])], expectations)
        if again[2] == method:
            roots[0] = roots[0] @ _root(again[1][0] - again[0][0] * _adjoint(again[0][0]))
    for source, mean, root in zip(sources, means, roots, strict=True):
        fresh = [f"{place} {source.name}" for place in range(root.shape[2])]
        if source.name == CONSTANT:
            root, fresh = np.concatenate([mean + source.centre, root], axis=2), [CONSTANT, *fresh]
        source.share_out(root, fresh, forms)
    return forms, method


def _adjoint(stack: Array) -> Array:
    return stack.swapaxes(1, 2).conj()


def _root(grams: Array) -> Array:
    unit = np.sqrt(np.maximum(grams.diagonal(0, 1, 2).real, 0))[..., None]
    values, vectors = np.linalg.eigh(grams / or_one(unit) / _adjoint(or_one(unit)))
    kept = values > _NEGLIGIBLE * values[:, -1:]
    return (unit * vectors * np.sqrt(values * kept)[:, None])[..., kept.any(axis=0)]


def _whitener(root: Array) -> Array | None:
    """The inverse of a narrow root, if it is far from orthogonal."""
    unit = or_one(np.linalg.norm(root, axis=1))
    scaled = root / unit[:, None]
    if not root.size or root.shape[1] ** 2 > _MOST_PRODUCTS or np.linalg.norm(scaled, axis=0).min() ** 2 > _CLOSE:
        return None
    return np.linalg.pinv(scaled) / unit


def _averages(stacks: Stacks, expectations: Expectations) -> tuple[list[Array], list[Array], str]:
    """The mean and the Gram matrices of each stack."""
    examples = stacks(*expectations.pilot)
    sizes = [stack[..., 0].size * factor for stack in examples for factor in (1, stack.shape[1])]
    if sum(sizes) > _MOST_PRODUCTS:
        return _by_one_rule(stacks, expectations)
    units = [or_one(np.abs(np.nan_to_num(stack)).max(axis=2, keepdims=True)) for stack in examples]
    # A part of a complex product can be pure rounding, which no quadrature resolves. Squares are added to it.
    padding = (1 + 1j) if any(map(np.iscomplexobj, examples)) else 0

    def products(s: Array, x: Array) -> list[Array]:
        rows: list[Array] = []
        for stack in map(np.divide, stacks(s, x), units):
            pairs = stack[:, :, None] * stack[:, None].conj()
            if padding:
                pairs = pairs + padding * _pair_sums(np.abs(stack) ** 2)
            rows += [*stack.reshape(-1, len(s)), *pairs.reshape(-1, len(s))]
        return rows

    found = _finite(expectations, products)
    parts, means, grams = np.split(found.value, np.cumsum(sizes)[:-1]), [], []
    for unit, mean, gram in zip(units, parts[::2], parts[1::2], strict=True):
        gram = gram.reshape(*unit.shape[:2], -1)
        gram = gram - padding * _pair_sums(gram.diagonal(0, 1, 2).real / 3)
        means.append(mean.reshape(unit.shape) * unit)
        grams.append(gram * unit * _adjoint(unit))
    return means, grams, found.method


def _pair_sums(values: Array) -> Array:
    return values[:, :, None] + values[:, None]


def _some_squares(stacks: list[Array], count: int) -> list[Array]:
    flats = [stack.reshape(-1, count) for stack in stacks]
    return [np.abs(flat[row]) ** 2 for flat in flats for row in np.unique(np.linspace(0, len(flat) - 1, 12, dtype=int))]


def _by_one_rule(stacks: Stacks, expectations: Expectations) -> tuple[list[Array], list[Array], str]:
    def probes(s: Array, x: Array) -> list[Array]:
        return _some_squares(stacks(s, x), len(s))

    found, (s, x, weights) = _finite(expectations, probes), expectations.nodes(probes)
    run, sums = max(16, 2**20 // sum(stack[..., 0].size for stack in stacks(s[:2], x[:2]))), list[Any]()
    for start in range(0, len(s), run):
        part = slice(start, start + run)
        share, raw = weights[part], stacks(s[part], x[part])
        blocks = [np.nan_to_num(stack) for stack in raw]
        terms = [np.nan_to_num(_some_squares(raw, len(share))) @ share]
        terms += [term for block in blocks for term in (block @ share[:, None], (block * share) @ _adjoint(block))]
        sums = [old + new for old, new in zip(sums, terms, strict=True)] if sums else terms
    if found.method == "quadrature" and not (np.abs(sums[0] - found.value) <= 1e-9 * found.value + found.error).all():
        raise PrecisionError(
            'The moments could not be computed to 1e-8, as the tails are heavy. Use method="montecarlo".'
        )
    return sums[1::2], sums[2::2], found.method


def _finite(expectations: Expectations, function: Callable[[Array, Array], list[Array]]) -> Estimate:
    def without_overflow(s: Array, x: Array) -> list[Array]:
        values = np.array(function(s, x))
        return list(np.where(np.isnan(values) & np.isinf(values).any(axis=0), 0, values))

    try:
        found = expectations.of(without_overflow, infinite=True)
    except NoEstimate:
        raise ModelError(
            "The target or an observation is undefined (NaN) for some values that the model can give, so it has no "
            "moments. Check its formula, as for the logarithm of a negative number."
        ) from None
    if not np.isfinite(found.error).all():
        raise no_variance(found.method == "montecarlo")
    return found
