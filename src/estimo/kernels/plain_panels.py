"""The panels of one plain density that a tape computes. Whatever is in doubt, it gives up, and returns no panels."""

import math
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, inlined
from estimo.kernels.machine import address, doubles
from estimo.kernels.registers import WIDTH, dot, exponentiate, fill, greatest, rescale, run

SPARE, ANCHOR, OFFSET, INSIDE, LOG, FIRST_FREE = range(0, 6 * WIDTH, WIDTH)
"""The registers that the tape shares with its caller."""
BOUND, SINGULAR, EDGE, CENTRE, CROWD = range(5)
"""The kinds of notes. A bound has its root, its slope and whether it holds at 0; the others a place and a width.

A crowd is a centre that stands for all up to the next. It adds the power of the distance by which they together fall.
"""
NODES, MOMENTS, TAIL, BARYCENTRIC, ONES, CUMULATIVE, SLOPE = 0, 1, 4, 7, 8, 9, 9 + WIDTH
"""The first rows of the parts of a rule."""
LOW, HIGH, TOP, MASS, FIRST, SECOND, ERROR, EXCESS, ROUGHNESS, START, STOP, SHARE = range(WIDTH, WIDTH + 12)
"""The columns of a panel, after its log density at the nodes, less the top."""
MOST_PANELS, COLUMNS = 400, WIDTH + 16
_RESOLUTION, _WIDEST_GAP = 2.0**-40, math.pi / 2 / (WIDTH - 1)
_OCTAVES = np.array([0, 2, 3.2, 4.2, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256])
_DISTANCES, _PROBES, _LN2 = np.exp2(_OCTAVES), len(_OCTAVES), math.log(2)


@inlined
def row_of(matrix: Array, row: int) -> int:
    return address(matrix) + 8 * row * matrix.shape[1]


@helper
def _insert(edges: Array, count: int, point: float, apart: float) -> int:
    """Into the sorted edges, unless one is within `apart` or they are full. Returns their new count."""
    place = count
    while place and edges[place - 1] > point:
        place -= 1
    is_near = (place and point - edges[place - 1] <= apart) or (place < count and edges[place] - point <= apart)
    if is_near or count == len(edges):
        return count
    for later in range(count, place, -1):
        edges[later] = edges[later - 1]
    edges[place] = point
    return count + 1


@helper
def _reach(logs: Any, first: int, power: float, is_inward: bool, depth: float) -> float:
    """For how many octaves panels must follow the probes of density times distance**power. NaN if it does not fall."""
    growth, highest, last, needed = -power * _LN2 if is_inward else power * _LN2, -math.inf, 0, -1
    for i in range(_PROBES):
        logs[first + i] = logs[first + i] + growth * _OCTAVES[i] if logs[first + i] < math.inf else -math.inf
        if logs[first + i] > -math.inf:
            highest, last = max(highest, logs[first + i]), i
    for i in range(last + 1):
        rise = logs[first + i] - logs[first + i - 1] if i else 0.0
        # Towards a point, division finds all but what rises again.
        if logs[first + i] + 10 * max(rise, 0.0) > highest - depth and (rise > 1e-9 or not is_inward):
            needed = i
    # One that is still rising where it overflows has not ended there.
    if last >= 1 and logs[first + last] - logs[first + last - 1] > (-0.1 if power else 1e-9):
        return math.nan
    return math.nan if needed >= 11 else _OCTAVES[needed + 1]


@helper
def _probe(
    tape: Any, edges: Array, count: int, anchors: Any, units: Any, power: float, is_inward: bool, depth: float
) -> int:
    """Add edges at growing or shrinking distances, on each of two sides whose unit is not 0."""
    registers = doubles(tape[2])
    for lane in range(WIDTH):
        side, distance = lane // _PROBES, _DISTANCES[lane % _PROBES]
        offset = units[side] / distance if is_inward else units[side] * distance
        registers[ANCHOR + lane], registers[OFFSET + lane] = anchors[side], offset
        registers[INSIDE + lane] = anchors[side] + offset
    run(tape, np.intp(0))
    for side in range(2):
        if units[side]:
            reach, octave = _reach(registers, LOG + side * _PROBES, power, is_inward, depth), 0.0
            if reach != reach or (is_inward and abs(units[side]) * 2**-reach < _RESOLUTION * abs(anchors[side])):
                return len(edges)
            while octave < reach or not (octave or is_inward):
                octave += 1.2 if octave == 2 else 2.0  # two panels of 4 and 5 units hold a Gaussian
                count = _insert(
                    edges, count, anchors[side] + units[side] * 2 ** (-octave if is_inward else octave), 0.0
                )
    return count


@helper
def lay_out(tape: Any, notes: Array, noted: int, edges: Array, order: int, is_peak: bool, depth: float) -> int:
    """Fill in the first edges, and return their number."""
    low, high, scale = -math.inf, math.inf, math.inf
    count: Any = np.intp(0)  # a plain 0 would have Numba compile each helper twice
    for i in range(noted):
        kind, place, size = notes[i, 0], notes[i, 1], notes[i, 2]
        if kind != BOUND:
            scale = size if 0 < size < scale and math.isfinite(place) else scale
        elif size != size or (place != place if size else not notes[i, 3]):
            return 0
        elif size:
            low, high = (max(low, place), high) if size < 0 else (low, min(high, place))
    if not low < high:
        return 0
    for end in (low, high):
        count = _insert(edges, count, end, 0.0) if math.isfinite(end) else count
    for i in range(noted):  # the centres come last, and those beside an edge add nothing
        kind, place, size = notes[i, 0], notes[i, 1], notes[i, 2]
        if kind != BOUND and low < place < high:
            count = _insert(edges, count, place, 2 * size if kind >= CENTRE and size < math.inf else 0.0)
    count = count or _insert(edges, count, 0.0, 0.0)
    first, last = edges[0], edges[count - 1]
    size = max(abs(first), abs(last))
    scale = scale if scale < math.inf else last - first or size or 1.0
    if not (1e-200 < scale < 1e200 and last - first < 2**30 * scale and _RESOLUTION * size < scale):
        return 0
    units = (-scale if low == -math.inf else 0.0, scale if high == math.inf else 0.0)
    if units[0] or units[1]:
        count = _probe(tape, edges, count, (first, last), units, order + 1.0, np.bool_(False), depth)
    for i in range(noted):
        point, is_new = notes[i, 1], notes[i, 0] == SINGULAR
        for earlier in range(i if is_new else 0):
            is_new &= notes[earlier, 0] != SINGULAR or notes[earlier, 1] != point
        if is_new and low <= point <= high and math.isfinite(point):
            at = 0
            while at < count - 1 and edges[at] < point:
                at += 1
            units = ((edges[max(at - 1, 0)] - point) / 2, (edges[min(at + 1, count - 1)] - point) / 2)
            count = _probe(tape, edges, count, (point, point), units, 1.0 - is_peak, np.bool_(True), depth)
    return count if count < len(edges) else 0


@helper
def tail_of(rule: Array, values: int) -> float:
    """The size of the last Chebyshev coefficients of the values at an address."""
    total = 0.0
    for row in range(TAIL, TAIL + 3):
        total += abs(dot(row_of(rule, row), values))
    return total


@helper
def _excess(logs: Any, roughness: float) -> float:
    """How far above 0 a log density might rise between the nodes."""
    excess = 0.0
    for end, step in ((0, 1), (WIDTH - 1, -1)):  # an end off the line from within may hide a rise beside it
        inner = logs[end + step]
        continued = inner + (inner - logs[end + 2 * step]) / 2.98
        bound = continued if logs[end] <= continued else 2 * logs[end] - max(continued, inner - 1e3)
        excess = bound if bound > excess else excess
    for i in range(1, WIDTH - 1):
        if logs[i - 1] < logs[i] >= logs[i + 1]:
            # A concave function rises by less than it falls in two nodes. One that is not resolved could do far more.
            least = min(logs[max(i - 2, 0)], logs[i - 1], logs[i + 1], logs[min(i + 2, WIDTH - 1)])
            excess = max(excess, 2 * logs[i] - least + (1e3 * roughness if 1 < roughness < math.inf else 0.0))
    return excess


@helper
def _unseen_rise(notes: Array, noted: int, low: float, high: float) -> float:
    """What the peaks of crowds could add to the log density between the nodes."""
    rise = 0.0
    for i in range(noted - 1):
        if notes[i, 0] == CROWD and notes[i, 1] < high and notes[i + 1, 1] > low:
            rise += notes[i, 3] * math.log(max(_WIDEST_GAP * (high - low) / notes[i, 2], 1.0))
    return rise


@helper
def measure(tape: Any, rule: Array, location: int, low: float, high: float, notes: Array, noted: int) -> None:
    """Fill in the panel at an address. Its mass is NaN if the density is undefined or infinite at a node."""
    heights, panel, nodes, width = tape[2], doubles(location), doubles(address(rule)), high - low
    fill(tape[2] + 8 * ANCHOR, low)
    fill(tape[2] + 8 * INSIDE, low + width / 2)
    rescale(tape[2] + 8 * OFFSET, address(rule), width, 0.0)
    run(tape, np.intp(0))
    top = max(greatest(tape[2] + 8 * LOG), -1e308)
    rescale(location, tape[2] + 8 * LOG, 1.0, -top)
    exponentiate(heights, location)
    for power in range(3):
        panel[MASS + power] = dot(row_of(rule, MOMENTS + power), heights)
    panel[LOW], panel[HIGH], panel[TOP], panel[ERROR] = low, high, top, tail_of(rule, heights)
    panel[ROUGHNESS], excess, first, last = tail_of(rule, location), 0.0, 0, WIDTH - 1
    if panel[ERROR] > 1e-6 * panel[MASS]:
        excess = _excess(panel, panel[ROUGHNESS])
        if panel[ROUGHNESS] > 1e-4:  # any such peak would make it rougher
            excess += _unseen_rise(notes, noted, low, high)
        while first < last and panel[first + 1] < -30:
            first += 1
        while first < last and panel[last - 1] < -30:
            last -= 1
    panel[EXCESS], panel[START], panel[STOP] = (
        excess,
        nodes[first] * (first > 0),
        nodes[last] if last < WIDTH - 1 else 1,
    )


@helper
def divide(tape: Any, rule: Array, panels: Array, count: int, which: int, notes: Array, noted: int) -> int:
    """Cut away what holds nothing, or else close in on a singular end, or else halve. Returns the new count."""
    low, high, start, stop = panels[which, LOW], panels[which, HIGH], panels[which, START], panels[which, STOP]
    # A density that stops short within a panel may only have overflowed.
    finest = 2.0**-12 if min(panels[which, 0], panels[which, WIDTH - 1]) == -math.inf else _RESOLUTION
    if count + 2 > len(panels) or high - low < finest * max(abs(low), abs(high), 1e-250):
        return 0
    if stop - start > 0.6:
        start, stop = 0.5, 0.5
        for i in range(noted):
            if notes[i, 0] == SINGULAR:
                start, stop = 0.125 if notes[i, 1] == low else start, 0.875 if notes[i, 1] == high else stop
    elif stop < 0.25 or start > 0.75:  # at an end, halving too keeps the next cut from being just beside this one
        start, stop = (stop, 0.5) if start == 0 else (0.5, start) if stop == 1 else (start, stop)
    left, place = low, which
    for share in (start, stop, 1.0):
        right = high if share == 1 else low + share * (high - low)
        if right > left:
            measure(tape, rule, row_of(panels, place), left, right, notes, noted)
            left, place, count = right, count, count + 1
    return count - 1 if place > which and panels[which, HIGH] < high else 0
