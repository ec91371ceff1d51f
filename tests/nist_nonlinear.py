"""NIST's nonlinear regression sets, as models."""

import re
from typing import NamedTuple

import numpy as np

_EXPONENTIALS = "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)"
_BUMPS = "b1*exp(-b2*x) + b3*exp(-(x - b4)^2/b5^2) + b6*exp(-(x - b7)^2/b8^2)"
_CUBICS = "(b1 + b2*x + b3*x^2 + b4*x^3)/(1 + b5*x + b6*x^2 + b7*x^3)"
CURVES = {
    "Bennett5": "b1*(b2 + x)^(-1/b3)",
    **dict.fromkeys(["BoxBOD", "Misra1a"], "b1*(1 - exp(-b2*x))"),
    **dict.fromkeys(["Chwirut1", "Chwirut2"], "exp(-b1*x)/(b2 + b3*x)"),
    "DanWood": "b1*x^b2",
    "ENSO": "b1 + b2*cos(2*pi*x/12) + b3*sin(2*pi*x/12) + b5*cos(2*pi*x/b4) + b6*sin(2*pi*x/b4)"
    " + b8*cos(2*pi*x/b7) + b9*sin(2*pi*x/b7)",
    "Eckerle4": "(b1/b2)*exp(-0.5*((x - b3)/b2)^2)",
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], _BUMPS),
    **dict.fromkeys(["Hahn1", "Thurber"], _CUBICS),
    "Kirby2": "(b1 + b2*x + b3*x^2)/(1 + b4*x + b5*x^2)",
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], _EXPONENTIALS),
    "MGH09": "b1*(x^2 + x*b2)/(x^2 + x*b3 + b4)",
    "MGH10": "b1*exp(b2/(x + b3))",
    "MGH17": "b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
    "Misra1b": "b1*(1 - (1 + b2*x/2)^(-2))",
    "Misra1c": "b1*(1 - (1 + 2*b2*x)^(-0.5))",
    "Misra1d": "b1*b2*x*(1 + b2*x)^(-1)",
    "Nelson": "b1 - b2*x*exp(-b3*z)",
    "Rat42": "b1/(1 + exp(b2 - b3*x))",
    "Rat43": "b1/(1 + exp(b2 - b3*x))^(1/b4)",
    "Roszman1": "b1 - b2*x - atan(b3/(x - b4))/pi",
}


class Certified(NamedTuple):
    text: str
    target: list
    constants: dict
    y: np.ndarray
    starts: np.ndarray
    params: np.ndarray
    stderr: np.ndarray


def read(folder, name):
    content = (folder / f"{name}.dat").read_text()
    table = np.array([row.split() for row in re.findall(r"^ +b\d+ =(.*)", content, re.M)], float).T
    y, *inputs = np.loadtxt(content.splitlines()[60:]).T
    curve = re.sub(r"\b([xz])\b", r"\1[k]", CURVES[name])
    target = [f"b{place + 1}" for place in range(table.shape[1])]
    constants, y = dict(zip("xz", inputs, strict=False)), np.log(y) if name == "Nelson" else y
    return Certified(f"y[k] ~ Normal({curve}, sigma)", target, constants, y, table[:2], table[2], table[3])
