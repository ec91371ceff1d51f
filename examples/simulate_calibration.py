"""Write calibration.csv and .xlsx: a sensor with volts = 0.25 + 0.04 celsius - 0.00005 celsius^2 and 5 mV of noise."""

from pathlib import Path

import numpy as np
from openpyxl import Workbook

celsius = np.arange(0, 121, 3)
volts = 0.25 + 0.04 * celsius - 5e-5 * celsius**2 + np.random.default_rng(0).normal(0, 0.005, len(celsius))
rows = list(zip(celsius.tolist(), volts.round(4).tolist(), strict=True))
text = "celsius,volts\n" + "".join("{},{:.4f}\n".format(*row) for row in rows)
Path(__file__).with_name("calibration.csv").write_text(text)

book = Workbook()
for row in [["A simulated sensor in a bath"], [], ["Reference", "Reading"], ["°C", "V"], *rows]:
    book.active.append(row)
book.save(Path(__file__).with_name("calibration.xlsx"))
