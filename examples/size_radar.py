"""Size a radar detector: the SNR that each pulse needs, and what a fluctuating target costs."""

import estimo as es

PFA, PD, PULSES = 1e-6, 0.9, 10

snr_db = es.detect.required_snr(pd=PD, pfa=PFA, n=PULSES, detector="square_law", signal="complex")
print(f"A steady target needs {snr_db:.2f} dB in each of {PULSES} pulses.")

# Swerling 2: the echo is drawn anew for each pulse.
hypotheses = ["x[k] ~ ComplexNormal(0, var=1)", "x[k] ~ ComplexNormal(0, var=1 + snr)"]
for margin_db in (0, 1, 2):
    fading = es.Hypotheses(hypotheses, constants={"snr": 10 ** ((snr_db + margin_db) / 10)}, n=PULSES)
    detector = es.detect.neyman_pearson(fading, pfa=PFA)
    print(f"A fluctuating one, {margin_db} dB stronger, is found with probability {detector.pd:.3f}.")
print(detector)
