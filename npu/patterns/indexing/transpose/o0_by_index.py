"""Before: a transpose by indexing alone.

The first axis of an `mgrid` runs along the partitions, wherever it is used in a subscript of HBM.
So the load can do it all, but each partition then gathers a column, an element at a time.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

TILE = nl.tile_size.pmax


@nki.jit
def transpose(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray((columns, rows), x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:TILE, 0:TILE]
    for i in nl.affine_range(math.ceil(rows / TILE)):
        for j in nl.affine_range(math.ceil(columns / TILE)):
            top, left = i * TILE, j * TILE
            inside_out = (left + p < columns) & (top + f < rows)
            turned = nl.load(x[top + f, left + p], mask=inside_out)
            nl.store(out[left + p, top + f], turned, mask=inside_out)
    return out
