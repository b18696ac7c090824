"""Trilinear 2× upsampling on an SPMD grid: call it as `upsample[launch_grid(x)](x)`.

Each instance makes a few rows of two output planes, for 128 channels. Along one axis after
another, an output is 3/4 of the nearest input and 1/4 of the next nearest. At an edge there is no
next one, and a mask leaves the nearest in its place.
"""

import math
from typing import Any

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

CHANNELS, ROWS = nl.tile_size.pmax, 8  # of the input, in a tile


def launch_grid(x: nki.tensor) -> tuple[int, int, int]:
    channels, depth, height, _ = x.shape
    return math.ceil(channels / CHANNELS), depth, math.ceil(height / ROWS)


def blend(near: nki.tensor, far: nki.tensor) -> nki.tensor:
    return 0.75 * near + 0.25 * far


@nki.jit
def upsample(x: nki.tensor) -> nki.tensor:
    channels, depth, height, width = x.shape
    out = nl.ndarray((channels, 2 * depth, 2 * height, 2 * width), x.dtype, buffer=nl.shared_hbm)
    first, d, top = nl.program_id(0) * CHANNELS, nl.program_id(1), nl.program_id(2) * ROWS

    halo = nl.mgrid[0:CHANNELS, 0 : ROWS + 2, 0:width]  # a row more at each end
    channel, row = first + halo.p, top - 1 + halo.x
    inside = (channel < channels) & (row >= 0) & (row < height)
    near = nl.load(x[channel, d, row, halo.y], mask=inside, dtype=nl.float32)
    for odd in nl.static_range(2):
        other = d + 2 * odd - 1
        exists = inside & (other >= 0) & (other < depth)
        far = nl.copy(near)
        far[halo.p, halo.x, halo.y] = nl.load(x[channel, other, row, halo.y], mask=exists)
        plane = double_columns(double_rows(blend(near, far), top, height), x.dtype)

        p, down, across = nl.mgrid[0:CHANNELS, 0 : 2 * ROWS, 0 : 2 * width]
        is_real = (first + p < channels) & (2 * top + down < 2 * height)
        nl.store(out[first + p, 2 * d + odd, 2 * top + down, across], plane, mask=is_real)
    return out


def double_rows(tile: nki.tensor, top: int, height: int) -> nki.tensor:
    width = tile.shape[2]
    doubled = nl.ndarray((CHANNELS, 2 * ROWS, width), nl.float32)
    p, down, across = nl.mgrid[0:CHANNELS, 0:ROWS, 0:width]
    near = tile[p, 1 + down, across]
    for odd in nl.static_range(2):
        other = down + 2 * odd - 1
        exists = (top + other >= 0) & (top + other < height)
        far = nl.copy(near)
        far[p, down, across] = nl.copy(tile[p, 1 + other, across], mask=exists)
        doubled[p, 2 * down + odd, across] = blend(near, far)
    return doubled


def double_columns(near: nki.tensor, dtype: Any) -> nki.tensor:
    width = near.shape[2]
    doubled = nl.ndarray((CHANNELS, 2 * ROWS, 2 * width), dtype)
    p, down, across = nl.mgrid[0:CHANNELS, 0 : 2 * ROWS, 0:width]
    for odd in nl.static_range(2):
        other = across + 2 * odd - 1
        far = nl.copy(near)
        far[p, down, across] = nl.copy(near[p, down, other], mask=(other >= 0) & (other < width))
        doubled[p, down, 2 * across + odd] = blend(near, far)
    return doubled
