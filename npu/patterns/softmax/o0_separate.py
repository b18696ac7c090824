"""Before: an instruction for each step. A tile holds whole rows, so they must fit in SBUF."""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

ROWS = nl.tile_size.pmax


@nki.jit
def softmax(x: nki.tensor, scale: float) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:columns]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        row = i * ROWS + p
        tile = nl.load(x[row, f], mask=row < rows)
        scaled = nl.multiply(tile, scale, dtype=nl.float32)
        shifted = nl.subtract(scaled, nl.max(scaled, axis=1))
        powers = nl.exp(shifted)
        share = nisa.reciprocal(nl.sum(powers, axis=1))
        nl.store(out[row, f], nl.multiply(powers, share, dtype=x.dtype), mask=row < rows)
    return out
