"""Affine maps of many short rows, for which a matrix product spends its time on packing."""

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.machine import address, doubles
from estimo.kernels.vectors import BYTES, every, get, put


@kernel
def weigh(rows: Array, centre: Array, table: Array, out: Array) -> None:
    """out[i] = (rows[i] - centre) @ table[:-1] + table[-1]. Whole vectors are written, which spill over later rows."""
    size, pitch, middle = rows.shape[1], table.strides[0], doubles(address(centre))
    for i in range(len(rows)):
        row = doubles(address(rows) + 8 * size * i)
        for part in range(0, pitch, BYTES):
            total, weights = every(0.0), address(table) + part
            for j in range(size):
                total += every(row[j] - middle[j]) * get(weights + j * pitch)
            put(address(out) + i * out.strides[0] + part, total + get(weights + size * pitch))
