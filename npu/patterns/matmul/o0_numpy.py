"""O0: the algorithm in NumPy, in the tiles that the Tensor engine takes.

One product sums over at most 128 rows, and gives at most 128 × 512 results, in float32.
"""

import numpy as np

TILE_M, TILE_N, TILE_K = 128, 512, 128


def matmul(a_t: np.ndarray, b: np.ndarray) -> np.ndarray:
    (K, M), (_, N) = a_t.shape, b.shape
    c = np.empty((M, N), b.dtype)
    for m in range(0, M, TILE_M):
        for n in range(0, N, TILE_N):
            total = np.zeros_like(c[m : m + TILE_M, n : n + TILE_N], np.float32)
            for k in range(0, K, TILE_K):
                a_tile = a_t[k : k + TILE_K, m : m + TILE_M].astype(np.float32)
                b_tile = b[k : k + TILE_K, n : n + TILE_N].astype(np.float32)
                total += a_tile.T @ b_tile
            c[m : m + TILE_M, n : n + TILE_N] = total
    return c
