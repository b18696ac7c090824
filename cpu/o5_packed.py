"""O5: packed panels and a register microkernel.

O4 loads and stores a vector of `c` for every FMA. Here an MR x NR block of `c` stays in
registers for a whole tile of K, so each value loaded feeds several FMAs. The tiles of `a` and
`b` are first packed into the order in which they will be read, so that they stream from cache.
"""

import numpy as np
from microkernel import BLOCK, MR, NR, microkernel
from numba import get_num_threads, njit, prange
from packing import ceil_div, empty_panels, pack_a, pack_b, uncounted

# A packed tile of `b` (TILE_K x TILE_N) stays in L2, and one of `a` (TILE_M x TILE_K) in L3.
# CPUs with wider vectors have larger L2 caches.
TILE_M = 2048
TILE_N = 144
TILE_K = 64 * BLOCK.lanes


@njit(parallel=True)
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    M, N = c.shape
    part_m, part_n = part_shape(M, N, get_num_threads())
    parts_across = ceil_div(N, part_n)
    # A thread packs for itself and owns its part of `c`, so it never waits for another.
    for part in prange(ceil_div(M, part_m) * parts_across):
        i0 = np.int64(part) // parts_across * part_m
        j0 = np.int64(part) % parts_across * part_n
        multiply_part(a, b, c, i0, min(i0 + part_m, M), j0, min(j0 + part_n, N))


@uncounted
def part_shape(M: int, N: int, threads: int) -> tuple[int, int]:
    """Share `c` among the threads in parts as square as can be, which packs the least."""
    best_m, best_n = M, N
    for down in range(1, threads + 1):
        if threads % down == 0:
            m, n = ceil_div(M, down), ceil_div(N, threads // down)
            if m + n <= best_m + best_n:
                best_m, best_n = m, n
    return ceil_div(best_m, MR) * MR, ceil_div(best_n, NR) * NR


@uncounted
def even_tile(size: int, limit: int) -> int:
    """The smallest tile that covers `size` in as few steps as `limit` does."""
    return ceil_div(size, ceil_div(size, limit))


@njit
def multiply_part(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, i0: int, i1: int, j0: int, j1: int
) -> None:
    """`c[i0:i1, j0:j1] += a[i0:i1] @ b[:, j0:j1]`, a tile at a time."""
    K = a.shape[1]
    tile_m = ceil_div(even_tile(i1 - i0, TILE_M), MR) * MR
    tile_k = even_tile(K, TILE_K)
    a_panels = empty_panels(tile_m // MR, tile_k, MR)
    b_panels = empty_panels(ceil_div(TILE_N, NR), tile_k, NR)
    edge = np.empty((MR, NR), np.float32)
    for ii in range(i0, i1, tile_m):
        i_end = min(ii + tile_m, i1)
        for kk in range(0, K, tile_k):
            k_end = min(kk + tile_k, K)
            pack_a(a, ii, i_end, kk, k_end, a_panels)
            for jj in range(j0, j1, TILE_N):
                j_end = min(jj + TILE_N, j1)
                pack_b(b, kk, k_end, jj, j_end, b_panels)
                multiply_tile(a_panels, b_panels, k_end - kk, c[ii:i_end, jj:j_end], edge)


@uncounted
def multiply_tile(
    a_panels: np.ndarray, b_panels: np.ndarray, depth: int, c: np.ndarray, edge: np.ndarray
) -> None:
    """Add the product of two packed tiles to `c`, a register block at a time."""
    for p in range(ceil_div(c.shape[0], MR)):
        for q in range(ceil_div(c.shape[1], NR)):
            block = c[p * MR : (p + 1) * MR, q * NR : (q + 1) * NR]
            if block.shape == (MR, NR):
                microkernel(a_panels[p], b_panels[q, :depth], block)
            else:  # the microkernel writes whole blocks, so a ragged one goes through `edge`
                edge[:] = 0
                microkernel(a_panels[p], b_panels[q, :depth], edge)
                for i in range(block.shape[0]):
                    for j in range(block.shape[1]):
                        block[i, j] += edge[i, j]
