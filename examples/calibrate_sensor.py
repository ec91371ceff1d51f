"""Calibrate a temperature sensor from a spreadsheet, and keep the calibration for `estimo apply`."""

from pathlib import Path

import estimo as es

sheet = es.read(Path(__file__).with_name("calibration.xlsx"))  # it has a title, and a row of units
volts, celsius = sheet["Reading"], sheet["Reference"]

chosen = es.learn.select(es.learn.least_squares, volts, celsius, degree=range(1, 6), folds="loo", rule="paired")
calibration = chosen.model
print(calibration.diagnose(volts, celsius))

low, high = calibration.predict_interval([2.0])[0]
print(f"A reading of 2 V means {low:.2f} to {high:.2f} °C, with 95% confidence.")
es.save(calibration, "calibration.json")
