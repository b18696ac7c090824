"""Broadcasting along each axis.

Along the free axis it costs nothing: an instruction takes one value for each partition. No
partition can read another's, so across them it is a real copy, made here once for many tiles.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 512


@nki.jit
def scale_and_shift(x: nki.tensor, factors: nki.tensor, offsets: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    in_row, in_column = nl.mgrid[0:1, 0:COLUMNS], nl.mgrid[0:ROWS, 0:1]
    for j in nl.affine_range(math.ceil(columns / COLUMNS)):
        left = j * COLUMNS
        one_row = nl.load(offsets[in_row.p, left + in_row.x], mask=left + in_row.x < columns)
        offset = nl.broadcast_to(one_row, shape=(ROWS, COLUMNS))
        for i in nl.affine_range(math.ceil(rows / ROWS)):
            top = i * ROWS
            factor = nl.load(factors[top + in_column.p, in_column.x], mask=top + in_column.p < rows)
            inside = (top + p < rows) & (left + f < columns)
            tile = nl.load(x[top + p, left + f], mask=inside)
            scaled = nl.multiply(tile, factor, dtype=nl.float32)
            nl.store(out[top + p, left + f], nl.add(scaled, offset, dtype=x.dtype), mask=inside)
    return out
