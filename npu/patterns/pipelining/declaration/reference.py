"""Each element squared, through a buffer that the compiler allocates."""

import numpy as np

ONE_TILE = ["128x1024"]
MANY_TILES = ["256x3072"]
RAGGED = ["1x1", "131x2051"]
PROFILE = "1024x16384"
CAVEAT = (
    "AWS documents that a buffer declared outside its loop can make the compiler spill. The model "
    "shows no such loss: it frees each block after its last use, and AWS gives no figure to fit."
)


def square(x: np.ndarray) -> np.ndarray:
    return x * x
