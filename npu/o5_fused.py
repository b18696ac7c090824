"""O5: bias and max-pool fused, and loads overlapped with compute, for any shape.

A strip of the image is loaded once for all output channels, into a tile of its own, so the next
strip can arrive while this one is multiplied. Pooling and bias happen on the way out of PSUM, so
the full-size result never reaches HBM. Masks cover the last tile on every axis.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

TILE = nl.tile_size.pmax  # channels at a time: one for each partition
BANK = nl.tile_size.psum_fmax  # outputs at a time, in each partition
CHUNK_ROWS = 32  # at most, in one bank
STRIP_CHUNKS = 2  # banks' worth of rows in one load
STAGING = 2**14  # weights in each partition that are loaded at a time
SWEEP = {"CHUNK_ROWS": [1, 2, 4, 32], "STRIP_CHUNKS": [1, 2, 16]}


@nki.jit
def fused_conv2d_maxpool(
    X: nki.tensor, W: nki.tensor, bias: nki.tensor, pool_size: int = 1
) -> nki.tensor:
    batch, _, height, width = X.shape
    out_channels, _, F, _ = W.shape
    out_height, out_width = (height - F + 1) // pool_size, (width - F + 1) // pool_size
    Y = nl.ndarray((batch, out_channels, out_height, out_width), X.dtype, buffer=nl.shared_hbm)
    convolve_directly(X, W, bias, Y, pool_size)
    return Y


def convolve_directly(
    X: nki.tensor, W: nki.tensor, bias: nki.tensor, Y: nki.tensor, pool: int
) -> None:
    batch, in_channels, height, width = X.shape
    _, out_channels, out_height, out_width = Y.shape
    F = W.shape[-1]

    # A chunk is `rows` x `columns` of Y, whose pooling windows fill at most one bank.
    columns = even_tile(out_width, BANK // pool**2)
    rows = min(BANK // (columns * pool**2), out_height, CHUNK_ROWS)
    chunks = even_tile(math.ceil(out_height / rows), STRIP_CHUNKS)
    in_tile, out_tile = min(in_channels, TILE, STAGING // F**2), min(out_channels, TILE)
    in_tiles, out_tiles = math.ceil(in_channels / in_tile), math.ceil(out_channels / out_tile)
    weights, biases = load_weights(W, in_tile, out_tile), load_biases(bias, out_tile)

    strip_shape = (chunks * rows * pool + F - 1, columns * pool + F - 1)
    p_in, y_in, x_in = nl.mgrid[0:in_tile, 0 : strip_shape[0], 0 : strip_shape[1]]
    p, y, x = nl.mgrid[0:out_tile, 0 : chunks * rows, 0:columns]
    for b in nl.affine_range(batch):
        for down in nl.affine_range(math.ceil(out_height / (chunks * rows))):
            for across in nl.affine_range(math.ceil(out_width / columns)):
                top, left = down * chunks * rows, across * columns

                strip = nl.ndarray((in_tiles, nl.par_dim(in_tile), *strip_shape), X.dtype)
                for c in nl.affine_range(in_tiles):
                    channel, row, column = c * in_tile + p_in, top * pool + y_in, left * pool + x_in
                    inside = (channel < in_channels) & (row < height) & (column < width)
                    strip[c] = nl.load(X[b, channel, row, column], mask=inside)

                for o in nl.affine_range(out_tiles):
                    result = nl.ndarray((nl.par_dim(out_tile), chunks * rows, columns), Y.dtype)
                    for chunk in nl.affine_range(chunks):
                        if top + chunk * rows < out_height:
                            size = (rows * pool, columns * pool)
                            total = convolve(weights, o, strip, chunk * size[0], size, in_channels)
                            result[:, nl.ds(chunk * rows, rows), :] = nisa.tensor_scalar(
                                max_pool(total, pool), nl.add, biases[o], dtype=Y.dtype
                            )
                    channel, row, column = o * out_tile + p, top + y, left + x
                    inside = (channel < out_channels) & (row < out_height) & (column < out_width)
                    nl.store(Y[b, channel, row, column], result, mask=inside)


def even_tile(size: int, limit: int) -> int:
    """The smallest tile that covers `size` in as few steps as `limit` does."""
    return math.ceil(size / math.ceil(size / limit))


def load_weights(W: nki.tensor, in_tile: int, out_tile: int) -> nki.tensor:
    """Every tap, transposed so that its input channels lie along the partitions."""
    out_channels, in_channels, F, _ = W.shape
    in_tiles, out_tiles = math.ceil(in_channels / in_tile), math.ceil(out_channels / out_tile)
    weights = nl.ndarray((out_tiles, in_tiles, F, F, nl.par_dim(in_tile), out_tile), W.dtype)
    p, q, y, x = nl.mgrid[0:out_tile, 0:in_tile, 0:F, 0:F]
    for o in nl.affine_range(out_tiles):
        for c in nl.affine_range(in_tiles):
            outputs, inputs = o * out_tile + p, c * in_tile + q
            inside = (outputs < out_channels) & (inputs < in_channels)
            block = nl.load(W[outputs, inputs, y, x], mask=inside)
            for i in nl.affine_range(F):
                for j in nl.affine_range(F):
                    turned = nisa.nc_transpose(block[:, :, i, j])
                    weights[o, c, i, j] = nisa.tensor_copy(turned, dtype=W.dtype)
    return weights


def load_biases(bias: nki.tensor, out_tile: int) -> nki.tensor:
    (out_channels,) = bias.shape
    out_tiles = math.ceil(out_channels / out_tile)
    biases = nl.ndarray((out_tiles, nl.par_dim(out_tile), 1), nl.float32)
    p, x = nl.mgrid[0:out_tile, 0:1]
    for o in nl.affine_range(out_tiles):
        source = bias.reshape((out_channels, 1))[o * out_tile + p, x]
        biases[o] = nl.load(source, mask=o * out_tile + p < out_channels, dtype=nl.float32)
    return biases


def convolve(
    weights: nki.tensor,
    o: int,
    strip: nki.tensor,
    top: int,
    size: tuple[int, int],
    in_channels: int,
) -> nki.tensor:
    """A bank of outputs for channel tile `o`, from row `top` of the strip."""
    _, in_tiles, F, _, in_tile, out_tile = weights.shape
    p_w, x_w = nl.mgrid[0:in_tile, 0:out_tile]
    p, y, x = nl.mgrid[0:in_tile, 0 : size[0], 0 : size[1]]
    total = nl.zeros((out_tile, *size), nl.float32, buffer=nl.psum)
    for c in nl.affine_range(in_tiles):
        for i in nl.affine_range(F):
            for j in nl.affine_range(F):
                # Garbage in a masked-off row or column stays there, but channels are summed.
                tap = weights[o, c, i, j, p_w, x_w][c * in_tile + p_w < in_channels]
                shifted = strip[c, p, top + y + i, x + j][c * in_tile + p < in_channels]
                total += nisa.nc_matmul(tap, shifted)
    return total


def max_pool(total: nki.tensor, pool: int) -> nki.tensor:
    if pool == 1:
        return total
    channels, height, width = total.shape
    p, y, x, i, j = nl.mgrid[0:channels, 0 : height // pool, 0 : width // pool, 0:pool, 0:pool]
    return nisa.tensor_reduce(nl.maximum, total[p, y * pool + i, x * pool + j], axis=[3, 4])
