"""Detectors, with the thresholds that were found for them, and ROC curves."""

from typing import Any

import numpy as np

from estimo.detect import rules
from estimo.detect.decider import Decider
from estimo.detect.detector import Detector
from estimo.detect.functions import Costs
from estimo.detect.linear import Glrt
from estimo.detect.scores import ScoreRoc
from estimo.detect.tracing import ModelRoc
from estimo.engines.decision.choice import Means, choose_judge
from estimo.engines.decision.judges import Cells, Goal, Tally
from estimo.engines.decision.policies import Steps
from estimo.hypotheses import Hypotheses, rivals_of
from estimo.inputs import as_priors
from estimo.models.estimators import formula_text
from estimo.saving.arrays import VALUE, integers, reals, spreads
from estimo.saving.fields import (
    FIGURE,
    FLAG,
    METHOD,
    REAL,
    SIZE,
    TEXT,
    choice,
    list_of,
    optional,
    real,
    require,
    whole,
)
from estimo.saving.kinds.models import GIVEN
from estimo.saving.table import Kind, Saved, assembled, direct, either, part, result

_CHANCE, _HYPOTHESES = real(0, 1), result(Hypotheses)
_MEANS = {"method": optional(METHOD), "trials": optional(whole(1)), "seed": optional(whole(0, 2**256))}
_CURVE = {"pfa": reals("n", least=0), "pd": reals("n", least=0), "thresholds": reals("n", False), "auc": _CHANCE}
_STEPS = direct("steps", Steps, levels=reals("*", False), table=reals("* *", least=0), slack=real(0))
_CELLS = direct("cells", Cells, low=reals("n", False), high=reals("n", False), label=integers("n", -1))
_TALLY = direct("tally", Tally, mass=reals("labels h", False), error=spreads("labels h"), is_drawn=FLAG)
_GOAL = direct("goal", Goal, false_alarm=REAL, miss=REAL, offset=REAL)
_DECIDER = Kind(
    "decider",
    Saved,
    {"chance": real(0), "steps": optional(part(_STEPS)), "origin": FIGURE, "priors": optional(reals("*", least=0))}
    | {"cells": optional(part(_CELLS)), "tally": optional(part(_TALLY))},
    lambda f: f,
)


def _means(means: Means) -> dict[str, Any]:
    """A generator cannot be kept, so what it gave is."""
    return means._asdict() | {"seed": means.seed if isinstance(means.seed, int | np.integer) else None}


def _decider(chance: float, decider: Decider, is_repeatable: bool) -> Saved:
    policy = decider.policy
    return Saved(
        chance=chance,
        steps=policy if isinstance(policy, Steps) else None,
        origin=decider.origin,
        priors=getattr(policy, "priors", None),
        cells=decider._defining,
        tally=vars(decider).get("tally") if is_repeatable else decider.tally,
    )


def _design(found: Detector) -> dict[str, Any]:
    means, costs, written = _means(found._first.means), found._costs, found._written
    is_repeatable = means["seed"] is not None
    risk = vars(found).get("_risk") if is_repeatable else found._risk
    entries = [[formula_text(entry._given) or entry._given for entry in row] for row in costs.entries]
    return means | {
        "costs": entries or (None if costs.counts_errors or costs.matrix is None else costs.matrix.tolist()),
        "written": written if isinstance(written, Detector) else formula_text(written) or written,
        "goal": found._goal,
        "deciders": [_decider(chance, decider, is_repeatable) for chance, decider in found._deciders],
        "risk": risk and risk[0],
        "risk_error": risk[1] if risk else 0,
        "is_risk_resolved": bool(risk and risk[2]),
    }


def _restored(f: Saved, costs: Costs, means: Means) -> list[tuple[float, Decider]]:
    """The rule as it was found, without a new search."""
    rivals, deciders, judge = rivals_of(f.hypotheses), [], None
    for saved in f.deciders:
        if steps := saved.steps:
            require(rivals.count == 2 and len(steps.levels), "steps need two hypotheses and a level")
            require(steps.table.shape == (2 * len(steps.levels) + 1, costs.decisions), "the steps have the wrong table")
            require(costs.matrix is not None, "steps need costs that are numbers")
            require(np.allclose(steps.table.sum(axis=1), 1), "the chances of a step must sum to 1")
        else:
            require(np.shape(saved.priors) == (rivals.count,), "a decider needs steps or priors")
        decider = Decider(rivals, steps or rules.least_cost_policy(costs, saved.priors), means)
        decider.origin, decider._defining = saved.origin, saved.cells
        if f.rule == "minimax" and not f.goal and not decider.known_law:
            judge = decider._judge = judge or choose_judge(rivals, means, bool(steps), is_repeated=True)
        deciders.append((saved.chance, decider))
    return deciders


def _detector(f: Saved) -> Detector:
    means, rivals = Means(f.method, f.trials, f.seed).checked(), rivals_of(f.hypotheses)
    require(np.isclose(sum(saved.chance for saved in f.deciders), 1), "the chances of the deciders must sum to 1")
    require((f.written is None) != (f.rule == "written"), "a rule of the user's own must be written out")
    if f.rule == "written":
        found = rules.evaluate(f.hypotheses, f.written, f.costs, **means._asdict())
    else:
        costs, priors = Costs(f.costs, rivals), as_priors(f.priors, rivals.count).copy()
        found = Detector(f.hypotheses, f.rule, _restored(f, costs, means), costs, priors, f.goal)
    for (_, decider), saved in zip(found._deciders, f.deciders, strict=True):
        count = len(decider.policy.table)
        require(not saved.cells or (saved.cells.label < count).all(), "a cell has an unknown label")
        if saved.tally:
            require(saved.tally.mass.shape == (count, rivals.count), "the tally has the wrong shape")
            decider.tally = saved.tally
    if f.risk is not None:
        found._risk = f.risk, f.risk_error, f.is_risk_resolved
    return found


def _curve(f: Saved) -> tuple[Any, Any, Any, float]:
    require(len(f.pfa) > 1 and f.pfa[0] == 0 and f.pfa[-1] > 0, "the curve must rise from a pfa of 0")
    require(f.pd[-1] >= f.pd[0] and f.pd[-1] > 0, "pd must rise")
    return f.pfa, f.pd, f.thresholds, f.auc


def _model_roc(f: Saved) -> ModelRoc:
    require(len(f.hypotheses) == 2, "an ROC needs two hypotheses")
    means = Means(f.method, f.trials, f.seed).checked()
    found = assembled(ModelRoc, hypotheses=f.hypotheses, means=means, method=f.found_by, error=f.auc_error)
    super(ModelRoc, found).__init__(*_curve(f))
    return found


def _score_roc(f: Saved) -> ScoreRoc:
    require(f.squares is None or f.squares.shape[1] == len(f.pfa) - 1, "squares needs a column for each step")
    require(f.sizes.all(), "a class is empty")
    return ScoreRoc(_curve(f), f.sizes, f.squares)


KINDS = [
    Kind(
        "detector",
        Detector,
        {"hypotheses": _HYPOTHESES, "rule": choice("bayes", "map", "ml", "neyman_pearson", "minimax", "written")}
        | {"priors": reals("*"), "costs": optional(list_of(list_of(VALUE))), "goal": optional(part(_GOAL))}
        | {"written": optional(either(TEXT, result(Detector), lambda rule: isinstance(rule, Detector), "kind"))}
        | _MEANS
        | {"deciders": list_of(part(_DECIDER)), "risk": optional(FIGURE), "risk_error": SIZE, "is_risk_resolved": FLAG},
        _detector,
        _design,
    ),
    Kind(
        "glrt",
        Glrt,
        {"H": GIVEN, "pfa": _CHANCE, "signal": optional(choice("real", "complex"))}
        | dict.fromkeys(["noise_var", "noise_shape", "interference"], optional(GIVEN)),
        lambda f: Glrt(**vars(f)),
        lambda found: found._stated,
    ),
    Kind(
        "model_roc",
        ModelRoc,
        {"hypotheses": _HYPOTHESES} | _MEANS | {"found_by": METHOD} | _CURVE | {"auc_error": SIZE},
        _model_roc,
        lambda roc: (
            _means(roc._means) | {"hypotheses": roc._hypotheses, "found_by": roc.method, "auc_error": roc._error}
        ),
    ),
    Kind(
        "score_roc",
        ScoreRoc,
        _CURVE | {"sizes": reals("2", least=0), "squares": optional(reals("2 *", least=0))},
        _score_roc,
        lambda roc: {"sizes": roc._sizes, "squares": roc._squares},
    ),
]
