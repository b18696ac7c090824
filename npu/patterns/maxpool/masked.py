"""A max-pool whose padding is a mask.

The tile starts as minus infinity, and a masked load fills what lies inside the image. Overlapping
windows are then only a view of it, with two more axes to reduce.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

CHANNELS, ROWS = nl.tile_size.pmax, 8  # of the output, in a tile
WINDOW, STRIDE, PADDING = 3, 2, 1


@nki.jit
def maxpool(x: nki.tensor) -> nki.tensor:
    channels, height, width = x.shape
    out_height = (height + 2 * PADDING - WINDOW) // STRIDE + 1
    out_width = (width + 2 * PADDING - WINDOW) // STRIDE + 1
    out = nl.ndarray((channels, out_height, out_width), x.dtype, buffer=nl.shared_hbm)
    tall, wide = (ROWS - 1) * STRIDE + WINDOW, width + 2 * PADDING
    in_x = nl.mgrid[0:CHANNELS, 0:tall, 0:width]
    in_out = nl.mgrid[0:CHANNELS, 0:ROWS, 0:out_width]
    p, down, across, dy, dx = nl.mgrid[0:CHANNELS, 0:ROWS, 0:out_width, 0:WINDOW, 0:WINDOW]
    for c in nl.affine_range(math.ceil(channels / CHANNELS)):
        for i in nl.affine_range(math.ceil(out_height / ROWS)):
            channel, row = c * CHANNELS + in_x.p, i * ROWS * STRIDE - PADDING + in_x.x
            inside = (channel < channels) & (row >= 0) & (row < height)
            tile = nl.full((CHANNELS, tall, wide), -math.inf, x.dtype)
            tile[in_x.p, in_x.x, PADDING + in_x.y] = nl.load(x[channel, row, in_x.y], mask=inside)

            pooled = nl.max(tile[p, STRIDE * down + dy, STRIDE * across + dx], axis=(3, 4))
            channel, row = c * CHANNELS + in_out.p, i * ROWS + in_out.x
            inside = (channel < channels) & (row < out_height)
            nl.store(out[channel, row, in_out.y], pooled, mask=inside)
    return out
