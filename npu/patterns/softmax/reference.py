"""The softmax of each row, after a positive scale, as in attention."""

import numpy as np

ONE_TILE = ["128x512 scale=0.125"]
MANY_TILES = ["384x1024 scale=0.125"]
RAGGED = ["1x1 scale=1.0", "131x77 scale=0.25"]
PROFILE = "4096x2048:bfloat16 scale=0.125"
RANGES = [(-40, 40), (1000, 1040)]  # the second overflows unless the maximum is subtracted


def softmax(x: np.ndarray, scale: float) -> np.ndarray:
    powers = np.exp(scale * (x - x.max(axis=1, keepdims=True)))
    return powers / powers.sum(axis=1, keepdims=True)
