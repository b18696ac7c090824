"""O2: the weights are loaded once, as a 6-D tile.

O1 fetched them again for every row, which kept the DMA engines as busy as the Tensor engine. Now
rows share nothing that they write, so their loop can be an `affine_range`.
"""

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

TILE = nl.tile_size.pmax  # channels at a time: one for each partition


@nki.jit
def conv2d(X: nki.tensor, W: nki.tensor, bias: nki.tensor) -> nki.tensor:
    batch, in_channels, height, width = X.shape
    out_channels, _, F, _ = W.shape
    out_height, out_width = height - F + 1, width - F + 1
    in_tiles, out_tiles = in_channels // TILE, out_channels // TILE
    Y = nl.ndarray((batch, out_channels, out_height, out_width), X.dtype, buffer=nl.shared_hbm)

    weights = nl.ndarray((out_tiles, in_tiles, nl.par_dim(TILE), TILE, F, F), W.dtype)
    for o in nl.affine_range(out_tiles):
        for c in nl.affine_range(in_tiles):
            weights[o, c] = nl.load(W[nl.ds(o * TILE, TILE), nl.ds(c * TILE, TILE), :, :])

    for b in nl.affine_range(batch):
        for o in nl.affine_range(out_tiles):
            bias_tile = nl.load(bias[nl.ds(o * TILE, TILE)])
            for row in nl.affine_range(out_height):
                total = nl.zeros((TILE, out_width), nl.float32, buffer=nl.psum)
                for c in nl.affine_range(in_tiles):
                    image = nl.load(X[b, nl.ds(c * TILE, TILE), nl.ds(row, F), :])
                    for i in nl.affine_range(F):
                        for j in nl.affine_range(F):
                            tap = weights[o, c, :, :, i, j]
                            total += nl.matmul(tap, image[:, i, nl.ds(j, out_width)])
                result = nl.add(total, bias_tile, dtype=Y.dtype)
                nl.store(Y[b, nl.ds(o * TILE, TILE), row, :], result)
    return Y
