"""One pass over labelled rows, for the Gram matrix of each class."""

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.gram import accumulate
from estimo.kernels.machine import LANES, address, copy_vector, doubles, prefetch


@kernel
def add_by_class(
    x: Array, codes: Array, sums: Array, frames: Array, trays: Array, filled: Array, columns: Array
) -> bool:
    """Deal rows into a tray for each class, and add a tray to its Gram matrix when it is full. With no rows, add what
    the trays hold. `columns` locates their columns, as `accumulate` needs. False if a value is unusable.
    """
    height, size = trays.shape[1], x.shape[1]
    for step in range(len(x) if len(x) else len(trays)):
        code = np.uintp(codes[step] if len(x) else step)
        if len(x):
            source = address(x) + 8 * size * step
            target = address(trays) + 8 * size * (np.intp(code) * height + filled[code])
            if size < LANES:
                for j in range(size):
                    doubles(target)[j] = doubles(source)[j]
            else:
                for j in range(0, size, LANES):
                    first = 8 * (j if j + LANES < size else size - LANES)
                    prefetch(source + first + 4096)
                    copy_vector(source + first, target + first)
            filled[code] += 1
        if filled[code] == height or not len(x):
            if accumulate(sums[code], frames[code], columns[code], filled[code]) < filled[code]:
                return False
            filled[code] = 0
    return True
