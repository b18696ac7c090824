"""Fits O9 and the levels above it to a shape: the tile, the slices of K, and the grid."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import cupy as cp
import numpy as np
from hopper import SHARED_BYTES, TILE_K, kernel, module, tensor_map
from slices import add_slices, room_for_slices, slice_depth

ROWS = 64  # of a tile, for each consumer
WARPGROUP = 128
BOX_ROWS = 16  # that one warp stores
LEAST_DEPTH = 1024  # a shallower slice would save less than adding up the slices costs


class Tile(NamedTuple):
    rows: int
    columns: int
    cluster: int = 1  # blocks, one above the other, that share their tiles of b

    def blocks(self, M: int, N: int) -> int:
        """How many it takes to cover c."""
        return ceil(M / (self.cluster * self.rows)) * self.cluster * ceil(N / self.columns)

    def compiled(self, launcher: str) -> cp.RawModule:
        return module(launcher, TILE_M=self.rows, TILE_N=self.columns, CLUSTER=self.cluster)


def multiprocessors() -> int:
    return cp.cuda.Device().attributes["MultiProcessorCount"]


def choose_tile(tiles: Sequence[Tile], M: int, N: int) -> Tile:
    """A large tile reuses more. Half of it is better only while twice as many can run at once."""
    for tile in tiles:
        if tile.rows >= M:  # a second block below it would have no rows
            tile = tile._replace(cluster=1)
        if 2 * tile.blocks(M, N) > multiprocessors():
            return tile
    return tiles[-1]


def multiply(
    compiled: cp.RawModule, tile: Tile, a: cp.ndarray, b: cp.ndarray, c: cp.ndarray, *more: object
) -> None:
    """Launch a level's `gemm` on planes of a and b. It takes `more` as its last arguments."""
    (M, N), K = c.shape, b.shape[1]
    blocks = tile.blocks(M, N)
    depth = slice_depth(K, min(multiprocessors() // blocks, K // LEAST_DEPTH), TILE_K)
    slices = ceil(K / depth)
    # A block stays for many jobs, so one on each multiprocessor is enough.
    clusters = max(min(blocks * slices, multiprocessors()) // tile.cluster, 1)
    threads = (tile.rows // ROWS + 1) * WARPGROUP

    sums = room_for_slices(c, slices)
    a_map = tensor_map(a, K, tile.rows)
    b_map = tensor_map(b, N, TILE_K)
    # TMA needs each row to start on 16 bytes. Otherwise the kernel ignores the third map.
    has_c_map = N % 4 == 0 and sums.data.ptr % 16 == 0
    c_map = tensor_map(sums.reshape(slices, M, N), N, BOX_ROWS) if has_c_map else b_map
    arguments = (
        a_map,
        b_map,
        c_map,
        np.int32(has_c_map),
        sums,
        *map(np.int32, (M, N, K, depth)),
        *more,
    )
    grid = (clusters * tile.cluster,)
    kernel(compiled, "gemm")(grid, (threads,), arguments, shared_mem=SHARED_BYTES)
    add_slices(sums, c)
