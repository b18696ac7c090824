"""O0: the definition of the product, with the loops in j-i-k order.

The inner loop walks down a column of `b`, so every step lands on a new cache line and uses
4 of its 64 bytes. Each addition also has to wait for the one before it.
"""

import numpy as np
from numba import njit


@njit
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    M, K = a.shape
    N = b.shape[1]
    for j in range(N):
        for i in range(M):
            for k in range(K):
                c[i, j] += a[i, k] * b[k, j]
