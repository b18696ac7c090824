"""The sum of each row."""

import numpy as np

ONE_TILE = ["64x2048"]
MANY_TILES = ["256x4096"]
RAGGED = ["1x1", "131x2051"]
PROFILE = "2048x8192"
ERROR_BOUND = "sum"


def row_sum(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=1, keepdims=True)
