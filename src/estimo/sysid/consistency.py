"""Testing the conditions under which an estimate tends to the truth, and the verdict that fits its structure."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from estimo.errors import listing
from estimo.inputs import Array
from estimo.lstsq.background import LEVEL, quoted
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import column_means, lagged_gram
from estimo.lstsq.polynomials import monic, moving_sum
from estimo.lstsq.residuals import joint_p_values
from estimo.lstsq.runs import covered
from estimo.lstsq.scores import Outcome
from estimo.lstsq.subsets import regress
from estimo.results import Result, Table, axes, plain
from estimo.sysid.estimates import Estimate, Others, zero_filled
from estimo.sysid.excitation import excitation_order
from estimo.sysid.instruments import InstrumentalVariables
from estimo.sysid.scoring import Trial

SOUND, INCONSISTENT, UNDETERMINED = "no evidence against", "inconsistent", "undetermined"
_LEAST_FREEDOM = 30
_EXCITATION_SHOWN = 50
_LARGEST_SHIFT = 3.0


@dataclass(frozen=True, repr=False)
class Consistency(Result):
    """Whether the data contradict the conditions under which the estimate tends to the truth as the record grows."""

    verdict: str
    """ "no evidence against", "inconsistent" or "undetermined"."""
    reasons: tuple[str, ...]
    """A sentence for each finding, the gravest first."""
    _p_values: dict[str, float]
    excitation: tuple[int, ...]
    """Each input's order of persistent excitation, counted up to 50 or what the model needs."""
    rank: int
    """That of one output's regressors. A fit is refused unless it equals the number of parameters."""

    @property
    def p_values(self) -> MappingProxyType[str, float]:
        """By test: whiteness, inputs, feedback, drift and variance. One that does not apply is absent."""
        return MappingProxyType(self._p_values)

    def to_dict(self) -> dict[str, Any]:
        keys = ("verdict", "reasons", "excitation", "rank")
        return plain({key: getattr(self, key) for key in keys} | {"p_values": self._p_values})

    def _table(self) -> Table:
        rows = [[name, f"{p:.2g}"] for name, p in self._p_values.items()]
        return Table(f"Consistency: {self.verdict}", ["test", "p-value"], rows, self.reasons)

    def plot(self, ax: Any = None) -> Any:
        """Draw each test's p-value against the level. Returns the axes."""
        ax = axes(ax, "p-value", "")
        ax.semilogx(np.maximum(list(self._p_values.values()), 1e-12), list(self._p_values), "o")
        ax.axvline(LEVEL, color="grey", linestyle="--")
        return ax


def _whiteness(estimate: Estimate, output: int) -> Outcome:
    """Breusch and Godfrey's test in its robust form, on the past residuals of every output."""
    noisy = list(estimate.tested)
    terms = [(j, lag + 1) for j in range(len(noisy)) for lag in range(estimate.lag_count(len(noisy)))]
    past = Others(lambda fit: [zero_filled(fit.equations[j].residuals) for j in noisy], terms)
    return estimate.scores(output, past, white=True).other_columns()


def _feedback(estimate: Estimate, index: int) -> Outcome:
    """Whether the noise up to now predicts what an external signal's own past does not."""
    noisy = list(estimate.tested)
    lags = estimate.lag_count(len(noisy))
    own = [(0, lag + 1) for lag in range(lags)]

    def sums(fit: Estimate) -> Gram | None:
        runs = fit.record.owned(fit.record.runs([(0, lags)]))
        return lagged_gram([fit.external[index]], [*own, (0, 0)], runs) if len(runs) else None

    gram = estimate.total(sums, lags)
    if not gram or gram.rows < 4 * lags:
        return Outcome()
    means, past = column_means(gram), regress(gram, True)
    if past.total - past.explained <= 1e-12 * past.total:
        return Outcome()
    taps, mean = monic(-past.slopes), means[-1] - past.slopes @ means[:-1]

    def arrays(fit: Estimate) -> tuple[list[Array], Array, Array]:
        signal = fit.external[index]
        news = np.where(covered(fit.record.runs([(0, lags)]), len(signal)), moving_sum(taps, signal) - mean, np.nan)
        return [signal, *(zero_filled(fit.colours[output].innovations) for output in noisy)], news, news

    terms = [(-1, 0), *own, *((j + 1, lag) for j in range(len(noisy)) for lag in range(lags))]
    return estimate.scores_of(Trial(arrays, terms, lags + 1, True)).other_columns()


def _tested(estimate: Estimate) -> tuple[dict[str, float], list[str]]:
    """For each test the least p-value among the signals, times their number; and what the tests cannot judge."""
    scores = estimate.tested.values()
    outcomes = {
        "whiteness": [_whiteness(estimate, output) for output in estimate.tested],
        "inputs": [each.other_columns() for each in scores],
        "feedback": [_feedback(estimate, index) for index in range(len(estimate.external_names))],
        "drift": [each.drift() for each in scores],
        "variance": [each.changing_variance() for each in scores],
    }
    p_values = joint_p_values(outcomes)
    if not estimate.assumes_white_noise:
        return p_values, list(_short_experiments(estimate, p_values.get("whiteness", 1.0) < LEVEL))
    return p_values, [*_short_experiments(estimate, False), *_blind_spots(estimate)]


def _blind_spots(estimate: Estimate) -> Iterator[str]:
    record = estimate.record
    if estimate.orders.na and estimate.neighbours < _LEAST_FREEDOM:
        yield "Too few of the rows in use are neighbours to test whether the noise is white."
    for output, each in estimate.tested.items():
        row, shift = each.most_influential()
        if shift > _LARGEST_SHIFT:
            yield (
                f"{record.y.place(row, output)} moves the estimate by {shift:.3g} standard errors by itself. If it or "
                "one just before it is an outlier, replace that by NaN."
            )


def _short_experiments(estimate: Estimate, coloured: bool) -> Iterator[str]:
    """Each experiment's start biases C a little, and F too under coloured noise. More of them do not cure it."""
    layout, experiments = estimate.layout, len(estimate.record.bounds)
    parts = [*layout.f] * (coloured or estimate.orders.models_noise) + [layout.c] if experiments > 1 else []
    for part in (part for part in parts if part.stop > part.start):
        polynomial = monic(estimate.params[0, part])
        root = max(np.roots(polynomial), key=abs)
        powers = np.exp(-1j * np.angle(root) * np.arange(len(polynomial)))
        spread = np.sqrt(np.abs(powers[1:] @ estimate.cov[part, part] @ powers[1:].conj())) / abs(powers @ polynomial)
        # Each start shifts the root by a share of its distance from the circle, less so where the noise is modelled.
        share = abs(root) ** 2 / (1 - abs(root) ** 2) / 2 if part is layout.c else 1 if coloured else 1 / 6
        if experiments * spread * share > 0.5:
            yield (
                f"The {experiments} experiments are short beside the model's memory, and their starts bias the "
                "estimate. Use longer ones, or iv, or armax with nd in place of nc."
            )
            return


def _findings(estimate: Estimate, p_values: dict[str, float]) -> Iterator[tuple[str, str]]:
    """The verdict and the reason that each failed test gives for this structure."""
    failed = {name: quoted(p) for name, p in p_values.items() if p < LEVEL}
    names, coloured = listing(estimate.external_names), failed.get("whiteness")
    if coloured and estimate.assumes_white_noise:
        harm = "past outputs are correlated with the noise and the estimate is biased"
        if not estimate.orders.na:
            harm = "the noise model is wrong, and " + (
                "the estimate biased" if "feedback" in failed else "its errors too"
            )
        yield INCONSISTENT, f"The residuals are coloured, not white {coloured}, so {harm}. Model the noise more fully."
    elif coloured and "feedback" not in failed:
        effect = "Without feedback that causes no bias, and the standard errors allow for it."
        yield SOUND, f"The residuals are coloured, not white {coloured}. {effect}"
    if "feedback" in failed:
        verdict, effect = _effect_of_feedback(estimate, bool(coloured))
        cause = "there is feedback" + ", or a direct term is missing" * (max(estimate.orders.nk) > 0)
        yield verdict, f"The noise shows in {names} {failed['feedback']}: {cause}. {effect}"
    if "inputs" in failed:
        cause = "dynamics are missing or the delay is wrong"
        cause += ", or the instruments are not valid" * isinstance(estimate, InstrumentalVariables)
        yield INCONSISTENT, f"The residuals are correlated with past values of {names} {failed['inputs']}: {cause}."
    if "drift" in failed:
        cause = "the system drifts, or is not linear"
        yield INCONSISTENT, f"Parts of the record give different parameters {failed['drift']}: {cause}."
    if "variance" in failed:
        effect = "allow for it" if estimate.watches_variance else "do not allow for it, as those of identify do"
        yield SOUND, f"The noise level changes with the signals {failed['variance']}. The standard errors {effect}."


def _effect_of_feedback(estimate: Estimate, coloured: bool) -> tuple[str, str]:
    if isinstance(estimate, InstrumentalVariables):
        if estimate.has_own_columns:
            return UNDETERMINED if coloured else SOUND, "Such instruments serve only if the noise forgets that past."
        return INCONSISTENT, "Feedback biases the estimate. Give the loop's reference to iv, or use armax."
    if coloured and not estimate.assumes_white_noise:
        return INCONSISTENT, "With coloured noise, feedback biases the estimate. Use bj or armax."
    if 0 in estimate.orders.nk:
        return UNDETERMINED, "With nk=0 the estimate holds only if the controller has a delay."
    return SOUND, "Feedback does no harm as long as the residuals are white."


def examine(estimate: Estimate, radius: float) -> Consistency:
    """`radius` is that of the outermost pole."""
    record, orders, size = estimate.record, estimate.orders, estimate.layout.size
    found, excitation = [(UNDETERMINED, doubt) for doubt in estimate.doubts], []
    for signal, nb, nf in zip(range(record.outputs, len(record.signals)), orders.nb, orders.nf, strict=True):
        most = max(min(_EXCITATION_SHOWN, estimate.rows // 3), nb + nf)
        excitation.append(order := excitation_order(record, signal, most))
        if order < nb + nf:
            problem = f"The input {record.names[signal]} is persistently exciting of order {order} only"
            found.append((INCONSISTENT, f"{problem}, and the model needs order {nb + nf}. Use a richer input."))
    p_values: dict[str, float] = {}
    if estimate.is_exact.all():
        found.append((SOUND, "The model fits exactly: there is no noise to bias it."))
    elif estimate.rows - size < _LEAST_FREEDOM:
        found.append((UNDETERMINED, f"The record is too short to test: {estimate.rows} rows for {size} parameters."))
    else:
        p_values, doubts = _tested(estimate)
        found += [*_findings(estimate, p_values), *((UNDETERMINED, doubt) for doubt in doubts)]
    if radius >= 1:
        found.append((SOUND, f"The estimate is unstable: it has a pole of radius {radius:.6g}."))
    ranks = [INCONSISTENT, UNDETERMINED, SOUND]
    found.sort(key=lambda finding: ranks.index(finding[0]))
    verdict, reasons = found[0][0] if found else SOUND, [reason for _, reason in found]
    if verdict == SOUND and p_values:
        passed = {
            "whiteness": "white",
            "inputs": "uncorrelated with past inputs",
            "drift": "alike throughout the record",
        }
        held = [words for name, words in passed.items() if p_values.get(name, 0) >= LEVEL]
        reasons.insert(0, f"As far as the tests can tell, the residuals are {listing(held)}.")
    return Consistency(verdict, tuple(reasons), p_values, tuple(excitation), size)
