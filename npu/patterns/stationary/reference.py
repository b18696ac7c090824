"""Vectors times a matrix: (K, V) and (K, N) give (V, N).

The kernels take one vector at a time, as a decoder must. Vectors that are known together belong
in one operand, as in ../matmul.
"""

import numpy as np

ONE_TILE = ["128x1 128x128"]
MANY_TILES = ["256x3 256x1024"]
RAGGED = ["1x1 1x1", "130x2 130x643"]
PROFILE = "4096x32:bfloat16 4096x2048:bfloat16"
ERROR_BOUND = "sum"


def matvec(vectors: np.ndarray, w: np.ndarray) -> np.ndarray:
    return vectors.T @ w
