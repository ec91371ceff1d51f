"""NIST's certified linear regressions."""

import json
from decimal import Decimal

import numpy as np
import pytest

import estimo as es

# The correct digits of the exact solution for the float64 values of each file.
CEILINGS = {"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 14.0, "Longley": 14.6}
CEILINGS |= {"Wampler1": 15, "Wampler2": 13.2, "Wampler3": 15, "Wampler4": 15, "Wampler5": 15}


def digits(values, certified):
    errors = (
        abs(Decimal(value) - Decimal(text)) / (abs(Decimal(text)) or 1)
        for value, text in zip(values, certified, strict=True)
    )
    return -np.log10(float(max(*errors, Decimal("1e-15"))))


@pytest.mark.parametrize("name", CEILINGS)
def test_within_half_a_digit_of_the_ceiling(nist_folder, name):
    certified = json.loads((nist_folder / "certified.json").read_text())[name]
    table = es.read(nist_folder / f"{name}.csv")
    basis = es.learn.Polynomial(certified["degree"]) if table.width == 2 else None
    fit = es.learn.least_squares(table.drop("y"), table["y"], certified["intercept"], basis)
    assert digits(fit.params, certified["params"]) > CEILINGS[name] - 0.5
    assert digits([*fit.stderr, fit.noise_variance**0.5], [*certified["stderr"], certified["residual_sd"]]) > 10
