"""After: one Scalar-engine instruction scales, adds the bias and applies the function.

The scale must be float32. The kernel is now bound by DMA, as one with a single activation is
either way.
"""

import math
from typing import Any

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

ROWS, COLUMNS = nl.tile_size.pmax, 2048


def activate(function: Any, tile: nki.tensor, scale: nki.tensor, bias: nki.tensor) -> nki.tensor:
    return nisa.activation(function, tile, scale=scale, bias=bias, dtype=nl.float32)


@nki.jit
def gated(x: nki.tensor, scales: nki.tensor, biases: nki.tensor) -> nki.tensor:
    rows, columns = x.shape
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    p, f = nl.mgrid[0:ROWS, 0:COLUMNS]
    pair = nl.mgrid[0:ROWS, 0:2]
    for i in nl.affine_range(math.ceil(rows / ROWS)):
        row = i * ROWS + pair.p
        scale = nl.load(scales[row, pair.x], mask=row < rows)
        bias = nl.load(biases[row, pair.x], mask=row < rows)
        for j in nl.affine_range(math.ceil(columns / COLUMNS)):
            row, column = i * ROWS + p, j * COLUMNS + f
            inside = (row < rows) & (column < columns)
            tile = nl.load(x[row, column], mask=inside)
            signal = activate(nl.tanh, tile, scale[:, 0:1], bias[:, 0:1])
            gate = activate(nl.sigmoid, tile, scale[:, 1:2], bias[:, 1:2])
            nl.store(out[row, column], nl.multiply(signal, gate, dtype=x.dtype), mask=inside)
    return out
