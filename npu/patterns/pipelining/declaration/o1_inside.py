"""After: the buffer is declared where it is used, so its scope says when it is dead.

With direct allocation the advice is the opposite: see ../direct.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 1024


@nki.jit
def square(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tile = nl.ndarray((nl.par_dim(ROWS), COLUMNS), x.dtype)
            tile[p, f] = nl.load(x[row, column], mask=inside)
            nl.store(out[row, column], tile[p, f] * tile[p, f], mask=inside)
    return out
