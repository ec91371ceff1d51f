"""Compare two estimators of a tone's frequency with the Cramér-Rao bound, as the noise grows."""

import numpy as np

import estimo as es

tone = es.Model("0 < f < 0.5; x[k] ~ ComplexNormal(a*exp(1j*(2*pi*f*k + p)), var=v) for k < 32", target="f")


def phase_step(x):
    """The mean turn from one sample to the next."""
    return np.angle(np.sum(x[..., 1:] * x[..., :-1].conj(), axis=-1)) / (2 * np.pi)


estimators = {"maximum likelihood": es.estimate.ml(tone), "phase step": phase_step}
found = es.sweep(estimators, tone, "v", [0.01, 0.1, 1, 3], at={"a": 1, "f": 0.12, "p": 0.5}, trials=1000)
print(found)
