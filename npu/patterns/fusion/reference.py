"""A residual connection and then a ReLU."""

import numpy as np

ONE_TILE = ["128x1024 128x1024"]
MANY_TILES = ["256x2048 256x2048"]
RAGGED = ["1x1 1x1", "131x1027 131x1027"]
PROFILE = "2048x4096 2048x4096"
RANGES = [(-1, 1)]


def add_relu(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.maximum(x + y, 0)
