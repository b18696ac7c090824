"""Before: the stride is in the load, which then moves its elements one by one."""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 512  # of the output, in a tile


@nki.jit
def even_columns(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape[0], math.ceil(x.shape[1] / 2)
    out = nl.ndarray((rows, columns), x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            picked = nl.load(x[row, 2 * column], mask=inside)
            nl.store(out[row, column], picked, mask=inside)
    return out
