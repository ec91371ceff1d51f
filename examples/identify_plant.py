"""Identify a heater from a logged test, and tune a PI controller for it in python-control."""

from pathlib import Path

import control  # pip install control

import estimo as es

log = es.read(Path(__file__).with_name("heater.csv"))
first, second = log[:400], log[400:]

model = es.sysid.identify(y=first["celsius"], u=first["power"], dt=2.0)
print(model)
print(f"Fit to the rest of the log: {model.fit_percent(y=second['celsius'], u=second['power']):.0f}%")

plant = model.to_control()
z = control.tf([1, 0], [1], plant.dt)
controller = 0.2 * (1 + 0.1 / (z - 1)) / plant.dcgain()
gain_margin, phase_margin, *_ = control.margin(controller * plant)
print(f"Gain margin {gain_margin:.1f}, phase margin {phase_margin:.0f} degrees")
