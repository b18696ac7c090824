"""O0: one output row at a time, with its partial sums in SBUF.

Channels lie along the 128 partitions. Each product leaves the Tensor engine in PSUM, and the
Vector engine then adds it to the row's total.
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

    for b in nl.affine_range(batch):
        for o in nl.affine_range(out_tiles):
            bias_tile = nl.load(bias[nl.ds(o * TILE, TILE)])
            weights = nl.ndarray((nl.par_dim(TILE), in_channels, F, F), W.dtype)
            for row in nl.sequential_range(out_height):  # each row overwrites `weights`
                weights[...] = nl.load(W[nl.ds(o * TILE, TILE)])
                total = nl.zeros((TILE, out_width), nl.float32, buffer=nl.sbuf)
                for c in nl.affine_range(in_tiles):
                    image = nl.load(X[b, nl.ds(c * TILE, TILE), nl.ds(row, F), :])
                    for i in nl.affine_range(F):
                        for j in nl.affine_range(F):
                            tap = weights[:, nl.ds(c * TILE, TILE), i, j]
                            total += nl.matmul(tap, image[:, i, nl.ds(j, out_width)])
                result = nl.add(total, bias_tile, dtype=Y.dtype)
                nl.store(Y[b, nl.ds(o * TILE, TILE), row, :], result)
    return Y
