"""O6: each step of O5, only where the shape pays for it.

A copy of an operand that is used just a few times costs more than it saves, and so do threads on a
small product. So small and skinny operands are read where they are, edges are masked in registers,
and the work is split along whichever axis is long. A thread keeps its buffers between calls.
"""

import numpy as np
from any_tile import BYTES, NOWHERE, Operand, in_place, moved, multiply_tile, packed_a, packed_b
from host import L1, L2, L3, array_at, claim_threads, makes_view, own_floats, release_threads
from microkernel import BLOCK, MR, NR
from numba import cfunc, get_num_threads, njit, prange, types
from numba.extending import register_jitable
from o5_packed import even_tile, part_shape
from packing import ceil_div, copy_padded, pack_a, pack_b, uncounted
from simd import LINE

# A row of register blocks of `a` stays in L1, a tile of `b` in L2, and a tile of `a` in L3.
TILE_K = min(64 * BLOCK.lanes, L1 // (BYTES * MR))
B_FLOATS = max(min(L2, 2**21) * 9 // 16 // BYTES, 2 * TILE_K * NR)
A_FLOATS = max(min(L3 // 4, 2**23), 2**20) // BYTES + 2 * TILE_K * MR
B_TILES = 8  # that a thread has room for
SPARE_FLOATS = 2**17
OWN_FLOATS = A_FLOATS + (B_TILES + 1) * B_FLOATS + SPARE_FLOATS

THREAD_FMAS = 2**18  # for less work than this, waking a thread costs more than it gives
CACHED = B_FLOATS // 4
FEW_ROWS = 32  # up to here `b` is streamed past `a`,
UNPACKED_ROWS = 8  # and up to here it is not even packed
MANY_ROWS = 128  # from here even a small `b` is copied, so that its loads are aligned
FEW_COLUMNS = 384  # up to here `a` is not worth packing
STREAMS = 8  # rows of `b` that can be read side by side: as many as a set of L1 has lines
BAND = 16  # rows of `b` that are packed at a time, for each 16 of `a`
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
    sums = own_spare()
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
def tile_shape(M: int, N: int, K: int, deepest: int) -> tuple[int, int, int]:
    """A shallow tile can be that much longer."""
    tile_k = even_tile(K, deepest)
    tile_m = even_tile(ceil_div(M, MR), A_FLOATS // (tile_k * MR)) * MR
    return tile_m, even_tile(ceil_div(N, NR), B_FLOATS // (tile_k * NR)) * NR, tile_k


@makes_view
def own_panels(tile_m: int, tile_n: int, tile_k: int) -> tuple[np.ndarray, np.ndarray]:
    """With a spare row, the panels of `b` do not all start in one set of the cache."""
    start = own_floats(OWN_FLOATS)
    b_panels = array_at(start + BYTES * A_FLOATS, (tile_n // NR, tile_k + 1, NR))
    return array_at(start, (tile_m // MR, tile_k, MR)), b_panels


@uncounted
def own_spare() -> int:
    return own_floats(OWN_FLOATS) + BYTES * (OWN_FLOATS - SPARE_FLOATS)


@uncounted
def multiply_streaming(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    """For a few rows of `a`. Memory is the limit, so `b` is read in shallow bands of long rows."""
    i0, i1, j0, j1, k0, k1 = box
    rows, passes = i1 - i0, ceil_div(i1 - i0, MR)
    packs_b = rows > UNPACKED_ROWS
    band = BAND * ceil_div(rows, 16) if packs_b else STREAMS
    strips = even_tile(ceil_div(j1 - j0, band * NR), max(2 * B_FLOATS // (band**2 * NR), 1))
    strip, span = strips * NR, strips * NR * band
    a_panels, b_panels = own_panels(passes * MR, span, band)
    # Rows of `c` that lie a power of two apart would fight for one set of the cache.
    sums = array_at(packed_b(b_panels).address + b_panels.nbytes, (rows, span + 3 * LINE))
    left, right = packed_a(a_panels), packed_b(b_panels)
    for jj in range(j0, j1, span):
        columns = min(span, j1 - jj)
        sums.fill(0)
        for kk in range(k0, k1, band):
            depth = min(band, k1 - kk)
            pack_a(a, i0, i1, kk, kk + depth, a_panels)
            if not packs_b:  # the hardware follows these streams, so the prefetch points at `a`
                sizes, idle = (rows, columns, depth), Operand(left.address, 0, 0, 0)
                multiply_tile(sizes, left, in_place(b, kk, jj), in_place(sums, 0, 0), WHOLE, idle)
                continue
            pack_b(b, kk, kk + depth, jj, jj + columns, b_panels, 0)
            # While each strip is multiplied, one row of the next band is fetched.
            for j in range(0, columns, strip):
                step, row = ceil_div(NR, passes), in_place(b, kk + band + j // strip, jj)
                upcoming = Operand(row.address, band * step, step, strips * band * step)
                sizes, tile = (rows, min(strip, columns - j), depth), moved(right, j * (band + 1))
                multiply_tile(sizes, left, tile, in_place(sums, 0, j), WHOLE, upcoming)
        add(c[i0:i1, jj : jj + columns], sums)


@uncounted
def multiply_narrow(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    """For one register block of columns. `a` is used once, so it is read in the longest rows."""
    i0, i1, j0, j1, k0, k1 = box
    vector = min(8, BLOCK.lanes) if j1 - j0 <= 8 else BLOCK.lanes
    width = ceil_div(j1 - j0, vector) * vector
    tile_k = even_tile(k1 - k0, B_FLOATS // width)
    panel = array_at(own_floats(OWN_FLOATS), (tile_k, width))
    for kk in range(k0, k1, tile_k):
        depth, left = min(tile_k, k1 - kk), in_place(a, i0, kk, MR * a.shape[1])
        for k in range(depth):
            copy_padded(b[kk + k, j0:j1], panel[k])
        sizes = i1 - i0, j1 - j0, depth
        multiply_tile(sizes, left, in_place(panel, 0, 0), in_place(c, i0, j0), WHOLE, NOWHERE)


@register_jitable(fastmath=True)
def multiply_column(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    """A vector across one column would be nearly empty, so here it runs along K."""
    i0, i1, _, _, k0, k1 = box
    column = array_at(in_place(b, k0, 0).address, (k1 - k0,))
    quarter = ceil_div(i1 - i0, 4)  # four rows at a time keep memory busier
    for i in range(i0, i0 + quarter):
        rows = i, i + quarter, i + 2 * quarter, i + 3 * quarter
        w, x = a[rows[0]][k0:k1], a[min(rows[1], i1 - 1)][k0:k1]
        y, z = a[min(rows[2], i1 - 1)][k0:k1], a[min(rows[3], i1 - 1)][k0:k1]
        p = q = r = s = np.float32(0)
        for k, b_k in enumerate(column):
            p, q, r, s = p + w[k] * b_k, q + x[k] * b_k, r + y[k] * b_k, s + z[k] * b_k
        for row, total in zip(rows, (p, q, r, s)):  # noqa: B905
            if row < i1:
                c[row, 0] += total


@cfunc(types.void(MATRIX, MATRIX, MATRIX, types.UniTuple(types.intp, 6)), _nrt=False)
def multiply_part(a: np.ndarray, b: np.ndarray, c: np.ndarray, box: tuple[int, ...]) -> None:
    i0, i1, j0, j1, k0, k1 = box
    M, N, K = i1 - i0, j1 - j0, k1 - k0
    is_large = K * b.shape[1] > CACHED and b.shape[1] > NR
    if b.shape[1] == 1:
        return multiply_column(a, b, c, box)
    if N <= NR and M >= MANY_ROWS:
        return multiply_narrow(a, b, c, box)
    if is_large and M <= FEW_ROWS and N > FEW_COLUMNS:
        return multiply_streaming(a, b, c, box)
    packs_b = M >= MANY_ROWS or (is_large and (M > FEW_ROWS or b.shape[1] > FEW_COLUMNS))
    packs_a = is_large and N > FEW_COLUMNS

    tile_m, tile_n, tile_k = tile_shape(M, N, K, TILE_K)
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
                multiply_tile(sizes, left, right, total, WHOLE, NOWHERE)
