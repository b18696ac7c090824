"""O5's microkernel for a tile of any size, which also fetches what will be needed next.

A wish is the address of a few cache lines. Asked for all at once, they would hold up the loads that
feed the FMAs, so the microkernel asks for one wish every few steps of K.
"""

from typing import Any

import numpy as np
from host import call, separate
from numba import types
from packing import ceil_div
from registers import (
    BLOCK,
    LANES,
    MR,
    NR,
    add_outer_product,
    add_to,
    address,
    prefetch_block,
    prefetch_to_l2,
    zeros,
)
from simd import BYTES, LINE, MATRIX, PANELS, Registers, uncounted

WISH = 4 * LINE * BYTES
_ARGUMENTS = MATRIX, PANELS, MATRIX, types.intp[:]


@uncounted
def grant(wish: int) -> None:
    for offset in range(0, WISH, LINE * BYTES):
        prefetch_to_l2(wish + offset)


def microkernel_for(block: Registers) -> Any:
    rows = block.rows

    @separate(*_ARGUMENTS)
    def microkernel(a: np.ndarray, b_panels: np.ndarray, c: np.ndarray, wishes: np.ndarray) -> None:
        blocks = ceil_div(len(c), rows) * len(b_panels)
        depth, share = a.shape[1], len(wishes) // blocks if len(wishes) else 0
        gap, granted = depth // (share + 1) if share else 0, 0
        for i in range(0, len(c), rows):
            a_rows = a[i:]
            for q in range(len(b_panels)):
                prefetch_block(block, c, i, q * NR)
                totals, k = zeros(block), 0
                for wish in range(share + 1):
                    for _ in range(gap if wish < share else depth - k):
                        totals = add_outer_product(totals, a_rows, b_panels[q], k)
                        k += 1
                    if wish < share:
                        grant(wishes[granted])
                        granted += 1
                add_to(c, i, q * NR, 1, totals)

    return microkernel


def blocks_of(rows: int) -> list[Registers]:
    """A whole one, and then those for an edge of half a vector, of one, of two, and so on."""
    widths = [(1, LANES // 2), *((n + 1, LANES) for n in range(BLOCK.vectors))]
    edges = (Registers(rows, vectors, lanes, is_ragged=True) for vectors, lanes in widths)
    return [Registers(rows, BLOCK.vectors, LANES), *edges]


HEIGHTS = (6, 4, 2) if MR == 6 else (MR, MR // 2, 1)  # so that 8, 16 and 32 rows divide evenly
_MICROKERNELS = [[microkernel_for(block) for block in blocks_of(rows)] for rows in HEIGHTS]
_ADDRESSES = np.array([[kernel.address for kernel in row] for row in _MICROKERNELS])


@uncounted
def multiply_tile(a: np.ndarray, b_panels: np.ndarray, c: np.ndarray, wishes: np.ndarray) -> None:
    """`c += a @ b`. The wishes are granted while it runs."""
    whole, rest = divmod(c.shape[1], NR)
    last = len(c) % MR  # these rows take the lowest block that holds them
    last_height = 2 if last <= HEIGHTS[2] else 1 if last <= HEIGHTS[1] else 0
    for height, top, bottom in ((0, 0, len(c) - last), (last_height, len(c) - last, len(c))):
        a_rows, c_rows = a[top:bottom], c[top:bottom]
        if top < bottom and whole:
            call(_ADDRESSES[height, 0], (a_rows, b_panels[:whole], c_rows, wishes))
            wishes = wishes[:0]
        if top < bottom and rest:
            edge = b_panels[whole : whole + 1, :, :rest], c_rows[:, whole * NR :]
            width = 1 if rest <= LANES // 2 else 1 + ceil_div(rest, LANES)
            call(_ADDRESSES[height, width], (a_rows, *edge, wishes))


@uncounted
def wish_for(tile: np.ndarray, wishes: np.ndarray, count: int) -> int:
    """Adds the tile to the first `count` wishes, and returns their new count."""
    if tile.shape[1] == 0:
        return count
    per_row = ceil_div(BYTES * (tile.shape[1] + LINE - 1), WISH)  # a row may start inside a line
    rows = min(len(tile), (len(wishes) - count) // per_row)
    for i in range(rows):
        start, row_wishes = address(tile, i, 0), wishes[count + i * per_row :]
        for wish in range(per_row):
            row_wishes[wish] = start + wish * WISH
    return count + rows * per_row
