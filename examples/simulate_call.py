"""Write speaker.wav and microphone.wav: a second of noise, and its echo in a small room."""

from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import lfilter

RATE, TAPS = 8000, 300
rng = np.random.default_rng(0)
played = lfilter([0.1], [1, -0.7], rng.normal(size=RATE))
room = rng.normal(size=TAPS) * np.exp(-np.arange(TAPS) / 50) / 8
heard = lfilter(room, [1], played) + 0.001 * rng.normal(size=RATE)

for name, samples in {"speaker.wav": played, "microphone.wav": heard}.items():
    soundfile.write(Path(__file__).with_name(name), samples, RATE)
