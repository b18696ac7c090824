"""O6: each step of O5, only where the shape pays for it.

A copy of an operand that is used just a few times costs more than it saves, and so do threads on a
small product. So small and skinny operands are read where they are, edges are masked in registers,
and the work is split along whichever axis is long. A thread keeps its buffers between calls.
"""

import numpy as np
from any_tile import BYTES, NOWHERE, Operand, in_place, multiply_tile, packed_a, packed_b
from host import L1, L2, L3, array_at, claim_threads, makes_view, own_floats, release_threads
from microkernel import BLOCK, MR, NR
from numba import cfunc, get_num_threads, njit, prange, types
from numba.extending import register_jitable
from o5_packed import even_tile, part_shape
from packing import ceil_div, pack_a, pack_b, uncounted
from simd import LINE

# A row of register blocks of `a` stays in L1, a tile of `b` in L2, and a tile of `a` in L3.
TILE_K = min(64 * BLOCK.lanes, L1 // (BYTES * MR))
B_FLOATS = max(min(L2, 2**21) * 9 // 16 // BYTES, TILE_K * NR)
TILE_M = max(min(L3 // 4 // (BYTES * TILE_K), 2048) // MR, 32) * MR
A_FLOATS = TILE_M * TILE_K
SPARE_FLOATS = 2**16
OWN_FLOATS = A_FLOATS + B_FLOATS + SPARE_FLOATS

THREAD_FMAS = 2**18  # for less work than this, waking a thread costs more than it gives
CACHED = B_FLOATS // 4
FEW_ROWS = 32  # up to here `b` is not worth packing,
FEW_COLUMNS = 384  # and up to here `a` is not
STREAMS = 32  # rows of `b` that are read side by side, where it comes from memory unpacked
STRIP = STREAMS * NR
MATRIX = types.float32[:, ::1]
WHOLE = np.array([[0, 1]])  # the one target: all of `c`, with a plus sign


@njit(nogil=True)
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    multiply(a, b, c, (0, c.shape[0], 0, c.shape[1], 0, a.shape[1]))


@uncounted
def multiply(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    """`c[i0:i1, j0:j1] += a[i0:i1, k0:k1] @ b[k0:k1, j0:j1]`, for a box of those six."""
    i0, i1, j0, j1, k0, k1 = box
    worth = (i1 - i0 + MR) * (j1 - j0 + NR) * (k1 - k0) // THREAD_FMAS  # an edge is not free
    if worth > 1 and get_num_threads() > 1 and claim_threads():
        multiply_on_threads(a, b, c, box, min(worth, get_num_threads()))
        release_threads()
    else:
        multiply_part(a, b, c, box)


@njit(parallel=True)
def multiply_on_threads(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...], threads: int
) -> None:
    i0, i1, j0, j1, k0, k1 = box
    M, N, K = i1 - i0, j1 - j0, k1 - k0
    # Parts of K each need a `c` of their own, so that is for a small one only.
    along_k = 16 * max(M, N) < K and threads * c.size <= SPARE_FLOATS
    sums = own_floats(OWN_FLOATS) + BYTES * (A_FLOATS + B_FLOATS)
    part_m, part_n = (M, N) if along_k else part_shape(M, N, threads)
    part_k = ceil_div(K, threads) if along_k else K
    down, across = ceil_div(M, part_m), ceil_div(N, part_n)
    parts = down * across * ceil_div(K, part_k)
    for part in prange(parts):
        layer, place = divmod(np.int64(part), down * across)
        i, j, k = i0 + place // across * part_m, j0 + place % across * part_n, k0 + layer * part_k
        own = (i, min(i + part_m, i1), j, min(j + part_n, j1), k, min(k + part_k, k1))
        multiply_part(a, b, cleared(sums, layer, c) if layer else c, own)
    for layer in range(1, parts if along_k else 0):
        add(c, array_at(sums + layer * c.nbytes, c.shape))


@makes_view
def cleared(sums: int, layer: int, c: np.ndarray) -> np.ndarray:
    own = array_at(sums + layer * c.nbytes, c.shape)
    own.fill(0)
    return own


@uncounted
def add(c: np.ndarray, part: np.ndarray) -> None:
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] += part[i, j]


@uncounted
def tile_shape(M: int, N: int, K: int) -> tuple[int, int, int]:
    """A shallow tile of `b` can be that much wider."""
    tile_k = even_tile(K, TILE_K)
    tile_n = even_tile(ceil_div(N, NR), B_FLOATS // (tile_k * NR)) * NR
    return even_tile(ceil_div(M, MR), TILE_M // MR) * MR, tile_n, tile_k


@makes_view
def own_panels(tile_m: int, tile_n: int, tile_k: int) -> tuple[np.ndarray, np.ndarray]:
    start = own_floats(OWN_FLOATS)
    a_panels = array_at(start + BYTES * B_FLOATS, (tile_m // MR, tile_k, MR))
    return a_panels, array_at(start, (tile_n // NR, tile_k, NR))


@uncounted
def multiply_streaming(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    """For a few rows of `a`. Memory is the limit, so `b` is fetched in long runs, a strip ahead."""
    i0, i1, j0, j1, k0, k1 = box
    rows, span = (
        i1 - i0,
        even_tile(ceil_div(j1 - j0, STRIP), SPARE_FLOATS // (STRIP * (i1 - i0))) * STRIP,
    )
    # Rows of `c` that lie a power of two apart would fight for one set of the cache.
    start, passes = own_floats(OWN_FLOATS), ceil_div(rows, MR)
    b_panels = array_at(start, (STREAMS, STREAMS, NR))
    a_panels = array_at(start + b_panels.nbytes, (passes, STREAMS, MR))
    sums = array_at(start + BYTES * B_FLOATS, (rows, span + 3 * LINE))
    for jj in range(j0, j1, span):
        columns = min(span, j1 - jj)
        sums.fill(0)
        for kk in range(k0, k1, STREAMS):
            depth = min(STREAMS, k1 - kk)
            pack_a(a, i0, i1, kk, kk + depth, a_panels)
            for j in range(0, columns, STRIP):
                k_next, j_next = (kk, j + STRIP) if j + STRIP < columns else (kk + STREAMS, 0)
                # Block q prefetches row q of the next strip, a part of it in each pass.
                step = ceil_div(NR, passes)
                upcoming = Operand(
                    in_place(b, k_next, jj + j_next).address, b.shape[1], step, STREAMS * step
                )
                sizes, left = (rows, min(STRIP, columns - j), depth), packed_a(a_panels)
                right, total = in_place(b, kk, jj + j), in_place(sums, 0, j)
                multiply_tile(sizes, left, right, total, WHOLE, packed_b(b_panels), upcoming)
        add(c[i0:i1, jj : jj + columns], sums)


@register_jitable(fastmath=True)
def multiply_column(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    """A vector across one column would be nearly empty, so here it runs along K."""
    i0, i1, _, _, k0, k1 = box
    column = array_at(in_place(b, k0, 0).address, (k1 - k0,))
    for i in range(i0, i1):
        row, total = array_at(in_place(a, i, k0).address, (k1 - k0,)), np.float32(0)
        for k in range(k1 - k0):
            total += row[k] * column[k]
        c[i, 0] += total


@cfunc(types.void(MATRIX, MATRIX, MATRIX, types.UniTuple(types.intp, 6)), _nrt=False)
def multiply_part(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    i0, i1, j0, j1, k0, k1 = box
    M, N, K = i1 - i0, j1 - j0, k1 - k0
    is_large = K * b.shape[1] > CACHED and b.shape[1] > NR
    if b.shape[1] == 1:
        return multiply_column(a, b, c, box)
    if is_large and M <= FEW_ROWS and N >= STRIP:
        return multiply_streaming(a, b, c, box)
    packs_b = is_large and (M > FEW_ROWS or b.shape[1] > FEW_COLUMNS)
    packs_a = packs_b and N > FEW_COLUMNS

    tile_m, tile_n, tile_k = tile_shape(M, N, K)
    a_panels, b_panels = own_panels(tile_m, tile_n, tile_k)
    for ii in range(i0, i1, tile_m):
        rows = min(tile_m, i1 - ii)
        for kk in range(k0, k1, tile_k):
            depth, left = min(tile_k, k1 - kk), in_place(a, ii, kk, MR * a.shape[1])
            if packs_a:
                pack_a(a, ii, ii + rows, kk, kk + depth, a_panels)
                left = packed_a(a_panels)
            for jj in range(j0, j1, tile_n):
                columns, right = min(tile_n, j1 - jj), in_place(b, kk, jj)
                if packs_b:
                    pack_b(b, kk, kk + depth, jj, jj + columns, b_panels)
                    right = packed_b(b_panels)
                sizes, total = (rows, columns, depth), in_place(c, ii, jj)
                multiply_tile(sizes, left, right, total, WHOLE, NOWHERE, NOWHERE)
