"""O11: float32 as two scaled float16 parts. It needs an H100."""

from math import ceil

import cupy as cp
import numpy as np
from hopper import empty_planes, kernel
from schedule import Tile, choose_tile, multiply
from thin import is_thin, multiply_thin

ARCH = "sm_90a"
ERROR_BOUND = "split"
# A thread holds a stage's sums beside its totals, which leaves no room for O9's widest tile.
TILES = (Tile(128, 128, cluster=2), Tile(128, 64), Tile(64, 64))
PARTS = 2
THREADS = 256
NEIGHBOURS = 4  # values that one thread splits
RUN = 32  # values that one thread looks through for a peak
PADDING = 256  # of the peaks: as far as a cluster's tiles can reach past an edge


def gemm(a: cp.ndarray, b: cp.ndarray, c: cp.ndarray) -> None:
    if is_thin(a, b):
        multiply_thin(a, b, c)
        return
    tile = choose_tile(TILES, *c.shape)
    compiled = tile.compiled(__file__)
    peaks = find_peaks(compiled, a, b)
    a_parts, b_parts = split(compiled, a, b, peaks)
    multiply(compiled, tile, a_parts, b_parts, c, peaks)


def find_peaks(compiled: cp.RawModule, a: cp.ndarray, b: cp.ndarray) -> cp.ndarray:
    """The bits of the largest size in each row of a, and then in each column of b."""
    (M, K), N = a.shape, b.shape[1]
    peaks = cp.zeros(M + N + PADDING, "uint32")
    a_threads = M * ceil(K / (RUN * 32)) * 32
    b_threads = N * ceil(K / RUN)
    arguments = (a, b, peaks, *map(np.int32, (M, N, K)), np.uint32(a_threads))
    blocks = ceil((a_threads + b_threads) / THREADS)
    kernel(compiled, "find_peaks")((blocks,), (THREADS,), arguments)
    return peaks


def split(
    compiled: cp.RawModule, a: cp.ndarray, b: cp.ndarray, peaks: cp.ndarray
) -> tuple[cp.ndarray, cp.ndarray]:
    (M, K), N = a.shape, b.shape[1]
    a_parts = empty_planes(PARTS, M, K)
    b_parts = empty_planes(PARTS, K, N)
    a_threads = a_parts.size // PARTS // NEIGHBOURS
    b_threads = b_parts.size // PARTS // NEIGHBOURS
    arguments = (a, b, a_parts, b_parts, *map(np.int32, (M, N, K)), np.uint32(a_threads), peaks)
    kernel(compiled, "split")((ceil((a_threads + b_threads) / THREADS),), (THREADS,), arguments)
    return a_parts, b_parts
