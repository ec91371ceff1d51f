"""Bases, and the terms into which they were set up for a fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimo.learn import bases
from estimo.learn.formulas import Formulas, FormulaTerms
from estimo.learn.polynomial import Monomials, Polynomial
from estimo.lstsq import categories
from estimo.lstsq.design import Design
from estimo.lstsq.expansions import Joined, Terms
from estimo.saving.arrays import VALUE, integers, numbers, reals, spreads
from estimo.saving.fields import COUNT, FLAG, TEXT, TEXTS, Field, list_of, mapping, optional, require, row, whole
from estimo.saving.table import Kind, Saved, direct, part, result

_NAMED = {"names": list_of(TEXT, "terms"), "rounding": spreads("terms")}


def _function(terms: Any) -> Any:
    return getattr(terms._function, "func", terms._function)


def _terms(name: str, function: Callable[..., Any], **arguments: Field) -> Kind:
    """Terms that one of a few functions computes from these arguments."""
    return Kind(
        name,
        Terms,
        _NAMED | arguments,
        lambda f: Terms(f.names, partial(function, *(getattr(f, name) for name in arguments)), f.rounding),
        lambda terms: dict(zip(arguments, getattr(terms._function, "args", ()), strict=True)),
        lambda terms: _function(terms) is function,
    )


def _monomials(f: Saved) -> Monomials:
    Polynomial(f.degree).require_few(len(f.variables))
    return Monomials(f.degree, f.variables, f.input_rounding, f.centre, f.scale)


_TERMS = part(
    Kind(
        "monomials",
        Monomials,
        {"degree": COUNT, "variables": list_of(TEXT, "n"), "input_rounding": reals("n", least=0)}
        | {"centre": numbers("n"), "scale": reals("n", least=0)},
        _monomials,
        lambda terms: {name[1:]: value for name, value in vars(terms).items() if name[0] == "_"},
    ),
    Kind(
        "formula_terms",
        FormulaTerms,
        {"basis": result(Formulas), "columns": TEXTS, "are_complex": FLAG, "rounding": reals("*", least=0)},
        lambda f: FormulaTerms(**vars(f)),
    ),
    _terms("columns", np.transpose),
    _terms("indicators", categories._marks, codes=integers("terms")),
    _terms("waves", bases._waves, periods=reals("n", least=0), blur=spreads("n *")),
    _terms("bumps", bases._bumps, centres=reals("terms n"), widths=reals("n", least=0)),
    _terms("b_splines", bases._b_splines, knots=list_of(row(reals("*"), whole(0, 1))), degree=whole(0, 20)),
    otherwise="a basis of your own is Python code, and a file holds none. Write it as formulas, such as 'x; sin(x)'",
)


def _parts(design: Design) -> dict[str, Any]:
    expansion = design.expansion
    alone = [(range(design.inputs), expansion)] if expansion else []
    return {"terms": expansion._parts if isinstance(expansion, Joined) else alone}


def _check_terms(columns: list[int], terms: Any, inputs: int) -> None:
    require(max(columns, default=-1) < inputs, "a term reads a column that does not exist")
    if isinstance(terms, Monomials):
        require(len(terms._variables) == len(columns), "a polynomial has the wrong number of variables")
    elif _function(terms) is bases._b_splines:
        pieces, degree = terms._function.args
        for knots, _ in pieces:
            is_clamped = len(knots) > 2 * degree + 1 and knots[degree] < knots[-degree - 1]
            require(is_clamped and (np.diff(knots) >= 0).all(), "the knots must rise, with each end repeated")
    require(terms.terms(np.zeros((1, len(columns))))[0].shape == (1, len(terms.names)), "the terms have other names")


def _design(f: Saved) -> Design:
    parts = vars(f).pop("terms")
    require(len(f.labels or range(f.inputs)) == f.inputs, "it needs a label for each input")
    require(len(f.target_labels or range(f.targets)) == f.targets, "it needs a label for each target")
    require((f.inputs == 1 or not f.flat_x) and (f.targets == 1 or not f.flat_y), "only one column can be flat")
    require(max(f.levels or [-1]) < f.inputs, "the levels are of a column that does not exist")
    for levels in (f.levels or {}).values():
        require(0 < len(levels) == len(set(map(str.encode, levels))), "the levels must differ")
    for columns, terms in parts:
        _check_terms(columns, terms, f.inputs)
    if len(parts) == 1:
        require(len(parts[0][0]) == f.inputs, "lone terms must read every column")
    return Design(**vars(f), expansion=Joined(parts) if len(parts) > 1 else parts[0][1] if parts else None)


DESIGN = part(
    Kind(
        "design",
        Design,
        {"inputs": whole(0, 2**24), "targets": whole(1, 2**24), "intercept": FLAG, "flat_x": FLAG, "flat_y": FLAG}
        | {"labels": optional(TEXTS), "target_labels": optional(TEXTS), "levels": optional(mapping(TEXTS, COUNT))}
        | {"terms": list_of(row(list_of(COUNT, make=list), _TERMS))},
        _design,
        _parts,
    )
)
KINDS = [
    direct("polynomial", Polynomial, degree=COUNT),
    direct("fourier", bases.Fourier, harmonics=COUNT, period=VALUE),
    direct("radial", bases.Radial, centres=VALUE, width=VALUE),
    direct("spline", bases.Spline, knots=VALUE, degree=COUNT),
    Kind("formulas", Formulas, {"texts": TEXTS}, lambda f: Formulas(*f.texts)),
]
