"""(channels, depth, height, width) doubled in the last three, as by `align_corners=False`."""

import numpy as np

ONE_TILE = ["128x1x8x8"]
MANY_TILES = ["256x2x16x4"]
RAGGED = ["1x1x1x1", "131x2x11x5", "3x3x17x2"]
PROFILE = "128x16x32x32"


def upsample(x: np.ndarray) -> np.ndarray:
    for axis in (1, 2, 3):
        size = x.shape[axis]
        position = np.clip((np.arange(2 * size) + 0.5) / 2 - 0.5, 0, size - 1)
        weights = np.maximum(0, 1 - abs(position[:, None] - np.arange(size)))
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x
