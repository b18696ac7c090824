"""A maximum over many tiles: each tile's goes into a column of its own, and those are reduced.

A running maximum would need a starting value, and would tie each iteration to the last.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 2048


@nki.jit
def row_max(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray((rows, 1), x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    in_out = nl.mgrid[0:ROWS, 0:1]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        maxima = nl.ndarray((ROWS, math.ceil(columns / COLUMNS)), x.dtype)
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tile = nl.load(x[row, column], mask=inside)
            maxima[in_out.p, j + in_out.x] = nl.max(tile[p, f], axis=1, mask=inside)
        row = i * ROWS + in_out.p
        nl.store(out[row, in_out.x], nl.max(maxima, axis=1), mask=row < rows)
    return out
