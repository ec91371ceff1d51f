"""The pages of the commands and of `es.report.write`."""

import json
import re
import subprocess
import sys
from html import unescape
from xml.etree.ElementTree import fromstring

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy as sp
from matplotlib.figure import Figure
from scipy.signal import lfilter

import estimo as es
from estimo import report
from estimo.estimate.likelihood import MaximumLikelihood
from estimo.report.charts import Chart
from estimo.report.typesetting import typeset
from tests.browser import laid_out

HOSTILE = ["<script>$x_$ 温度 é", "_y & <img src=x> $\\alpha$ {{7*7}}"]
SECTIONS = ["The answer", "How far to trust it", "Plots", "What was run"]
COMMANDS = {
    "solve": (["solve", "s ~ Gamma(2, rate=1); x ~ Poisson(s)", "--at", 3], "Posterior at x = 3"),
    "ml": (["solve", "x[k] ~ Normal(m, var=v)", "--target", "m,v", "--at", "1,2,4"], "Profile likelihood of v"),
    "detect": (["detect", "x ~ Normal(0, 1)", "x ~ Normal(3, 1)", "--pfa", 1e-3, "--formulas"], "this rule"),
    "plane": (["detect", *(f"x ~ ComplexNormal({k}j, var=1)" for k in range(14))], "Draws and regions"),
    "fit": (["fit", "data", "--target", HOSTILE[1], "--input", HOSTILE[0], "--folds", 4], "Normal quantiles"),
    "classes": (["fit", "data", "--target", "kind", "--classify"], "Confusion"),
    "identify": (
        [
            "identify",
            "data",
            "--output",
            HOSTILE[1],
            "--input",
            HOSTILE[0],
            "--na",
            1,
            "--nb",
            1,
            "--nk",
            0,
            "--structure",
            "arx",
        ],
        "Bode diagram",
    ),
    "filter": (
        [
            "filter",
            "data",
            "--desired",
            HOSTILE[1],
            "--input",
            HOSTILE[0],
            "--taps",
            4,
            "--method",
            "nlms",
            "--out",
            "out.csv",
            "--save",
            "saved",
        ],
        "Learning curve",
    ),
    "apply": (["apply", "saved", "data", "--out", "out.csv"], "Outputs"),
}


def written(tmp_path, result, **options):
    report.write(result, tmp_path / "page.html", **options)
    return (tmp_path / "page.html").read_text("utf-8")


def titles(page):
    return [unescape(title) for title in re.findall('<svg [^>]*aria-label="([^"]*)"', page)]


def test_the_page_of_every_command_in_a_browser(run, tmp_path):
    rng = np.random.default_rng(0)
    u = rng.normal(size=120)
    y = lfilter([1], [1, -0.5], u + rng.normal(0, 0.1, 120))
    data = pl.DataFrame(dict(zip(HOSTILE, (u, y), strict=True)) | {"kind": np.where(y > 0, "<b>", "$a$")}).write_csv()
    pages = {}
    for name, (arguments, _) in COMMANDS.items():
        status, out, err = run(*arguments, "--json", "--report", "page.html", data=data)
        assert status == 0, err
        assert json.loads(out)
        pages[name] = (tmp_path / "page.html").read_text("utf-8")
        assert not re.search(r"""https?:|@import|url\((?!#)|href="(?!#|data:)""", pages[name])
    found = laid_out(pages, tmp_path)
    assert len(found) == 2 * len(COMMANDS)
    for page in found:
        name = page["name"]
        assert (page["overflow"], page["fetched"], page["cut"], page["sections"]) == (0, [], [], SECTIONS), name
        assert not {"script", "img", "b", "merror", "iframe"} & set(page["tags"]), name
        assert COMMANDS[name][1] in page["text"]
        assert "Not drawn" not in page["text"]
        assert np.all(np.min(page["figures"], axis=0) > [300, 100]), name
        assert name in ("plane", "classes", "apply") or np.all(np.min(page["formulas"], axis=0) > [4, 6]), name
        assert all(page["stacked"])
        assert name not in ("fit", "classes", "identify") or all(text in page["text"] for text in HOSTILE)


def test_a_fit_shows_its_figures_and_its_faults(tmp_path):
    x = np.linspace(1, 2, 300)
    y = 3 - 2 * x**2 + np.random.default_rng(0).normal(0, 1e-3, 300)
    X = pd.DataFrame({"t": x})
    good, bad = (
        written(tmp_path, es.learn.least_squares(X, y, basis=es.learn.Polynomial(n)), data=(X, y)) for n in (2, 1)
    )
    assert 'class="verdict good"' in good
    assert 'class="verdict good"' not in bad
    assert "a term is missing" in bad
    c, b, a = np.polyfit(x, y, 2)
    shown = re.sub("<.*?>", "", re.findall('class="formula">(.*?)</div>', good, re.S)[0]).strip()
    assert shown.replace("\N{MINUS SIGN}", "-") == f"y={a:.6g}{b:+.6g}t{c:+.6g}t2"


def test_a_term_that_is_a_sum_is_bracketed(tmp_path):
    fit = es.learn.least_squares([1, 2, 4], [4, 6, 10], basis="x + 1", intercept=False)
    assert re.search(r"y=2\(x ?\+ ?1\)", re.sub("<.*?>", "", written(tmp_path, fit)))


def test_a_long_fit_gives_a_small_page_with_its_spike(tmp_path):
    x = np.arange(300_000.0)
    y = np.random.default_rng(0).normal(size=len(x))
    y[123_457] = 850
    page = written(tmp_path, es.learn.least_squares(x, y), data=(x, y))
    assert len(page) < 300_000
    assert [">800<" in svg for svg in page.split("<svg")[1:]] == [True, True, True, False, True]


@pytest.mark.parametrize(
    ("make", "title"),
    [
        (
            lambda: es.estimate.mmse(es.Model("a ~ Normal(0, 1); b ~ Normal(a, 1); x ~ Normal(b, 1)", ["a", "b"])),
            "The estimator",
        ),
        (lambda: es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)").posterior([1, 2]), "Posterior of s, by gaussian"),
        (lambda: es.filters.NLMS(3), "Frequency response"),
        (lambda: es.learn.least_squares([0, 1j, 2, 3], [1, 2, 3j, 5]), "Coefficients"),
    ],
)
def test_any_result_has_a_page(tmp_path, make, title):
    page = written(tmp_path, make(), notes=["a <note>"])
    assert title in titles(page)
    assert "a &lt;note&gt;" in page
    assert "Command" not in page


def test_formulas_keep_names_letter_for_letter():
    local, alpha, x = sp.symbols("local alpha x_1")
    tree = fromstring(typeset(sp.Piecewise((local / alpha, x < 0), (sp.Symbol("<b>&"), True))))
    assert [node.text for node in tree.iter("mtext")] == ["local", "for", "<b>&", "otherwise"]
    assert ["".join(part.itertext()) for part in next(tree.iter("mfrac"))] == ["local", "\N{GREEK SMALL LETTER ALPHA}"]


def test_a_refused_plot_is_named_and_a_failure_leaves_the_old_page(tmp_path):
    def refuse(_):
        raise es.DataError("It has symbols.")

    path = tmp_path / "page.html"
    report.Page("test", "title", [], charts=[Chart("Curve", refuse)]).write(path)
    assert "Not drawn: Curve. It has symbols." in (old := path.read_text("utf-8"))
    with pytest.raises(ZeroDivisionError):
        report.Page("test", "title", [], charts=[Chart("Curve", lambda _: 1 / 0)]).write(path)
    assert (path.read_text("utf-8"), [*tmp_path.iterdir()]) == (old, [path])


@pytest.mark.parametrize(
    ("result", "options", "message"),
    [(3.0, {}, "not of float"), ([], {}, "of a result"), (es.filters.NLMS(3), {"data": ([1], [1])}, "data= goes with")],
)
def test_what_has_no_page_is_refused(tmp_path, result, options, message):
    with pytest.raises(es.DataError, match=message):
        written(tmp_path, result, **options)


def test_a_page_leaves_matplotlib_as_it_was(tmp_path):
    code = """
import sys, matplotlib
from estimo.report.charts import Chart, drawn
matplotlib.rcParams["text.usetex"] = True
before = dict(dict.items(matplotlib.rcParams))
assert drawn([Chart("Line", lambda ax: ax.semilogy([1, 100]))])[0].svg
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_report_cannot_replace_the_model(run):
    status, _, err = run("solve", "data", "--report", "data", data="s ~ Normal(0, 1); x ~ Normal(s, 1)")
    assert (status, "names the input" in err) == (2, True)


def test_solve_searches_once_for_the_maximum(run, monkeypatch):
    searches, search = [], MaximumLikelihood._maximise
    monkeypatch.setattr(MaximumLikelihood, "_maximise", lambda *given: searches.append(1) or search(*given))
    _, out, _ = run("solve", "x[k] ~ Normal(s, 1)", "--at", "1,2,6", "--brief", "--json")
    assert (json.loads(out)["estimate"], len(searches)) == ([pytest.approx(3)], 1)


def read_aloud(markup):
    return unescape(re.sub("<.*?>", "", str(markup))).replace("\N{MINUS SIGN}", "-").strip()


def test_factors_do_not_run_together():
    gain, snr, x = sp.symbols("gain snr x")
    assert read_aloud(typeset(gain * snr * x)) == "gain·snr·x"
    assert read_aloud(typeset(2.5 * 3.1**x)) == "2.5·3.1x"
    assert read_aloud(typeset(sp.Float(2e20) ** x)).startswith("(2")
    assert read_aloud(typeset(sp.arg(x))) == "arg(x)"


def test_the_formula_of_a_fit_predicts_although_its_terms_cancel(tmp_path):
    x = np.linspace(2000, 2020, 50)
    fit = es.learn.least_squares(x, np.sin(x / 4), basis=es.learn.Polynomial(3))
    shown = read_aloud(re.findall('class="formula">(.*?)</div>', written(tmp_path, fit), re.S)[0])
    coefficients = [float(digits) for digits in re.findall(r"[-+]?\d+\.\d+", shown)]
    assert np.polyval(coefficients[::-1], x) == pytest.approx(fit.predict(x), abs=1e-3)


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "data", "--target", "y"],
        ["detect", "x ~ Normal(0, 1)", "x ~ Normal(3, 1)"],
        ["solve", "x ~ Normal(s, 1)", "--at", 1, "--brief"],
    ],
)
def test_a_page_that_fails_loses_no_result(run, monkeypatch, arguments):
    def fail(*_):
        raise es.DataError("No space left.")

    monkeypatch.setattr(report.Page, "write", fail)
    expected = run(*arguments, "--json", data="x,y\n1,2\n2,5\n3,7\n4,8\n")[1]
    assert run(*arguments, "--json", "--report", "page.html") == (2, expected, "estimo: No space left.\n")


def test_estimators_of_vectors_and_of_complex_numbers_are_drawn():
    pair = es.Model("a ~ Normal(0, 1); b ~ Normal(a, 1); x ~ Normal(a + b, 1)", ["a", "b"])
    lines = es.estimate.mmse(pair).plot(Figure().subplots()).lines
    for line, slope in zip(lines, [1 / 3, 1 / 2], strict=True):
        assert line.get_ydata() == pytest.approx(slope * line.get_xdata())
    sharp = es.Model("s ~ ComplexNormal(0, var=1); x ~ ComplexNormal(2j * s, var=1e-8)")
    real, imaginary = es.estimate.mmse(sharp).plot(Figure().subplots()).lines
    for line in (real, imaginary):
        assert line.get_ydata() == pytest.approx(line.get_xdata(), abs=1e-3)


def test_batches_are_drawn():
    fit = es.estimate.ml(es.Model("x[k] ~ Normal(s, 1)")).fit([[1, 3], [4, 6]])
    assert fit.plot(Figure().subplots()).lines[0].get_ydata() == pytest.approx([2, 5])
    x, y = np.random.default_rng(0).normal(size=(2, 20_000, 8))
    assert len(es.learn.least_squares(x[..., None], y).plot(Figure().subplots()).lines[0].get_xdata()) < 15_000


def test_names_of_draws_stay_text():
    ax = es.estimate.mmse({"_a": np.arange(99.0), "$^$": np.arange(99.0)}).plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", "$^$"]


def test_a_randomised_rule_lies_on_the_drawn_curve():
    counts = es.Hypotheses(["x ~ Poisson(2)", "x ~ Poisson(8)"])
    pfa, pd = es.detect.roc(counts).plot(Figure().subplots()).lines[0].get_data()
    seen = np.interp(np.log(0.01), np.log(pfa[pfa > 0]), pd[pfa > 0])
    assert seen == pytest.approx(es.detect.neyman_pearson(counts, 0.01).pd, abs=2e-3)


def test_a_far_zero_does_not_hide_the_unit_circle():
    u, noise = np.random.default_rng(0).normal(size=(2, 200))
    model = es.sysid.fir(y=lfilter([0.01, 1], 1, u) + 1e-4 * noise, u=u, nb=2, nk=0)
    ax = model.plot_poles(Figure().subplots())
    assert np.abs(ax.get_xlim()).max() < 2
    assert "1 far outside" in ax.get_legend().get_texts()[1].get_text()


@pytest.mark.parametrize(("labels", "message"), [([*"aabz"], "label z"), ([*"ab"], "as many rows"), (3, "the pair")])
def test_other_data_than_were_fitted_are_refused(tmp_path, labels, message):
    classifier = es.learn.gaussian_classifier([0, 1, 2, 4], [*"aabb"])
    with pytest.raises(es.DataError, match=message):
        written(tmp_path, classifier, data=([0, 1, 2, 4], labels))
