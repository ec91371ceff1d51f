"""Summaries of plain posteriors, a row at a time. A row that is in any doubt gets NaN."""

import math
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.kernels import plain_panels as at
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.machine import address, doubles
from estimo.kernels.plain_panels import EXCESS, HIGH, LOW, MASS, ROUGHNESS, SHARE, TOP, row_of
from estimo.kernels.registers import WIDTH, dot, exponentiate, fill, run

KINDS = {kind: code for code, kind in enumerate(["log_mass", "mean", "sd", "log_evidence", "quantile", "mode"])}
_LOG_MASS, _MEAN, _SD, _LOG_EVIDENCE, _QUANTILE, _MODE = range(6)
_ROUNDING, _HIGHEST = 2.0**-50, 1e5


@helper
def _weigh(panels: Array, count: int) -> tuple[float, float, float, float, float]:
    """The highest log density, the mass in its units, and the mean, spread and sd. It leaves each panel its share."""
    best, total, shift, spread, squares = 0, 0.0, 0.0, 0.0, 0.0
    for i in range(count):
        best = i if panels[i, TOP] > panels[best, TOP] else best
    top, origin = panels[best, TOP], panels[best, LOW]
    for i in range(count):
        panels[i, SHARE] = math.exp(max(panels[i, TOP] - top, -700.0)) * (panels[i, HIGH] - panels[i, LOW])
        total += panels[i, SHARE] * panels[i, MASS]
    for i in range(count):
        panels[i, SHARE] /= total
        low, width = panels[i, LOW] - origin, panels[i, HIGH] - panels[i, LOW]
        shift += panels[i, SHARE] * (panels[i, MASS] * (low + width / 2) + panels[i, at.FIRST] * width)
    for i in range(count):
        width = (panels[i, HIGH] - panels[i, LOW]) / total
        middle = (panels[i, LOW] - origin - shift) / total + width / 2
        square = (middle * panels[i, MASS] + 2 * width * panels[i, at.FIRST]) * middle + width**2 * panels[i, at.SECOND]
        spread += panels[i, SHARE] * math.sqrt(max(square * panels[i, MASS], 0.0))
        squares += panels[i, SHARE] * square
    return top, total, origin + shift, spread * total, math.sqrt(squares) * total


@helper
def _is_unsettled(panels: Array, i: int, top: float) -> bool:
    """Whether it may hold the highest point, but does not show it clearly."""
    if panels[i, TOP] + max(panels[i, EXCESS], 1.0) < top:
        return False
    depth = -min(panels[i, 0], panels[i, WIDTH - 1])
    return not (depth < 1e4 and panels[i, ROUGHNESS] <= 1e-12 * depth + 4 * _ROUNDING * (1 + abs(top)))


@helper
def _interpolate(rule: Array, values: int, t: float, spare: int) -> float:
    weights, nodes, factors = doubles(spare), doubles(address(rule)), doubles(row_of(rule, at.BARYCENTRIC))
    for lane in range(WIDTH):
        weights[lane] = factors[lane] / (t - nodes[lane])
    return dot(spare, values) / dot(spare, row_of(rule, at.ONES))


@helper
def _crossing(rule: Array, matrix: int, source: int, goal: float, scratch: int) -> tuple[float, float]:
    """Where a matrix of the rule times the `source` rises through `goal`, and its slope. NaN if it falls."""
    values, nodes, lane = doubles(scratch), doubles(address(rule)), 0
    for row in range(WIDTH):
        values[row] = dot(row_of(rule, matrix + row), source) - goal
        if values[row] < 0:
            if lane < row:
                return math.nan, math.nan
            lane += 1
    if lane == 0 or lane == WIDTH:
        end, inner = (0, 1) if lane == 0 else (WIDTH - 1, WIDTH - 2)
        return lane / WIDTH, abs(values[end]) + (values[inner] - values[end]) / (nodes[inner] - nodes[end])
    low, high, below, above = nodes[lane - 1], nodes[lane], values[lane - 1], values[lane]
    for _ in range(18):
        middle = (low + high) / 2
        value = _interpolate(rule, scratch, middle, scratch + 8 * WIDTH)
        low, high, below, above = (middle, high, value, above) if value < 0 else (low, middle, below, value)
    slope = (above - below) / (high - low)
    return low - below / slope, slope


@helper
def _quantile(rule: Array, panels: Array, count: int, level: float, spread: float, scratch: int) -> float:
    for i in range(count):
        short = level
        for j in range(count):
            short -= panels[j, SHARE] * panels[j, MASS] * (panels[j, LOW] < panels[i, LOW])
        if 0 <= short < panels[i, SHARE] * panels[i, MASS]:
            heights = scratch + 16 * WIDTH
            exponentiate(heights, row_of(panels, i))
            t, height = _crossing(rule, np.intp(at.CUMULATIVE), heights, short / panels[i, SHARE], scratch)
            width, tail = panels[i, HIGH] - panels[i, LOW], min(level, 1 - level)
            # A gap may begin where a panel's mass ends, or where the density is thin.
            is_amid = min(short, panels[i, SHARE] * panels[i, MASS] - short) > 1e-5 * tail
            if is_amid and height * panels[i, SHARE] * spread > 1e-3 * tail * width:
                return panels[i, LOW] + t * width
    return math.nan


@helper
def _mode(rule: Array, panels: Array, count: int, top: float, spread: float, scratch: int) -> float:
    mode, best, rival, was_end = math.nan, -math.inf, -math.inf, False
    for i in range(count):
        if panels[i, TOP] + 1 < top:
            continue
        t, steepness = _crossing(rule, np.intp(at.SLOPE), row_of(panels, i), 0.0, scratch)
        if t != t:
            return math.nan
        low, high, is_end = panels[i, LOW], panels[i, HIGH], abs(t - 0.5) > 0.5 - 1e-11
        point = (low if t < 0.5 else high) if is_end else low + t * (high - low)
        height = panels[i, TOP] + (0.0 if is_end else _interpolate(rule, row_of(panels, i), t, scratch))
        doubt = 30 * (high - low) * (panels[i, ROUGHNESS] + _ROUNDING * (1 + abs(top))) / steepness
        rival = max(rival, -math.inf if abs(doubt) < 1e-9 * max(abs(point), spread) else height)
        # A turning point is known far better than the heights can tell it from its neighbour's end.
        is_beside = is_end != was_end and abs(point - mode) < 1e-3 * spread and abs(height - best) < 1e-9
        rival = max(rival, min(height, best) if abs(point - mode) > 1e-10 * spread and not is_beside else -math.inf)
        if was_end if is_beside else height > best:
            mode, best, was_end = point, height, is_end
    return mode if rival < best - 1e-9 else math.nan


@helper
def _summary(
    tape: Any, rule: Array, notes: Array, noted: int, edges: Array, panels: Array, asked: Any
) -> tuple[float, float]:
    kind, level, tolerance = asked
    order, scratch = kind if kind <= _SD else 0, tape[2]
    count = at.lay_out(tape, notes, noted, edges, order, kind == _MODE, 5 - math.log(tolerance)) - 1
    for i in range(count):
        at.measure(tape, rule, row_of(panels, i), edges[i], edges[i + 1], notes, noted)
    while count > 0:
        top, total, mean, spread, sd = _weigh(panels, count)
        if not (abs(top) < _HIGHEST and 0 < spread < math.inf):
            break
        before = count
        for i in range(before):
            low, width, error = panels[i, LOW], panels[i, HIGH] - panels[i, LOW], panels[i, SHARE] * panels[i, at.ERROR]
            if panels[i, EXCESS] > 1:
                error = max(error, width / total * math.exp(panels[i, TOP] + panels[i, EXCESS] - top))
            bearing = 1 + (abs(low + width / 2 - mean) + width / 4) / spread
            error *= 1.0 if order == 0 else bearing if order == 1 else bearing * bearing
            if count and (not error <= tolerance or (kind == _MODE and _is_unsettled(panels, i, top))):
                count = at.divide(tape, rule, panels, count, i, notes, noted)
        if count == before:
            if kind == _QUANTILE:
                return _quantile(rule, panels, count, level, spread, scratch), min(spread, total)
            if kind == _MODE:
                return _mode(rule, panels, count, top, min(spread, total), scratch), min(spread, total) / 3
            return (mean, spread) if kind == _MEAN else (sd, 0.0) if kind == _SD else (top + math.log(total), 1.0)
    return math.nan, 0.0


@kernel
def summarise(once: Array, steps: Array, constants: Array, rule: Array, data: Array, asked: Any, out: Array) -> int:
    """Fill `out` with the value and the spread of each row, and return how many are NaN.

    The steps that run `once` take the notes and leave the density's constant in LOG. `constants` are the registers'
    first values, and `asked` is a kind, a quantile's level and the tolerance.
    """
    space, notes = np.empty((len(constants) + 1) * WIDTH), np.empty((at.MOST_PANELS, 4))
    edges, panels = np.empty(at.MOST_PANELS // 2), np.empty((at.MOST_PANELS, at.COLUMNS))
    registers, missing = (address(space) + 63) & -64, 0
    for place in range(len(constants)):
        fill(registers + 8 * WIDTH * place, constants[place])
    for row in range(len(data)):
        noted = run((len(once), address(once), registers, row_of(data, row)), address(notes))
        constant, value, spread = doubles(registers)[at.LOG], math.nan, 0.0
        if math.isfinite(constant):
            tape = len(steps), address(steps), registers, row_of(data, row)
            value, spread = _summary(tape, rule, notes, noted, edges, panels, asked)
        out[0, row], out[1, row] = value + constant if asked[0] == _LOG_EVIDENCE else value, spread
        missing += value != value
    space[0] = notes[0, 0] = 0  # they must live until here
    return missing
