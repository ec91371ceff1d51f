"""The kernel for bare numbers, against Python's own correctly rounded float()."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import estimo as es
from estimo.io import plain
from estimo.kernels import decimals


def parsed(text, places=(0,)):
    codes = np.frombuffer(text.encode(), np.uint8)
    out = np.empty((max(places) + 1, decimals.count_lines(codes)))
    is_taken = decimals.parse(codes, ord(","), ord("."), np.array(places), decimals.powers_of_ten(), out)
    return out.tolist() if is_taken else None


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:+.5E}", "{:.7g}"])
def test_every_digit_is_rounded_as_float_does(form):
    rng = np.random.default_rng(0)
    exponents = np.r_[rng.integers(-170, -5, 5000), rng.integers(-5, 9, 20_000), rng.integers(40, 170, 5000)]
    cells = [form.format(value) for value in (rng.normal(size=len(exponents)) * 10.0**exponents).tolist()]
    assert parsed("\n".join(cells)) == [list(map(float, cells))]


@settings(max_examples=300)
@given(st.from_regex(r"[-+]?[0-9]{0,22}\.?[0-9]{0,22}([eE][-+]?[0-9]{0,4})?", fullmatch=True) | st.text("019.e-+ x"))
def test_a_cell_is_right_or_declined(cell):
    if (found := parsed(cell + "\n")) is not None:
        assert repr(found[0][0]) == repr(float(cell))


@pytest.mark.parametrize(
    "line", ["a,1", "a,1,,", "a,1,2", "a,,", '"a,b",1,', "# a,1,", "a,1x,", "a,9007199254740993,", "a,1e400,", ""]
)
def test_what_needs_thought_is_declined(line):
    places = (decimals.SKIPPED, 0, decimals.EMPTY)
    assert parsed("é,1,\r\nb,-2.5,", places) == [[1, -2.5]]
    assert parsed(f"a,1,\n{line}\nb,2,\n", places) is None


@pytest.mark.parametrize(("separator", "point"), [(",", "."), (";", ","), (" ", ".")])
def test_a_long_file_takes_the_kernel_and_keeps_its_lines(tmp_path, monkeypatch, separator, point):
    values, path, taken = np.random.default_rng(1).normal(size=(9000, 3)), tmp_path / "long.csv", []
    lines = [separator.join(map(str, row)).replace(".", point) for row in [list("abc"), *values.tolist()]]
    path.write_text("\r\n".join(lines))
    monkeypatch.setattr(plain, "_LEAST_BYTES", 1)
    monkeypatch.setattr(
        decimals, "parse", lambda *given, parse=decimals.parse: taken.append(parse(*given)) or taken[-1]
    )
    assert (es.read(path, columns=["c", "a"]).to_numpy() == values[:, [2, 0]]).all()
    assert taken[-1]
    path.write_text("\n".join([*lines[:8000], separator.join("1x3"), *lines[8000:]]))
    with pytest.raises(es.DataError, match="line 8001"):
        es.read(path)
