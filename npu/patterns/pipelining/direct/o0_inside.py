"""Before: direct allocation, with the buffers declared inside the loop.

Once one tile has an address, all must, so each result is assigned to a declared tile. Every
iteration gets the same two addresses, and so a load waits for the multiplication before it.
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
    first = ncc.sbuf.mod_alloc(base_addr=0)
    second = ncc.sbuf.mod_alloc(base_addr=TILE_BYTES)
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            tile = nl.ndarray((nl.par_dim(ROWS), COLUMNS), x.dtype, buffer=first)
            result = nl.ndarray((nl.par_dim(ROWS), COLUMNS), x.dtype, buffer=second)
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tile[p, f] = nl.load(x[row, column], mask=inside)
            result[p, f] = nisa.tensor_tensor(tile[p, f], tile[p, f], nl.multiply)
            nl.store(out[row, column], result[p, f], mask=inside)
    return out
