"""After: the sum stays in SBUF, so three tensors cross the bus in place of five."""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 1024


@nki.jit
def add_relu(x: nki.tensor, y: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            total = nl.load(x[row, column], mask=inside) + nl.load(y[row, column], mask=inside)
            nl.store(out[row, column], nl.relu(total), mask=inside)
    return out
