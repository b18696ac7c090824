"""O2: the k and j loops in tiles.

O1 reads all of `b` for every row of `a`, so once `b` outgrows the caches it comes from memory
M times. Here one tile of `b` stays in cache while every row of `a` passes over it.
"""

import numpy as np
from numba import njit

TILE_K = 128
TILE_N = 1024
SWEEP = {"TILE_K": [8, 32, 128], "TILE_N": [64, 256, 1024]}


@njit
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    M, K = a.shape
    N = b.shape[1]
    for jj in range(0, N, TILE_N):
        for kk in range(0, K, TILE_K):
            for i in range(M):
                # Slice, then count from 0: `range(jj, ...)` might be negative as far as Numba
                # knows, and the test for a wrapped index would cost the loop its SIMD.
                c_row = c[i, jj : jj + TILE_N]
                for k in range(kk, min(kk + TILE_K, K)):
                    a_ik, b_row = a[i, k], b[k, jj:]
                    for j in range(len(c_row)):
                        c_row[j] += a_ik * b_row[j]
