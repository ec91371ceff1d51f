"""Problems with known answers. Those of `estimation.toml` are read where the reference data are."""

import numpy as np
import sympy as sp

FUNCTIONS = {name: getattr(sp, name) for name in "Abs Max Min Piecewise erf erfc exp floor gamma log pi sqrt tanh".split()}


def parse(text):
    """Names such as N or beta stay plain symbols."""
    return sp.parse_expr(text, FUNCTIONS, {name: getattr(sp, name) for name in ("Symbol", "Integer", "Float")})


def value_of(formula, **values):
    """A formula at some values. A list is a record, and gives n."""
    formula = sp.sympify(formula)
    records = {name: value for name, value in values.items() if np.ndim(value)}
    for name, record in records.items():
        formula = formula.subs("n", len(record)).doit()
        formula = formula.subs({sp.IndexedBase(name)[k]: sp.nsimplify(value) for k, value in enumerate(record)})
    numbers = {sp.Symbol(name): sp.nsimplify(value) for name, value in values.items() if name not in records}
    found = formula.subs(numbers).evalf(30)
    return np.array(found, float).ravel() if found.is_Matrix else float(found)
