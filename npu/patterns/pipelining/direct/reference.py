"""Each element squared, by kernels that choose their own addresses in SBUF."""

import numpy as np

ONE_TILE = ["128x2048"]
MANY_TILES = ["256x6144"]
RAGGED = ["1x1", "131x4099"]
PROFILE = "512x32768"


def square(x: np.ndarray) -> np.ndarray:
    return x * x
