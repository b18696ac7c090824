"""A matrix product. A arrives transposed, as the Tensor engine wants it: (K, M) and (K, N)."""

import numpy as np

ONE_TILE = ["128x128 128x512"]
MANY_TILES = ["384x256 384x1024"]
RAGGED = ["1x1 1x1", "130x257 130x515", "1030x130 1030x3", "3x1027 3x1029"]
PROFILE = "8192x4096:bfloat16 8192x8192:bfloat16"
ERROR_BOUND = "sum"
CAVEAT = (
    "AWS measured 1.2× for hoisting the loads of A alone, with a 2024 compiler. The model shows no "
    "gain for that, since it keeps tiles that an affine_range reloads. O5 gains by keeping B's."
)


def matmul(a_t: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a_t.T @ b
