"""The float32 products that are too thin for splitting their operands to pay."""

from functools import cache
from math import ceil
from pathlib import Path

import cupy as cp
import numpy as np
from schedule import multiprocessors
from slices import add_slices, room_for_slices, slice_depth

THIN = 16  # so few rows or columns never pay for a split
FAIRLY_THIN = 96  # nor do these, once the other operand is large
LARGE = 2**18  # values
WIDE = 128  # the tile's long side
TILE_K = 64
THREADS = 128
RESIDENT = 4  # blocks on a multiprocessor, which hide each other's waits for memory
LEAST_DEPTH = 128


@cache
def kernel(tile_m: int, tile_n: int) -> cp.RawKernel:
    source = Path(__file__).with_suffix(".cu").read_text(encoding="utf-8-sig")
    return cp.RawKernel(source, "gemm", options=(f"-DTILE_M={tile_m}", f"-DTILE_N={tile_n}"))


def is_thin(a: cp.ndarray, b: cp.ndarray) -> bool:
    is_large = max(a.size, b.size) >= LARGE
    return min(a.shape[0], b.shape[1]) <= (FAIRLY_THIN if is_large else THIN)


def multiply_thin(a: cp.ndarray, b: cp.ndarray, c: cp.ndarray) -> None:
    (M, K), N = a.shape, b.shape[1]
    short = THIN if min(M, N) <= THIN else 2 * THIN
    tile_m, tile_n = (short, WIDE) if M <= N else (WIDE, short)
    tiles = ceil(M / tile_m) * ceil(N / tile_n)
    depth = slice_depth(K, min(RESIDENT * multiprocessors() // tiles, K // LEAST_DEPTH), TILE_K)
    slices = ceil(K / depth)
    sums = room_for_slices(c, slices)
    arguments = (a, b, sums, *map(np.int32, (M, N, K, depth)))
    kernel(tile_m, tile_n)((tiles, slices), (THREADS,), arguments)
    add_slices(sums, c)
