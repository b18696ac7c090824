"""Every other column of a matrix."""

import numpy as np

ONE_TILE = ["128x1024"]
MANY_TILES = ["256x2048"]
RAGGED = ["1x1", "131x1027", "5x1030"]
PROFILE = "1024x4096"


def even_columns(x: np.ndarray) -> np.ndarray:
    return x[:, ::2]
