"""After: the load takes whole rows, and the stride is in a copy on chip.

It reads twice the bytes, but DMA pays for each contiguous run, while a stride of up to 16 bytes
costs an engine nothing.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 512  # of the output, in a tile


@nki.jit
def even_columns(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape[0], math.ceil(x.shape[1] / 2)
    out = nl.ndarray((rows, columns), x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    wide = nl.mgrid[0:ROWS, 0 : 2 * COLUMNS]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            source = 2 * j * COLUMNS + wide.x
            is_there = (i * ROWS + wide.p < rows) & (source < x.shape[1])
            tile = nl.load(x[i * ROWS + wide.p, source], mask=is_there)
            picked = nl.copy(tile[p, 2 * f])
            nl.store(out[row, column], picked, mask=inside)
    return out
