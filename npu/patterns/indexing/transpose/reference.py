"""A matrix transposed."""

import numpy as np

ONE_TILE = ["128x128"]
MANY_TILES = ["256x384"]
RAGGED = ["1x1", "131x259"]
PROFILE = "2048x2048"


def transpose(x: np.ndarray) -> np.ndarray:
    return x.T
