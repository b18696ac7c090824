"""After: tiles of 128 rows.

An instruction takes as long for 64 partitions as for 128, and half of the DMA engines stood idle.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 2048


@nki.jit
def row_sum(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray((rows, 1), x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    in_out = nl.mgrid[0:ROWS, 0:1]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        total = nl.zeros((ROWS, 1), nl.float32)
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tile = nl.load(x[row, column], mask=inside)
            total += nl.sum(tile[p, f], axis=1, dtype=nl.float32, mask=inside)
        row = i * ROWS + in_out.p
        nl.store(out[row, in_out.x], total, mask=row < rows)
    return out
