"""O4: `nki.isa`, with the weights transposed once.

The Tensor engine wants both operands with the summed axis along the partitions, so `nl.matmul`
transposed the weights before every product. `nc_matmul` takes them as they are.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

TILE = nl.tile_size.pmax  # channels at a time: one for each partition
BANK = nl.tile_size.psum_fmax  # outputs at a time, in each partition


@nki.jit
def conv2d(X: nki.tensor, W: nki.tensor, bias: nki.tensor) -> nki.tensor:
    batch, in_channels, height, width = X.shape
    out_channels, _, F, _ = W.shape
    out_height, out_width = height - F + 1, width - F + 1
    in_tiles, out_tiles = in_channels // TILE, out_channels // TILE
    Y = nl.ndarray((batch, out_channels, out_height, out_width), X.dtype, buffer=nl.shared_hbm)
    rows = min(BANK // out_width, out_height)

    weights = nl.ndarray((out_tiles, in_tiles, F, F, nl.par_dim(TILE), TILE), W.dtype)
    for o in nl.affine_range(out_tiles):
        for c in nl.affine_range(in_tiles):
            block = nl.load(W[nl.ds(o * TILE, TILE), nl.ds(c * TILE, TILE), :, :])
            for i in nl.affine_range(F):
                for j in nl.affine_range(F):
                    turned = nisa.nc_transpose(block[:, :, i, j])
                    weights[o, c, i, j] = nisa.tensor_copy(turned, dtype=W.dtype)

    p_in, y_in, x_in = nl.mgrid[0:TILE, 0 : rows + F - 1, 0:width]
    p, y, x = nl.mgrid[0:TILE, 0:rows, 0:out_width]
    for b in nl.affine_range(batch):
        for o in nl.affine_range(out_tiles):
            bias_tile = nl.load(bias[nl.ds(o * TILE, TILE)])
            for chunk in nl.affine_range(math.ceil(out_height / rows)):
                top = chunk * rows
                total = nl.zeros((TILE, rows, out_width), nl.float32, buffer=nl.psum)
                for c in nl.affine_range(in_tiles):
                    source = X[b, c * TILE + p_in, top + y_in, x_in]
                    image = nl.load(source, mask=top + y_in < height)
                    for i in nl.affine_range(F):
                        for j in nl.affine_range(F):
                            tap = weights[o, c, i, j]
                            total += nisa.nc_matmul(tap, image[p, y + i, x + j])
                result = nl.add(total, bias_tile, dtype=Y.dtype)
                nl.store(Y[b, o * TILE + p, top + y, x], result, mask=top + y < out_height)
    return Y
