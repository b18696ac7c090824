"""A matrix, times a factor for each row, plus an offset for each column."""

import numpy as np

ONE_TILE = ["128x512 128x1 1x512"]
MANY_TILES = ["256x1024 256x1 1x1024"]
RAGGED = ["1x1 1x1 1x1", "131x515 131x1 1x515"]
PROFILE = "2048x4096 2048x1 1x4096"


def scale_and_shift(x: np.ndarray, factors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return x * factors + offsets
