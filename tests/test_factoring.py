"""Our factoring against SymPy's."""

from operator import add, mul, sub, truediv

import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from estimo.engines.exact.basics import is_finite
from estimo.engines.exact.factoring import factor

ATOMS = [*sp.symbols("x s a ~0 ~10 ~2"), sp.pi, sp.Integer(2), sp.Integer(-1), sp.Rational(3, 4)]
STEPS = [add, add, sub, mul, truediv, lambda a, b: sp.expand((a + b) * (a - 1)), lambda a, b: a**2 - b**2]
RATIOS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(lambda step, a, b: step(a, b), st.sampled_from(STEPS), inner, inner),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(RATIOS.filter(is_finite))
def test_factors_are_written_as_sympy_writes_them(ratio):
    assert factor(ratio) == sp.factor(ratio)


def test_a_sum_of_many_variables_keeps_what_its_terms_share():
    x, *others = sp.symbols("x y:60")
    assert factor(sp.expand(3 * (x + 1) * sum(others))) == sp.Mul(3, x + 1, sum(others))
