"""Cancel the echo of a loudspeaker in a microphone, block by block as a call would."""

import numpy as np
from scipy.signal import fftconvolve, lfilter

import estimo as es

RATE, TAPS = 16_000, 2048
rng = np.random.default_rng(0)
far_end = lfilter([1], [1, -1.3, 0.6], rng.normal(size=8 * RATE))  # coloured like speech
room = rng.normal(size=TAPS) * np.exp(-np.arange(TAPS) / 300) / 20
microphone = fftconvolve(far_end, room)[: len(far_end)] + 0.01 * rng.normal(size=len(far_end))

canceller = es.filters.FrequencyNLMS(TAPS)
for second, (played, heard) in enumerate(zip(far_end.reshape(-1, RATE), microphone.reshape(-1, RATE), strict=True), 1):
    sent = canceller.run(played, heard).error
    print(f"Second {second}: the echo is down by {10 * np.log10(np.mean(heard**2) / np.mean(sent**2)):.1f} dB")
