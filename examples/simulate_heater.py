"""Print heater.csv: a simulated heater, sampled every 2 s, with a delay of 3 samples and a wandering disturbance."""

import numpy as np
from scipy.signal import lfilter

rng = np.random.default_rng(1)
power = 40 + 20 * rng.integers(0, 2, 160).repeat(5)
celsius = 21 + lfilter([0, 0, 0, 0.05], [1, -0.9], power) + lfilter([0.1], [1, -0.6], rng.normal(size=800))
print("power,celsius")
for row in zip(power[200:], celsius[200:], strict=True):
    print("{},{:.2f}".format(*row))
