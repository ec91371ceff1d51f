"""Print calibration.csv: a simulated sensor with volts = 0.25 + 0.04 celsius - 0.00005 celsius^2, and noise of 5 mV."""

import numpy as np

celsius = np.arange(0, 121, 3)
volts = 0.25 + 0.04 * celsius - 5e-5 * celsius**2 + np.random.default_rng(0).normal(0, 0.005, len(celsius))
print("celsius,volts")
for row in zip(celsius, volts, strict=True):
    print("{},{:.4f}".format(*row))
