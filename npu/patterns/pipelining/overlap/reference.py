"""Each element squared. The profile's input is small enough to be a single tile."""

import numpy as np

ONE_TILE = ["128x1024"]
MANY_TILES = ["256x2048"]
RAGGED = ["1x1", "131x1027", "3x16387"]
PROFILE = "128x16384"


def square(x: np.ndarray) -> np.ndarray:
    return x * x
