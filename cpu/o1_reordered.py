"""O1: the same loops in i-k-j order.

The inner loop now runs along a row of `b` and a row of `c`. It uses every byte of the cache
lines it fetches, and its steps are independent, so the compiler can turn it into SIMD.
"""

import numpy as np
from numba import njit


@njit
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    M, K = a.shape
    N = b.shape[1]
    for i in range(M):
        for k in range(K):
            a_ik = a[i, k]
            for j in range(N):
                c[i, j] += a_ik * b[k, j]
