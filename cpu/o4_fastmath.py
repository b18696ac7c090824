"""O4: O3's loops, compiled with fast-math.

Strict IEEE arithmetic rounds each product before adding it. Fast-math lets the compiler fuse the
two into one FMA instruction, which halves the arithmetic in the inner loop.
"""

import numpy as np
from numba import njit, prange

TILE_M = 32
TILE_K = 128
TILE_N = 1024


@njit(parallel=True, fastmath=True)
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    M, K = a.shape
    N = b.shape[1]
    for tile in prange((M + TILE_M - 1) // TILE_M):  # prange has no step, so count the tiles
        ii = tile * TILE_M
        for jj in range(0, N, TILE_N):
            for kk in range(0, K, TILE_K):
                for i in range(ii, min(ii + TILE_M, M)):
                    add_rows(a[i, kk : kk + TILE_K], b[kk:], jj, c[i, jj : jj + TILE_N])


@njit(fastmath=True)
def add_rows(a_row: np.ndarray, b: np.ndarray, jj: int, c_row: np.ndarray) -> None:
    """`c_row += a_row @ b[: len(a_row), jj : jj + len(c_row)]`."""
    whole = len(a_row) // 4 * 4
    for k in range(0, whole, 4):
        a0, a1, a2, a3 = a_row[k], a_row[k + 1], a_row[k + 2], a_row[k + 3]
        b0, b1, b2, b3 = b[k, jj:], b[k + 1, jj:], b[k + 2, jj:], b[k + 3, jj:]
        for j in range(len(c_row)):
            c_row[j] += a0 * b0[j] + a1 * b1[j] + a2 * b2[j] + a3 * b3[j]
    for k in range(whole, len(a_row)):
        a0, b0 = a_row[k], b[k, jj:]
        for j in range(len(c_row)):
            c_row[j] += a0 * b0[j]
