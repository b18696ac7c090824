"""Before: one buffer outside the loops, with a block for each iteration.

It may be larger than SBUF. The compiler has to see for itself that a block is dead after its
iteration, and where it does not, it spills.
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
    blocks = math.ceil(rows / ROWS), math.ceil(columns / COLUMNS)
    tiles = nl.ndarray((*blocks, nl.par_dim(ROWS), COLUMNS), x.dtype)
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tiles[i, j, p, f] = nl.load(x[row, column], mask=inside)
            nl.store(out[row, column], tiles[i, j, p, f] * tiles[i, j, p, f], mask=inside)
    return out
