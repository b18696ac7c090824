"""O6: Winograd's F(2, 3) down the rows, so four products do the work of six.

O5 keeps the Tensor engine busy, so only fewer multiplications can beat it. Two output rows need
four input rows d and three filter rows g. With

    m0 = (d0 - d2) g0              m1 = (d1 + d2) (g0 + g1 + g2) / 2
    m3 = (d1 - d3) g2              m2 = (d2 - d1) (g0 - g1 + g2) / 2

they are m0 + m1 + m2 and m1 - m2 - m3. The additions fall to the Vector engine, which was idle.
Terms now cancel, so the error bound is looser.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl
from o5_fused import BANK, TILE, convolve_directly, even_tile, load_biases, load_weights, max_pool

ERROR_BOUND = "winograd"
STRIP_CHUNKS = 2  # banks' worth of row pairs in one load


@nki.jit
def fused_conv2d_maxpool(
    X: nki.tensor, W: nki.tensor, bias: nki.tensor, pool_size: int = 1
) -> nki.tensor:
    batch, _, height, width = X.shape
    out_channels, _, F, _ = W.shape
    out_height, out_width = (height - F + 1) // pool_size, (width - F + 1) // pool_size
    Y = nl.ndarray((batch, out_channels, out_height, out_width), X.dtype, buffer=nl.shared_hbm)
    if F == 3 and pool_size <= 2:
        convolve_in_pairs(X, W, bias, Y, pool_size)
    else:
        convolve_directly(X, W, bias, Y, pool_size)
    return Y


def convolve_in_pairs(
    X: nki.tensor, W: nki.tensor, bias: nki.tensor, Y: nki.tensor, pool: int
) -> None:
    batch, in_channels, height, width = X.shape
    _, out_channels, out_height, out_width = Y.shape

    # A chunk is `pairs` pairs of rows. Each of its four sums m fills at most one bank.
    columns = even_tile(out_width, BANK // pool)
    pairs = min(BANK // (columns * pool), math.ceil(out_height * pool / 2))
    rows = 2 * pairs // pool  # of Y
    chunks = even_tile(math.ceil(out_height / rows), STRIP_CHUNKS)
    in_tile, out_tile = min(in_channels, TILE), min(out_channels, TILE)
    in_tiles, out_tiles = math.ceil(in_channels / in_tile), math.ceil(out_channels / out_tile)
    filters = transform_filters(load_weights(W, in_tile, out_tile))
    biases = load_biases(bias, out_tile)

    strip_pairs, strip_width = chunks * pairs, columns * pool + 2
    p_in, y_in, x_in = nl.mgrid[0:in_tile, 0 : 2 * strip_pairs + 2, 0:strip_width]
    p, y, x = nl.mgrid[0:out_tile, 0 : chunks * rows, 0:columns]
    for b in nl.affine_range(batch):
        for down in nl.affine_range(math.ceil(out_height / (chunks * rows))):
            for across in nl.affine_range(math.ceil(out_width / columns)):
                top, left = down * chunks * rows, across * columns

                strip_shape = (in_tiles, 4, nl.par_dim(in_tile), strip_pairs, strip_width)
                strip = nl.ndarray(strip_shape, X.dtype)
                for c in nl.affine_range(in_tiles):
                    channel, row, column = c * in_tile + p_in, top * pool + y_in, left * pool + x_in
                    inside = (channel < in_channels) & (row < height) & (column < width)
                    transform_rows(nl.load(X[b, channel, row, column], mask=inside), strip, c)

                for o in nl.affine_range(out_tiles):
                    result = nl.ndarray((nl.par_dim(out_tile), chunks * rows, columns), Y.dtype)
                    for chunk in nl.affine_range(chunks):
                        if top + chunk * rows < out_height:
                            m = multiply(filters, o, strip, chunk * pairs, pairs, in_channels)
                            both = transform_back(m, biases[o], Y.dtype)
                            result[:, nl.ds(chunk * rows, rows), :] = max_pool(both, pool)
                    channel, row, column = o * out_tile + p, top + y, left + x
                    inside = (channel < out_channels) & (row < out_height) & (column < out_width)
                    nl.store(Y[b, channel, row, column], result, mask=inside)


def transform_filters(weights: nki.tensor) -> nki.tensor:
    """Three filter rows become four. They are summed in float32, and rounded once."""
    out_tiles, in_tiles, _, _, in_tile, out_tile = weights.shape
    filters = nl.ndarray((out_tiles, in_tiles, 4, 3, nl.par_dim(in_tile), out_tile), weights.dtype)
    for o in nl.affine_range(out_tiles):
        for c in nl.affine_range(in_tiles):
            for j in nl.affine_range(3):
                g0, g1, g2 = weights[o, c, 0, j], weights[o, c, 1, j], weights[o, c, 2, j]
                ends = nl.add(g0, g2, dtype=nl.float32)
                filters[o, c, 0, j] = nl.copy(g0)
                filters[o, c, 1, j] = nl.multiply(ends + g1, 0.5, dtype=weights.dtype)
                filters[o, c, 2, j] = nl.multiply(ends - g1, 0.5, dtype=weights.dtype)
                filters[o, c, 3, j] = nl.copy(g2)
    return filters


def transform_rows(image: nki.tensor, strip: nki.tensor, c: int) -> None:
    """Once for all output channels."""
    _, _, in_tile, pairs, width = strip.shape
    p, y, x = nl.mgrid[0:in_tile, 0:pairs, 0:width]
    d0, d1, d2, d3 = (image[p, 2 * y + i, x] for i in (0, 1, 2, 3))
    strip[c, 0] = nl.subtract(d0, d2)
    strip[c, 1] = nl.add(d1, d2)
    strip[c, 2] = nl.subtract(d2, d1)
    strip[c, 3] = nl.subtract(d1, d3)


def multiply(
    filters: nki.tensor, o: int, strip: nki.tensor, first: int, pairs: int, in_channels: int
) -> nki.tensor:
    """The four sums m for channel tile `o`, from pair `first` of the strip."""
    _, in_tiles, _, _, in_tile, out_tile = filters.shape
    columns = strip.shape[-1] - 2
    p_w, x_w = nl.mgrid[0:in_tile, 0:out_tile]
    p, y, x = nl.mgrid[0:in_tile, 0:pairs, 0:columns]
    m = nl.zeros((4, nl.par_dim(out_tile), pairs, columns), nl.float32, buffer=nl.psum)
    for i in nl.affine_range(4):
        for c in nl.affine_range(in_tiles):
            for j in nl.affine_range(3):
                tap = filters[o, c, i, j, p_w, x_w][c * in_tile + p_w < in_channels]
                shifted = strip[c, i, p, first + y, x + j][c * in_tile + p < in_channels]
                m[i] += nisa.nc_matmul(tap, shifted)
    return m


def transform_back(m: nki.tensor, bias: nki.tensor, dtype: type) -> nki.tensor:
    """Both rows of each pair. An instruction can read only one of its operands from PSUM."""
    _, channels, pairs, columns = m.shape
    p, y, x = nl.mgrid[0:channels, 0:pairs, 0:columns]
    both = nl.ndarray((nl.par_dim(channels), 2 * pairs, columns), dtype)
    shared = nisa.tensor_scalar(m[1], nl.add, bias)
    upper, lower = nl.add(shared, m[2]), nl.subtract(shared, m[2])
    both[p, 2 * y, x] = nl.add(upper, m[0], dtype=dtype)
    both[p, 2 * y + 1, x] = nl.subtract(lower, m[3], dtype=dtype)
    return both
