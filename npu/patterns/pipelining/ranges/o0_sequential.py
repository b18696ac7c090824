"""Before: a `sequential_range`, which is also what a plain `range` becomes.

It tells the compiler that an iteration may depend on the last, so the loop is left as written.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 1024


@nki.jit
def add_table(x: nki.tensor, table: nki.tensor) -> nki.tensor:
    batch, rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            for b in nl.sequential_range(batch):
                tile = nl.load(x[b, row, column], mask=inside)
                addend = nl.load(table[row, column], mask=inside)
                nl.store(out[b, row, column], tile + addend, mask=inside)
    return out
