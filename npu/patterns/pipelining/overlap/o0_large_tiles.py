"""Before: tiles so large that, in float32, two of them fill most of SBUF.

An instruction waits for the whole of its operand, so the load, the multiplication and the store
take turns.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 16384


@nki.jit
def square(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tile = nl.load(x[row, column], mask=inside)
            nl.store(out[row, column], tile * tile, mask=inside)
    return out
