"""After: the Tensor engine turns each tile, so that both transfers move whole rows."""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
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
            inside_x = (top + p < rows) & (left + f < columns)
            inside_out = (left + p < columns) & (top + f < rows)
            tile = nl.load(x[top + p, left + f], mask=inside_x)
            turned = nl.copy(nisa.nc_transpose(tile[p, f], mask=inside_x), dtype=x.dtype)
            nl.store(out[left + p, top + f], turned, mask=inside_out)
    return out
