"""O7: Strassen's seven products in place of eight, one or two levels deep.

O6 runs near the FMA peak, so only fewer multiplications can beat it. Each product takes sums of
quadrants of `a` and `b`, and goes to one or two quadrants of `c`. The sums are made while packing,
so only tiles of them exist (Huang, Smith, Henry and van de Geijn, "Strassen's Algorithm Reloaded",
SC16), and their terms come from memory while the FMAs run. Its error is bounded only by norms.
"""

from typing import NamedTuple

import numpy as np
import o6_by_shape
from any_tile import multiply_tile, wish_for
from balance import measure_balance
from block_sums import BlockSum, gather, part, scatter, wish_for_terms
from buffers import (
    A_FLOATS,
    SHARED_FLOATS,
    TILE_K,
    WIDE_B_FLOATS,
    as_rows,
    borrowed,
    own_a_tile,
    own_spare,
    own_wishes,
    shared_panels,
)
from host import task, threads_for
from numba import get_num_threads, njit, types
from packing import ceil_div, clear
from products import terms_of
from registers import MR, NR, fence
from sharing import even_tile, part_of, pieces_of
from simd import GEMM, MATRIX, PANELS, counted, uncounted

ERROR_BOUND = "strassen"
# A level saves n³ flops for n² more bytes of sums, so where it starts to pay follows the balance.
SMALLEST_BLOCK = min(max(round(160 * measure_balance()), 640), 1920)
FALLBACK = "o6_by_shape", 2 * SMALLEST_BLOCK  # so that a report does not rank the two below it
# A result now goes to several places, so it should go seldom.
DEEPEST = min(2 * TILE_K, 1024) * 9 // 8
TALLEST = A_FLOATS // 2 // DEEPEST


@uncounted
def pack_sums(b: BlockSum, panels: np.ndarray) -> None:
    for k in range(0, b.rows, MR):
        for q in range(ceil_div(b.columns, NR)):
            gather(panels[q, k:], part(b, k, q * NR, MR, NR), is_shared=True)


@uncounted
def multiply_sums(
    a: BlockSum, b_panels: np.ndarray, c: BlockSum, next_b: BlockSum, next_panels: np.ndarray
) -> None:
    """O6's inner loops, for one tile of `a`. Each turn of them also packs a piece of `next_b`."""
    depth, wishes = a.columns, own_wishes()
    a_sums = own_a_tile(a.rows, depth)
    tile_n = even_tile(c.columns, WIDE_B_FLOATS // depth, NR)
    rows_of_blocks = ceil_div(a.rows, MR)
    turns = rows_of_blocks * ceil_div(c.columns, tile_n)
    height, width, across = pieces_of(next_b.rows, next_b.columns, turns)
    b_share = ceil_div(depth, rows_of_blocks)
    turn = 0
    for jj in range(0, c.columns, tile_n):
        following = b_panels[(jj + tile_n) // NR : (jj + 2 * tile_n) // NR]
        for row, i in enumerate(range(0, a.rows, MR)):
            a_rows, c_rows = a_sums[i : i + MR], part(c, i, jj, MR, tile_n)
            top, left = turn // across * height, turn % across * width
            piece = part(next_b, top, left, height, width)
            count = wish_for_terms(c_rows, wishes, 0)
            count = wish_for(a_sums[i + MR : i + 2 * MR], wishes, count)
            count = wish_for(as_rows(following, row * b_share, b_share), wishes, count)
            count = wish_for_terms(piece, wishes, count)
            if jj == 0:  # the sums of `a` are made when they are first needed
                gather(a_rows, part(a, i, 0, MR, depth), is_shared=False)
                count = wish_for_terms(part(a, i + MR, 0, MR, depth), wishes, count)

            product = own_spare(c_rows.rows, c_rows.columns)
            clear(product)
            multiply_tile(a_rows, b_panels[jj // NR :], product, wishes[:count])
            scatter(c_rows, product)
            pack_sums(piece, next_panels[left // NR :, top:])
            turn += 1


class Plan(NamedTuple):
    """A step multiplies by one tile of one product's sum of `b`."""

    levels: int
    m: int  # this and the next two are the sizes of a block
    n: int
    k: int
    tile_n: int
    tile_k: int
    steps: int


@uncounted
def plan_for(M: int, N: int, K: int) -> Plan:
    levels = 2 if min(M, N, K) >= 4 * SMALLEST_BLOCK else 1
    m, n, k = ceil_div(M, 2**levels), ceil_div(N, 2**levels), ceil_div(K, 2**levels)
    tile_k = even_tile(k, DEEPEST, 1)
    tile_n = even_tile(n, SHARED_FLOATS // (tile_k + 1), NR)
    steps = 7**levels * ceil_div(n, tile_n) * ceil_div(k, tile_k)
    return Plan(levels, m, n, k, tile_n, tile_k, steps)


@counted
def sums_in(
    plan: Plan, step: int, a: np.ndarray, b: np.ndarray, c: np.ndarray
) -> tuple[BlockSum, BlockSum, BlockSum]:
    """The parts of the three matrices that a step takes. Outside the plan, they have no columns."""
    levels, m, n, k, tile_n, tile_k, steps = plan
    product, tile = divmod(step % steps, steps // 7**levels)
    across, deep = divmod(tile, ceil_div(k, tile_k))
    jj, kk = across * tile_n, deep * tile_k
    columns = tile_n if 0 <= step < steps else 0
    a_sum = BlockSum(a, terms_of(levels, product, 0), m, k, rows=m, columns=k)
    b_sum = BlockSum(b, terms_of(levels, product, 1), k, n, rows=k, columns=n)
    c_sum = BlockSum(c, terms_of(levels, product, 2), m, n, rows=m, columns=n)
    return (
        part(a_sum, 0, kk, m, tile_k),
        part(b_sum, kk, jj, tile_k, columns),
        part(c_sum, 0, jj, m, columns),
    )


STEP = MATRIX, MATRIX, MATRIX, PANELS, PANELS, types.intp


@task(*STEP)
def share(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, b_panels: np.ndarray, next_panels: np.ndarray,
    step: int, thread: int, threads: int,
) -> None:  # fmt: skip
    """A thread multiplies its own rows, and packs its part of the next step's `b` for all threads.

    So each sum is made once. Strips of columns would put several threads in each page of `c`,
    where one core's prefetcher takes the lines that another is about to write.
    """
    plan = plan_for(len(a), b.shape[1], len(b))
    a_tiles, _, c_tiles = sums_in(plan, step, a, b, c)
    _, next_b, _ = sums_in(plan, step + 1, a, b, c)
    own_tiles = ceil_div(plan.m, threads * TALLEST)
    for tile in range(thread * own_tiles, (thread + 1) * own_tiles):
        top, bottom = part_of(plan.m, MR, tile, threads * own_tiles)
        own_a = part(a_tiles, top, 0, bottom - top, plan.tile_k)
        own_c = part(c_tiles, top, 0, bottom - top, plan.tile_n)
        first, end = part_of(next_b.rows, MR, tile, threads * own_tiles)
        own_b = part(next_b, first, 0, end - first, plan.tile_n)
        if own_c.rows and own_c.columns:
            multiply_sums(own_a, b_panels, own_c, own_b, next_panels[:, first:])
        else:
            pack_sums(own_b, next_panels[:, first:])
    fence()


SHARE = share.address
on_threads = threads_for(*STEP)


@njit(GEMM, nogil=True)
def gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    (M, K), N = a.shape, b.shape[1]
    if min(M, N, K) < 2 * SMALLEST_BLOCK:
        o6_by_shape.gemm(a, b, c)
        return
    plan = plan_for(M, N, K)
    matrices = borrowed(a), borrowed(b), borrowed(c)
    b_panels = shared_panels(plan.tile_k, plan.tile_n, 0)
    next_panels = shared_panels(plan.tile_k, plan.tile_n, 1)
    for step in range(-1, plan.steps):  # the first only packs
        on_threads(SHARE, (*matrices, b_panels, next_panels, step), get_num_threads())
        b_panels, next_panels = next_panels, b_panels
