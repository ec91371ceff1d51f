import json
import os
import subprocess
import sys

import numpy as np
import pytest

import estimo as es
from benchmarks.plants import FIRST_ORDER
from tests.test_nist import digits

LAPLACE = "s ~ Laplace(0, 1); x ~ Normal(s, 1)"
LINE = "x,y\n0,1\n1,3.5\n2,4.5\n3,7\n"


def result_of(outcome):
    assert outcome[0] == 0, outcome[2]
    return json.loads(outcome[1])


def test_solve_prints_a_table(run):
    status, out, _ = run("solve", LAPLACE, "--at", 1, "--at", 800)
    assert status == 0
    estimates, assessment, rules = ([line.split() for line in part.splitlines()] for part in out.split("\n\n"))
    assert [row[:2] for row in estimates[2:]] == [["x", "estimate"], ["1", "0.50322256"], ["800", "799"]]
    assert "erfc" in "".join(estimates[1])
    assert [row[0] for row in rules[2:]] == ["mmse", "mad", "map", "ml", "lmmse"]
    assert [row[3] for row in rules[-2:]] == ["1", "0.66666667"]
    assert next(row[1] for row in assessment if row[0] == "mse") == rules[2][3]


def test_solve_gives_formulas_and_figures(run):
    found = result_of(run("solve", "p(s, x) = 1/x for 0 < s < x < 1", "--form", "w*x^2", "--json"))
    assert (found["formula"], found["latex"]) == ("5*x**2/8", r"\frac{5 x^{2}}{8}")
    assert (found["params"]["w"], found["bias"]) == pytest.approx((5 / 8, -1 / 24))
    assert {entry["rule"]: entry["mse"] for entry in found["comparison"]}["mmse"] == pytest.approx(1 / 36)
    symbolic = result_of(run("solve", "s ~ Normal(0, var=a); x ~ Normal(s, var=b)", "--json"))
    assert (symbolic["formula"], symbolic["mse"]) == ("a*x/(a + b)", "a*b/(a + b)")
    held = result_of(run("solve", "s ~ Normal(0, 1); x[k] ~ Normal(s, 1)", "--true", "s=2", "--length", 3, "--json"))
    assert (held["bias"], held["assessment"]["formulas"]["crb"]) == (-0.5, "1/3")


def test_solve_names_its_own_option_for_a_missing_length(run):
    shown = run("solve", "x[k] ~ Cauchy(s, 1)", "--true", "s=0")[1]
    assert "The record x has no length. Pass --length, or write" in shown


def test_solve_by_maximum_likelihood(run):
    found = result_of(run("solve", "x[k] ~ Normal(m, var=v)", "--target", "m,v", "--at", "1,2,6", "--json"))
    assert found["estimate"] == [pytest.approx([3, 14 / 3])]
    assert found["stderr"][0][0] == pytest.approx(np.sqrt(14 / 9))
    assert (found["rule"], found["bias"]) == ("ml", [0, "-v/3"])
    _, out, _ = run("solve", "x[k] ~ Laplace(s, 1)", "--at", "1,2,5,7,-3")
    assert "No closed form" in out
    assert "at s = 2 with n = 5" in out


@pytest.mark.parametrize(
    ("arguments", "estimates"),
    [
        ([LAPLACE, "--at", 1, "--at", -800], [0.503222564564713, -799]),
        (["data", "--at", 3, "--rule", "map"], [2]),
        (["m ~ Gamma(a, rate=1); x[k] ~ Poisson(m)", "--target", "m", "--const", "a=2", "--at", "3,0,4"], [2.25]),
        (["s ~ Normal(0, 1); x[k] ~ Normal(s*t[k], 1)", "--const", "t=1,2", "--at", "[2, 5]", "--at", "0,3"], [2, 1]),
        (["s ~ Exponential(rate=1)", "--cost", "pinball(0.9)"], [np.log(10)]),
        (["s ~ Exponential(rate=1)", "--rule", "bayes", "--cost", "s*(s - est)^2"], [2]),
        (["s ~ Cauchy(x, 1)", "--at", 3, "--rule", "mad"], [3]),
        (["s ~ Normal(0, 1); x ~ ComplexNormal(s*1j, var=2)", "--at", "1+4j"], [2]),
    ],
)
def test_solve_as_json(run, arguments, estimates):
    result = result_of(run("solve", *arguments, "--brief", "--json", data="\ufeff# a comment\r\n" + LAPLACE))
    assert result["estimate"] == pytest.approx(estimates, rel=1e-11)
    assert result["method"] == ("gaussian" if arguments[0].startswith("s ~ Normal") else "quadrature")


def test_a_flat_posterior_gets_a_note(run):
    status, out, err = run("solve", "s ~ Uniform(0, 1)", "--rule", "map", "--json")
    assert (status, json.loads(out)["estimate"]) == (0, [0.5])
    assert err.startswith("estimo: note: The posterior mode is not unique")


def test_filip(run, nist_folder):
    result = result_of(run("fit", nist_folder / "Filip.csv", "--target", "y", "--degree", 10, "--json"))
    certified = json.loads((nist_folder / "certified.json").read_text())["Filip"]
    assert digits(result["params"], certified["params"]) > 13.5
    assert digits(result["stderr"], certified["stderr"]) > 10


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (LINE, []),
        ("\ufeff" + LINE.replace("\n", "\r\n\r\n").replace(",", " , "), []),
        (LINE.replace("\n", ",\n"), []),
        (LINE + "4,\nNaN,2\n", ["--missing", "drop"]),
        (",x,note,y\n0,0,a,1\n1,1,b,3.5\n2,2,,4.5\n3,3,d,7\n", ["--input", "x"]),
    ],
)
def test_fit_as_json(run, data, options):
    result = result_of(run("fit", "data", "--target", "y", "--json", *options, data=data))
    assert result["names"] == ["intercept", "x"]
    assert result["params"] == pytest.approx([1.15, 1.9], rel=1e-15)
    assert result["stderr"] == pytest.approx(np.sqrt(0.225 * np.array([0.7, 0.2])), rel=1e-15)
    assert result["dropped"] == 2 * ("drop" in options)


def test_fit_options(run):
    def params(*options, data=LINE):
        return result_of(run("fit", "data", "--target", "y", "--json", *options, data=data))["params"]

    assert params("--no-intercept") == pytest.approx([33.5 / 14])
    assert params("--degree", 0) == params(data="y\n1\n7\n") == [4]
    assert params(data=LINE.replace("x", "^.*$")) == params(data=LINE.replace("x", "*")) == params()
    assert params(data=LINE.replace("x", "x^2")) == params(data=LINE.replace("x", "^x.*$")) == params()
    assert "noise sd 0.47434165 on 2 degrees of freedom" in run("fit", "data", "--target", "y", data=LINE)[1]


def test_read_gives_numbers_and_text(tmp_path):
    (tmp_path / "late.csv").write_text("n,name\n" + "1,a\n" * 5000 + "0.5,7\n,b\n")
    assert es.read(tmp_path / "late.csv").rows()[-3:] == [(1, "a"), (0.5, "7"), (None, "b")]


@pytest.mark.parametrize(
    ("arguments", "data", "words"),
    [
        (["solve", "s ~ Nomal(0, 1)"], None, "Did you mean Normal"),
        (["solve", "absent.model"], None, "No such file"),
        (["solve", "data"], b"s ~ \xff", "not UTF-8"),
        (["solve", "data"], "#" * 50_000, "limit"),
        (["solve", LAPLACE, "--at", "one"], None, "--at takes numbers"),
        (["solve", LAPLACE, "--at", "1,5"], None, "decimal with a point"),
        (["solve", LAPLACE, "--at", "1,,3"], None, "--at takes numbers"),
        (["solve", LAPLACE, "--at", "nan"], None, "missing"),
        (["solve", LAPLACE, "--rule", "map", "--cost", "absolute"], None, "--cost goes with"),
        (["solve", LAPLACE, "--const", "v"], None, "NAME=VALUE"),
        (["solve", "s ~ Cauchy(x, 1)", "--at", 3], None, "does not exist"),
        (["fit", "absent.csv", "--target", "y"], None, "No such file"),
        (["fit", ".", "--target", "y"], None, "Cannot read"),
        (["fit", "data", "--target", "yy"], LINE, "Did you mean y"),
        (["fit", "data", "--target", "y"], "", "empty"),
        (["fit", "data", "--target", "y"], b"x,y\n\xff,1\n", "UTF-8"),
        (["fit", "data", "--target", "y"], LINE + "\n4,\n", "line 7"),
        (["fit", "data", "--target", "y"], LINE + "4,oops\n", "line 6 (data row 4, counting from 0), column y"),
        (["fit", "data", "--target", "y"], LINE + "inf,1\n", "column x, is infinite"),
        (["fit", "data", "--target", "y"], LINE + "4,1,5\n", "more fields"),
        (["fit", "data", "--target", "y"], "y,y\n1,2\n", "several columns named y"),
        (["fit", "data", "--target", "y"], ",x,y\n0,1,2\n", "has no name"),
        (["fit", "data", "--target", "y", "--degree", 3], LINE, "Too few rows"),
    ],
)
def test_bad_input_exits_with_one_message(run, arguments, data, words):
    status, out, err = run(*arguments, data=data)
    assert (status, out) == (2, "")
    assert words in err
    assert err.count("estimo:") == 1


@pytest.mark.parametrize("command", [[], ["solve"], ["fit"]])
def test_help_has_examples(run, command):
    status, out, _ = run(*command, "--help")
    assert status == 0
    assert "Examples:" in out


def plant_file(blank=()):
    y, u, _ = FIRST_ORDER["MA"].record(1000, np.random.default_rng(0))
    lines = ["" if t in blank else f"{t},{float(u[t])!r},{float(y[t])!r}" for t in range(1000)]
    return y, u, "\n".join(["t,valve,level", *lines, "", ""])


def test_identify_prints_the_equation_the_verdict_and_the_fit(run):
    y, u, data = plant_file()
    arguments = "identify", "data", "--input", "valve", "--output", "level", "--validation", "data"
    model, (code, out, _) = es.sysid.identify(y=y, u=u), run(*arguments, data=data)
    assert code == 0
    assert f"level(t) = {-model.A[1]:.6g} level(t-1) + {model.B[1]:.6g} valve(t-1)" in out
    assert "Consistency: no evidence against" in out
    assert f"to the validation data: {model.fit_percent(y=y, u=u):.4g}%" in out
    result = json.loads(run(*arguments, "--json")[1])
    assert (result["structure"], result["C"], result["stderr"]["A"]) == (
        "armax",
        list(model.C),
        list(model.stderr["A"]),
    )
    assert result["fit_percent"] == result["validation_fit_percent"]


def test_identify_keeps_time_across_an_empty_row(run):
    y, u, data = plant_file(blank={500})
    y[500] = u[500] = np.nan
    orders = "--structure", "arx", "--na", 1, "--nb", 1, "--nk", 1
    code, out, err = run("identify", "data", "--input", "valve", "--output", "level", *orders, "--json", data=data)
    assert (code, json.loads(out)["dropped"]) == (0, 2)
    assert "empty lines: 502. Each is taken as a lost sample" in err
    assert json.loads(out)["A"] == pytest.approx(es.sysid.arx(y=y, u=u, na=1, nb=1).A, rel=1e-14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "valv", "--output", "level"], "Did you mean valve"),
        (["--input", "level", "--output", "level"], "named twice"),
        (["--input", "valve", "--output", "level", "--na", "-1"], "na must be"),
    ],
)
def test_identify_refuses_bad_arguments(run, arguments, message):
    code, out, err = run("identify", "data", *arguments, data=plant_file()[2])
    assert (code, out, message in err) == (2, "", True)


def test_identify_reads_a_double_spaced_file_as_a_plain_one(run):
    data, arguments = plant_file()[2], ("identify", "data", "--input", "valve", "--output", "level", "--json")
    spaced, plain = (result_of(run(*arguments, data=text)) for text in (data.replace("\n", "\r\n\r\n"), data))
    assert spaced == plain | {"reading": ["Passed over 1003 blank rows."]}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_a_signal_that_falls_in_a_finaliser_still_ends_the_command():
    script = """
import signal, time, weakref, estimo.cli
estimo.cli.app = lambda **_: (weakref.finalize(set(), signal.raise_signal, signal.SIGTERM), time.sleep(20), print(1))
estimo.cli.main()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr) == (143, b"", b"")
