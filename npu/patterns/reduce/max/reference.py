"""The largest value in each row."""

import numpy as np

ONE_TILE = ["128x2048"]
MANY_TILES = ["256x6144"]
RAGGED = ["1x1", "131x2051"]
PROFILE = "2048x8192"


def row_max(x: np.ndarray) -> np.ndarray:
    return x.max(axis=1, keepdims=True)
