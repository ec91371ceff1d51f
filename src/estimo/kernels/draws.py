"""NumPy's SFC64 with its uniform and normal draws, bit for bit, but without a call or a branch on the sign for each."""

from math import exp, log1p

import numpy as np
from numba.np.random._constants import fi_double, ki_double, wi_double, ziggurat_nor_inv_r, ziggurat_nor_r

from estimo.inputs import Array
from estimo.kernels.compiling import inlined, lean_kernel

State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]
_SIGNED_WIDTHS = np.concatenate([wi_double, -wi_double])
U = np.uint64


@inlined
def _bits(state: State) -> tuple[np.uint64, State]:
    a, b, c, count = state
    bits = a + b + count
    return bits, (b ^ (b >> U(11)), c + (c << U(3)), ((c << U(24)) | (c >> U(40))) + bits, count + U(1))


@inlined
def _uniform(state: State) -> tuple[float, State]:
    bits, state = _bits(state)
    return np.int64(bits >> U(11)) * 2.0**-53, state


@lean_kernel
def uniform(words: Array, out: Array, loc: float, scale: float) -> None:
    state = words[0], words[1], words[2], words[3]
    for k in range(len(out)):
        value, state = _uniform(state)
        out[k] = value * scale + loc
    words[0], words[1], words[2], words[3] = state


@lean_kernel
def normal(words: Array, out: Array, loc: float, scale: float) -> None:
    """Marsaglia and Tsang's ziggurat."""
    state, k = (words[0], words[1], words[2], words[3]), 0
    while k < len(out):
        bits, state = _bits(state)
        layer, size = bits & U(255), (bits >> U(9)) & U(2**52 - 1)
        value = np.int64(size) * _SIGNED_WIDTHS[bits & U(511)]
        if size >= ki_double[layer]:
            height, state = _uniform(state)
            if layer:
                if (fi_double[layer - U(1)] - fi_double[layer]) * height + fi_double[layer] >= exp(
                    -0.5 * value * value
                ):
                    continue
            else:
                while True:
                    other, state = _uniform(state)
                    beyond = -ziggurat_nor_inv_r * log1p(-height)
                    if -2 * log1p(-other) > beyond * beyond:
                        break
                    height, state = _uniform(state)
                value = (ziggurat_nor_r + beyond) * (-1.0 if size & U(256) else 1.0)
        out[U(k)] = value * scale + loc
        k += 1
    words[0], words[1], words[2], words[3] = state
