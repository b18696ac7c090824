"""O2: the same tile, in `nki.isa`.

Each call is now one instruction. It is no faster, but nothing is hidden: `nc_matmul` holds its
first operand stationary in the array and streams the second through it, and never transposes.
"""

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

HANDLES = "one tile"


@nki.jit
def matmul(a_t: nki.tensor, b: nki.tensor) -> nki.tensor:
    (_, M), (_, N) = a_t.shape, b.shape
    c = nl.ndarray((M, N), b.dtype, buffer=nl.shared_hbm)
    a_tile = nl.load(a_t)
    b_tile = nl.load(b)
    total = nisa.nc_matmul(a_tile, b_tile)
    nl.store(c, nisa.tensor_copy(total, dtype=c.dtype))
    return c
