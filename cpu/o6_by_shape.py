"""O6: each step of O5, only where the shape pays for it.

A copy of an operand that is used just a few times costs more than it saves, and so do threads on a
small product. So small and skinny operands are read where they are, edges are masked in registers,
and the work is split along whichever axis is long. A thread keeps its buffers between calls.
"""

import numpy as np
from any_tile import multiply_tile, wish_for
from buffers import (
    B_FLOATS,
    SPARE_FLOATS,
    TILE_K,
    as_panels,
    own_a_tile,
    own_b_panels,
    own_spare,
    own_wishes,
    padded_width,
    tile_shape,
)
from dots import DOT_COLUMNS, multiply_by_dots
from host import L2, separate, task, threads_for
from numba import get_num_threads, njit
from packing import add, clear, copy, pack_b
from registers import LANES, MR, NR, add_outer_product, add_to, address, prefetch, zeros
from sharing import even_tile, share_of
from simd import BYTES, GEMM, LINE, MATRIX, Registers, uncounted

OPERANDS = MATRIX, MATRIX, MATRIX
THREAD_FMAS = 2**16 * LANES  # for less work than this, waking a thread costs more than it gives
FEW_ROWS = 32  # up to here `b` is streamed past `a`
FEWEST_ROWS = MR  # and up to here it is read in a single pass
MANY_ROWS = 16 * MR  # from here even a small `b` is packed, so that its loads are aligned
FEW_COLUMNS = 384  # up to here `a` is not worth copying
STREAMS = 8  # rows of `b` that can be read side by side: as many as a set of L1 has lines
ROW = Registers(rows=1, vectors=4, lanes=LANES)
ROW_WIDTH = ROW.vectors * LANES
ROW_LOOKAHEAD = 6 * LINE
# A block one line wide does too little with that line to hide a miss. It gets large, packed bands.
PACKS_BANDS = NR <= LINE
DEEP_BAND, BAND_FLOATS = (4 * STREAMS, 5 * B_FLOATS) if PACKS_BANDS else (2 * STREAMS, B_FLOATS)


@uncounted
def multiply_tiled(a: np.ndarray, b: np.ndarray, c: np.ndarray, is_b_large: bool) -> None:
    """O5's loops, with each copy left out unless it is used often enough."""
    (M, K), N = a.shape, b.shape[1]
    copies_a = is_b_large and N > FEW_COLUMNS
    packs_b = M >= MANY_ROWS or (is_b_large and M > MR)
    # One block of columns uses `a` only once, so its rows may as well be read in long runs.
    tile_m, tile_n, tile_k = tile_shape(M, N, K, B_FLOATS // NR if N <= NR else TILE_K)
    wishes = own_wishes()
    for ii in range(0, M, tile_m):
        for kk in range(0, K, tile_k):
            a_tile = a[ii : ii + tile_m, kk : kk + tile_k]
            if copies_a:
                a_tile, source = own_a_tile(*a_tile.shape), a_tile
                copy(a_tile, source)
            for jj in range(0, N, tile_n):
                b_tile = b[kk : kk + tile_k, jj : jj + tile_n]
                b_panels, c_tile = as_panels(b_tile), c[ii : ii + tile_m, jj : jj + tile_n]
                if packs_b:
                    b_panels = own_b_panels(*b_tile.shape)
                    pack_b(b_tile, b_panels)
                if not copies_a:
                    multiply_tile(a_tile, b_panels, c_tile, wishes[:0])
                    continue
                for i in range(0, len(c_tile), MR):
                    here, below = slice(i, i + MR), slice(i + MR, i + 2 * MR)
                    count = wish_for(c_tile[below], wishes, 0)
                    count = wish_for(a_tile[below], wishes, count)
                    multiply_tile(a_tile[here], b_panels, c_tile[here], wishes[:count])


@uncounted
def multiply_streaming(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """For a few rows of `a`. Memory is the limit, so `b` is read in shallow bands of long rows."""
    (M, K), N = a.shape, b.shape[1]
    # In one pass the hardware follows each row. Later passes would leave memory idle.
    band, looks_ahead = (DEEP_BAND, True) if M > FEWEST_ROWS else (STREAMS, False)
    tile_n, wishes = even_tile(N, BAND_FLOATS // (2 * band + M), NR), own_wishes()
    for jj in range(0, N, tile_n):
        b_tile, c_tile = b[:, jj : jj + tile_n], c[:, jj : jj + tile_n]
        for kk in range(0, K, band):
            here, below = slice(kk, kk + band), slice(kk + band, kk + 2 * band)
            b_panels = as_panels(b_tile[here])
            if looks_ahead and PACKS_BANDS:
                b_panels = own_b_panels(*b_tile[here].shape)
                pack_b(b_tile[here], b_panels)
            count = wish_for(b_tile[below], wishes, 0) if looks_ahead else 0
            multiply_tile(a[:, here], b_panels, c_tile, wishes[:count])


@uncounted
def multiply_row(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """For one row of `a`, and whole blocks of columns. A microkernel would be mostly empty."""
    whole = len(b) - len(b) % STREAMS
    for kk in range(0, whole, STREAMS):
        a_band, b_band = a[:, kk:], b[kk:]
        for j in range(0, b.shape[1], ROW_WIDTH):
            totals, b_block = zeros(ROW), b_band[:, j:]
            for k in range(STREAMS):  # a constant, so that this loop unrolls
                totals = add_outer_product(totals, a_band, b_block, k)
                for line in range(0, ROW_WIDTH, LINE):
                    prefetch(address(b_block, k, line + ROW_LOOKAHEAD))
            add_to(c, 0, j, 1, totals)
    if whole < len(b):
        multiply_tile(a[:, whole:], as_panels(b[whole:]), c, own_wishes()[:0])


@separate(*OPERANDS)
def multiply(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """One thread's work, by its shape."""
    (M, K), N = a.shape, b.shape[1]
    if M == 1:
        whole = N - N % ROW_WIDTH
        multiply_row(a, b[:, :whole], c[:, :whole])
        b, c, N = b[:, whole:], c[:, whole:], N - whole
    edge = N % LANES
    is_a_cached = M >= 2 * MR and K >= 4 * LANES and M * K <= L2 // 2
    if 0 < edge <= DOT_COLUMNS and (edge == N or is_a_cached):
        multiply_by_dots(a, b[:, N - edge :], c[:, N - edge :])
        b, c, N = b[:, : N - edge], c[:, : N - edge], N - edge
    is_b_large = K * b.strides[0] // BYTES > B_FLOATS // 4 and N > NR
    if is_b_large and M <= FEW_ROWS and N > FEW_COLUMNS:
        multiply_streaming(a, b, c)
    elif M and N and K:
        multiply_tiled(a, b, c, is_b_large)


@task(*OPERANDS)
def share_of_c(a: np.ndarray, b: np.ndarray, c: np.ndarray, thread: int, threads: int) -> None:
    top, bottom, left, right = share_of(*c.shape, thread, threads)
    if top < bottom and left < right:
        multiply(a[top:bottom], b[:, left:right], c[top:bottom, left:right])


@task(*OPERANDS)
def share_of_k(a: np.ndarray, b: np.ndarray, layers: np.ndarray, thread: int, threads: int) -> None:
    M, K = a.shape
    start, stop = K * thread // threads, K * (thread + 1) // threads
    multiply(a[:, start:stop], b[start:stop], layers[thread * M : (thread + 1) * M])


SHARE_OF_C, SHARE_OF_K = share_of_c.address, share_of_k.address
on_threads = threads_for(*OPERANDS)


@njit(GEMM, nogil=True)
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    (M, K), N = a.shape, b.shape[1]
    worth = (M + MR) * (N + NR) * K // THREAD_FMAS  # an edge is not free
    threads = min(worth, get_num_threads()) if worth > 1 else 1
    if threads == 1:
        multiply(a, b, c)
    elif 16 * max(M, N) < K and threads * M * padded_width(N) <= SPARE_FLOATS:
        # Shares of K each need a `c` of their own, so that is for a small one only.
        layers = own_spare(threads * M, N)
        clear(layers)
        on_threads(SHARE_OF_K, (a, b, layers), threads)
        for top in range(0, len(layers), M):
            add(c[:, :], 1, layers[top:])
    else:
        on_threads(SHARE_OF_C, (a, b, c), threads)
