"""O1: one tile, in `nki.language`.

Operands go from HBM to SBUF, their product lands in PSUM as float32, and it returns through SBUF.
"""

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

HANDLES = "one tile"


@nki.jit
def matmul(a_t: nki.tensor, b: nki.tensor) -> nki.tensor:
    (_, M), (_, N) = a_t.shape, b.shape
    c = nl.ndarray((M, N), b.dtype, buffer=nl.shared_hbm)
    a_tile = nl.load(a_t)
    b_tile = nl.load(b)
    total = nl.matmul(a_tile, b_tile, transpose_x=True)
    nl.store(c, nl.copy(total, dtype=c.dtype))
    return c
