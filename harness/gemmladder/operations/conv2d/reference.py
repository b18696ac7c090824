"""The float64 reference for a convolution, and the bounds that docs/students/npu.md derives."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gemmladder.operations.cases import Inputs
from gemmladder.operations.conv2d.repeating import laid_out
from gemmladder.operations.rounding import SIGNIFICANT_BITS, SMALLEST_FLOAT16, sum_bound

CHANNEL_TILE = 128
# F(4, 3) at 0, 1, -1, 2, -2 and infinity. The last row of a tile has the largest terms, and in it
# each of the filter's three rows is multiplied by values whose factors add up to these.
WINOGRAD4_GROWTH = np.array([22, 34, 88], np.float32) / 3
WINOGRAD4_ROUNDINGS = 10  # in the three transforms, on the way from any one product to an output


class Reference(NamedTuple):
    """Each has the shape of the output."""

    expected: np.ndarray
    bound: np.ndarray  # for sums kept in float32
    loose_bound: np.ndarray  # for sums kept in the inputs' dtype


def reference(inputs: Inputs, declared: str | None = None) -> Reference:
    x, w, bias = inputs.tensors
    pool, bias = inputs.shape.pool, bias[:, None, None]
    wide = np.float32 if inputs.exact else np.float64  # float32 holds every sum of those integers
    winograd = declared in ("winograd", "winograd4")
    is_f43 = declared == "winograd4" and inputs.dtype == "float32" and inputs.shape.filter == 3
    # BLAS's own idle threads would spin while the worker runs, so a thread of ours shares the work.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as beside:
        if not (is_f43 or inputs.exact):
            magnitudes = beside.submit(_winograd_magnitude if winograd else _magnitude, x, w)
        products = _correlate(x.astype(wide, copy=False), w)
    expected = _max_pool(products + bias, pool)
    if is_f43:
        bound = np.broadcast_to(_winograd4_bound(inputs), expected.shape)
        return Reference(expected, bound, bound)
    if inputs.exact:
        exact = np.broadcast_to(0.0, expected.shape)
        return Reference(expected, exact, exact)

    terms = np.count_nonzero(w, axis=(1, 2, 3))[:, None, None].astype(np.float32)
    if winograd:
        terms = 3 * terms + 4
    magnitude = magnitudes.result()
    bound = loose = sum_bound(terms + 1, magnitude + abs(bias))
    if inputs.dtype != "float32":
        roundoff = 2.0 ** -SIGNIFICANT_BITS[inputs.dtype]
        size = abs(products).astype(np.float32) + abs(bias)
        bound = bound + 2 * roundoff * size + 2 * SMALLEST_FLOAT16
        if winograd:  # both factors of each product have been rounded
            bound += 2 * roundoff * magnitude * np.minimum(1, 4 / np.sqrt(terms))
        steps = inputs.shape.filter**2 * math.ceil(inputs.shape.in_channels / CHANNEL_TILE)
        wander = 3 * magnitude / np.sqrt(terms)
        loose = bound + 3 * math.sqrt(2 * steps) * roundoff * (size + wander)
    return Reference(expected, _max_pool(bound, pool), _max_pool(loose, pool))


def reference_cycle(inputs: Inputs, cycle: np.ndarray, declared: str | None) -> Reference:
    """One period of it, for an image that repeats: the first row, were the image wide enough."""
    shape, (_, w, bias) = inputs.shape, inputs.tensors
    height, width = (shape.pool * outputs + shape.filter - 1 for outputs in (1, cycle.shape[-1]))
    strip = laid_out(cycle, height, width, shape.width)
    row = reference(inputs._replace(tensors=[strip[None], w, bias]), declared)
    return Reference(*(one[0, :, 0] for one in row))


def _magnitude(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return _correlate(abs(x), abs(w))


def _winograd_magnitude(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """F(2, 3) multiplies each value by every weight along one axis, at most twice."""
    sums = [np.broadcast_to(abs(w).sum(axis, keepdims=True), w.shape) for axis in (2, 3)]
    return 2 * _correlate(abs(x), np.maximum(*sums))


def _winograd4_bound(inputs: Inputs) -> np.ndarray:
    """For each image and output channel. Values up to five rows away take part and then cancel, so
    each is taken to be as large as its channel's largest."""
    x, w, bias = inputs.tensors
    largest = abs(x).max(axis=(2, 3))
    grown = [abs(w).sum(axis) @ WINOGRAD4_GROWTH for axis in (2, 3)]  # either axis may be tiled
    magnitude = np.maximum(*(largest @ weights.T for weights in grown))
    terms = np.minimum(np.count_nonzero(w, axis=(1, 2, 3)), 3 * x.shape[1]) + WINOGRAD4_ROUNDINGS
    bound = sum_bound(terms, magnitude + abs(bias))
    if inputs.exact:  # sixths are not exact, but the nearest integer must be the right one
        bound = np.minimum(bound, 0.49)
    return bound[:, :, None, None]


def _correlate(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """With all the rows end to end, a shift is a slice. Sums that wrap around are dropped."""
    (batch, channels, height, width), size = x.shape, w.shape[-1]
    flat = x.swapaxes(0, 1).reshape(channels, -1)
    length = flat.shape[1] - (size - 1) * (width + 1)
    taps = np.ascontiguousarray(w.transpose(2, 3, 0, 1), x.dtype)
    total = np.zeros((len(w), flat.shape[1]), x.dtype)
    for i, j in np.ndindex(size, size):
        start = i * width + j
        total[:, :length] += taps[i, j] @ flat[:, start : start + length]
    images = total.reshape(len(w), batch, height, width).swapaxes(0, 1)
    return images[..., : height - size + 1, : width - size + 1]


def _max_pool(values: np.ndarray, pool: int) -> np.ndarray:
    height, width = (size // pool * pool for size in values.shape[-2:])
    corners = (values[..., i:height:pool, j:width:pool] for i, j in np.ndindex(pool, pool))
    return functools.reduce(np.maximum, corners)
