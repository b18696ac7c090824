"""The tiles that fit this host's caches, and the room that each thread keeps for them."""

import numpy as np
from host import L1, L2, L3, array_at, own_floats
from packing import ceil_div
from registers import LANES, MR, NR, address
from sharing import even_tile
from simd import BYTES, LINE, counted, uncounted

# A row of register blocks of `a` stays in L1, a tile of `b` in L2, and a tile of `a` in L3.
TILE_K = min(64 * LANES, L1 // MR)
B_FLOATS = max(min(L2, 2**19) * 9 // 16, 2 * TILE_K * NR)
# O7's tiles are deep. In 512 KiB of L2 their rows would be too short, so they spread to L3.
WIDE_B_FLOATS = B_FLOATS * (4 if L2 <= 2**17 else 1)
A_FLOATS = max(min(L3 // 4, 2**21), 2**18)
SHARED_FLOATS = A_FLOATS * 9 // 8 // LINE * LINE  # each of two tiles of `b` that O7's threads share
SPARE_FLOATS = 2**17
MOST_WISHES = 2**12

# A tile of `a` has room to be padded, and one of `b` to be a whole band of O6's.
_A, _B, _SHARED, _SPARE, _WISHES, _END = np.cumsum(
    [0, 2 * A_FLOATS, 4 * B_FLOATS, 2 * SHARED_FLOATS, SPARE_FLOATS, 2 * MOST_WISHES]
).tolist()


@uncounted
def tile_shape(M: int, N: int, K: int, deepest: int) -> tuple[int, int, int]:
    """A shallow tile can be that much longer."""
    tile_k = even_tile(K, deepest, 1)
    tile_m = even_tile(M, A_FLOATS // max(tile_k, 2 * LINE), MR)
    return tile_m, even_tile(N, B_FLOATS // tile_k, NR), tile_k


@counted
def own_a_tile(rows: int, columns: int) -> np.ndarray:
    return _padded(_A, rows, columns)


@counted
def own_b_panels(depth: int, columns: int) -> np.ndarray:
    return _panels(_B, depth, columns)


@counted
def shared_panels(depth: int, columns: int, which: int) -> np.ndarray:
    """The first or the second. The calling thread lends them to the others."""
    return _panels(_SHARED + which * SHARED_FLOATS, depth, columns)


@counted
def own_spare(rows: int, columns: int) -> np.ndarray:
    return _padded(_SPARE, rows, columns)


@counted
def own_wishes() -> np.ndarray:
    return array_at(np.intp, own_floats(_END) + BYTES * _WISHES, (MOST_WISHES,), (1,))


@counted
def borrowed(matrix: np.ndarray) -> np.ndarray:
    """The same memory with no owner, so that threads do not fight over its count of references."""
    steps = matrix.strides[0] // BYTES, 1
    return array_at(np.float32, address(matrix, 0, 0), matrix.shape, steps)


@counted
def as_panels(b: np.ndarray) -> np.ndarray:
    """`b` where it lies, indexed as if it were packed."""
    shape = ceil_div(b.shape[1], NR), len(b), NR
    return array_at(np.float32, address(b, 0, 0), shape, (NR, b.strides[0] // BYTES, 1))


@counted
def as_rows(panels: np.ndarray, first: int, depth: int) -> np.ndarray:
    """Some steps of K, with each panel's as one row."""
    steps = panels[:, first : first + depth]
    shape = len(steps), steps.shape[1] * steps.shape[2]
    return array_at(np.float32, steps.ctypes.data, shape, (steps.strides[0] // BYTES, 1))


@uncounted
def padded_width(columns: int) -> int:
    """An odd count of lines, so that rows do not fight for one set of the cache."""
    return (ceil_div(columns, LINE) | 1) * LINE


@counted
def _padded(offset: int, rows: int, columns: int) -> np.ndarray:
    start = own_floats(_END) + BYTES * offset
    return array_at(np.float32, start, (rows, columns), (padded_width(columns), 1))


@counted
def _panels(offset: int, depth: int, columns: int) -> np.ndarray:
    """With a spare row, panels do not start in one set of the cache."""
    start = own_floats(_END) + BYTES * offset
    count, width = ceil_div(columns, NR), min(ceil_div(columns, LANES) * LANES, NR)
    return array_at(np.float32, start, (count, depth, width), ((depth + 1) * width, width, 1))
