"""Hum removed from an ECG, and an echo from speech: `python -m benchmarks.signals`.

The recordings are read from `signals/` in the folder ESTIMO_REFERENCE_DATA.
"""

import os
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

import estimo as es

FOLDER = Path(os.environ.get("ESTIMO_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data")) / "signals"
REPEATS = 8


def hum(adaptive, folder=FOLDER):
    """After the first 2 s: the fall in dB from 49 to 51 Hz, and how far under the rest of the ECG its change lies."""
    ecg = np.loadtxt(folder / "ecg50hz.dat")
    ecg -= ecg.mean()
    phase = 2 * np.pi * 50 * np.arange(len(ecg)) / 1000
    cleaned = adaptive.run(np.c_[np.cos(phase), np.sin(phase)], ecg).error
    frequencies, (before, after, change) = signal.periodogram(
        [ecg[2000:], cleaned[2000:], (ecg - cleaned)[2000:]], 1000, "hann"
    )
    line = np.abs(frequencies - 50) <= 1
    return 10 * np.log10([before[line].sum() / after[line].sum(), before[~line].sum() / change[~line].sum()])


def echo(adaptive, folder=FOLDER):
    """The echo's fall in dB during each repeat of the speech at 16 kHz, with the whole room and noise 40 dB down."""
    speech, room = (
        signal.resample_poly(soundfile.read(folder / name)[0], 160, 441)
        for name in ("speech_librivox.wav", "rir_clap.wav")
    )
    x = np.tile(speech, REPEATS)
    heard = signal.oaconvolve(x, room)[: len(x)]
    output = adaptive.run(x, heard + 0.01 * heard.std() * np.random.default_rng(0).normal(size=len(x))).output
    before, after = (np.sum(part.reshape(REPEATS, -1) ** 2, axis=1) for part in (heard, heard - output))
    return 10 * np.log10(before / after)


if __name__ == "__main__":
    filters = es.filters
    print("| Filter | Hum removed | Change to the rest |\n|---|---|---|")
    for adaptive in (filters.LMS(2, 0.01), filters.NLMS(2, 0.01), filters.RLS(2, 0.995)):
        print("| `{}` | {:.1f} dB | -{:.1f} dB |".format(repr(adaptive).split(" after")[0], *hum(adaptive)))
    print("\n| Filter | First repeat | Second | Fourth | Eighth |\n|---|---|---|---|---|")
    for adaptive in (filters.NLMS(8192), filters.FrequencyNLMS(4096), filters.FrequencyNLMS(8192)):
        name = repr(adaptive).split(" after")[0]
        print(f"| `{name}` |", *(f"{fall:.1f} dB |" for fall in echo(adaptive)[[0, 1, 3, 7]]))
