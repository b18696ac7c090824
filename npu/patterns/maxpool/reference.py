"""A 3×3 max-pool of (channels, height, width), with stride 2 and a padding of 1."""

import numpy as np

ONE_TILE = ["128x16x16"]
MANY_TILES = ["256x48x32"]
RAGGED = ["1x1x1", "131x19x23", "3x34x5"]
PROFILE = "256x112x112"


def maxpool(x: np.ndarray) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return windows[:, ::2, ::2].max(axis=(3, 4))
