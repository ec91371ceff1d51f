"""Draw picture.png, of the README's two examples: python docs/draw_picture.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import estimo as es

HERE = Path(__file__).parent
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.7), layout="constrained")

model, x = es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)"), np.linspace(-5, 5, 201)
left.fill_between(x, *model.posterior(x).interval().T, alpha=0.2, linewidth=0, label="95% interval")
left.plot(x, es.estimate.mmse(model)(x), label="mmse")
left.plot(x, es.estimate.map(model)(x), "--", label="map")
left.set(title="From a model: the best estimator", xlabel="observation x", ylabel="estimate of s")
left.legend(frameon=False)

table, x = es.read(HERE.parent / "examples" / "calibration.csv"), np.linspace(0, 120, 121)
fit = es.learn.least_squares(table["celsius"], table["volts"], basis=es.learn.Polynomial(2))
right.fill_between(
    x, *1000 * (fit.predict_interval(x).T - fit.predict(x)), alpha=0.2, linewidth=0, label="95% interval"
)
right.plot(table["celsius"], 1000 * (table["volts"].to_numpy() - fit.predict(table["celsius"])), ".", label="readings")
right.set(title="From data: how far to trust the curve", xlabel="celsius", ylabel="off the curve, mV", ylim=(-14, 20))
right.legend(frameon=False, ncols=2, loc="upper center")

figure.savefig(HERE / "picture.png", dpi=110)
