"""After: double buffering, with the buffers declared outside the loop.

Each has a block for every iteration, and `mod_alloc` deals the blocks out to two addresses in
turn. The next tile loads into one while this tile is read from the other.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.compiler as ncc
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 2048
TILE_BYTES = 4 * COLUMNS  # in a partition, for the widest dtype


@nki.jit
def square(x: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    blocks = math.ceil(columns / COLUMNS)
    copies = min(2, blocks)
    first = ncc.sbuf.mod_alloc(base_addr=0, num_free_tiles=(copies,))
    second = ncc.sbuf.mod_alloc(base_addr=copies * TILE_BYTES, num_free_tiles=(copies,))
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        tile = nl.ndarray((blocks, nl.par_dim(ROWS), COLUMNS), x.dtype, buffer=first)
        result = nl.ndarray((blocks, nl.par_dim(ROWS), COLUMNS), x.dtype, buffer=second)
        for j in nl.affine_range(blocks):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tile[j, p, f] = nl.load(x[row, column], mask=inside)
            result[j, p, f] = nisa.tensor_tensor(tile[j, p, f], tile[j, p, f], nl.multiply)
            nl.store(out[row, column], result[j, p, f], mask=inside)
    return out
