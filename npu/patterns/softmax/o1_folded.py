"""After: the scale and the shift are folded into the exponential.

The Scalar engine computes `f(scale * x + bias)` in the time of `f(x)`, so two passes over the tile
go. The bias is one value for each row.
"""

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
        bias = nl.multiply(nl.max(tile, axis=1), -scale, dtype=nl.float32)
        powers = nisa.activation(nl.exp, tile, scale=scale, bias=bias, dtype=nl.float32)
        share = nisa.reciprocal(nl.sum(powers, axis=1))
        nl.store(out[row, f], nl.multiply(powers, share, dtype=x.dtype), mask=row < rows)
    return out
