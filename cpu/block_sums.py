"""A signed sum of equal blocks of a matrix, such as A11 - A21, which is never stored whole.

Blocks may hang over the matrix's edge, where they count as zeros. So odd sizes cost nothing.
"""

from typing import NamedTuple

import numpy as np
from any_tile import wish_for
from packing import add, clear
from registers import BLOCK, MR, NR, add_from, add_to, load, store, stream, zeros
from simd import counted, uncounted


class BlockSum(NamedTuple):
    matrix: np.ndarray  # from the corner of its first block
    terms: np.ndarray  # for each block in the sum: how many blocks down, how many across, its sign
    block_rows: int
    block_columns: int
    rows: int  # of the sum, which may be of just a part of each block
    columns: int


@counted
def part(whole: BlockSum, top: int, left: int, rows: int, columns: int) -> BlockSum:
    """`whole[top : top + rows, left : left + columns]`."""
    rows, columns = max(min(rows, whole.rows - top), 0), max(min(columns, whole.columns - left), 0)
    matrix = whole.matrix[top:, left:]
    return BlockSum(matrix, whole.terms, whole.block_rows, whole.block_columns, rows, columns)


@uncounted
def term(blocks: BlockSum, number: int) -> tuple[int, int, int]:
    """The top, the left and the sign of one of the blocks."""
    down, across, sign = blocks.terms[number, 0], blocks.terms[number, 1], blocks.terms[number, 2]
    return down * blocks.block_rows, across * blocks.block_columns, sign


@counted
def block_at(blocks: BlockSum, top: int, left: int) -> np.ndarray:
    return blocks.matrix[top : top + blocks.rows, left : left + blocks.columns]


@uncounted
def whole_registers(blocks: BlockSum) -> tuple[int, int]:
    """The rows and columns that whole register blocks cover, inside every term."""
    rows, columns = blocks.rows, blocks.columns
    for number in range(len(blocks.terms)):
        top, left, _ = term(blocks, number)
        rows = min(rows, max(blocks.matrix.shape[0] - top, 0))
        columns = min(columns, max(blocks.matrix.shape[1] - left, 0))
    return rows - rows % MR, columns - columns % NR


@uncounted
def gather(total: np.ndarray, blocks: BlockSum, is_shared: bool) -> None:
    """`total[:] = blocks`. The terms are added up in registers, so `total` is written once.

    A plain store to a shared total would first wait for its line to leave the other cores' caches.
    """
    rows, columns = whole_registers(blocks)
    for i in range(0, rows, MR):
        for j in range(0, columns, NR):
            totals = zeros(BLOCK)
            for number in range(len(blocks.terms)):
                top, left, sign = term(blocks, number)
                totals = add_from(totals, sign, blocks.matrix, top + i, left + j)
            if is_shared:
                stream(total, i, j, totals)
            else:
                store(total, i, j, totals)
    if columns < blocks.columns:
        gather_edge(total[:rows, columns:], part(blocks, 0, columns, rows, blocks.columns))
    if rows < blocks.rows:
        gather_edge(total[rows : blocks.rows], part(blocks, rows, 0, blocks.rows, blocks.columns))


@uncounted
def gather_edge(total: np.ndarray, blocks: BlockSum) -> None:
    clear(total)
    for number in range(len(blocks.terms)):
        top, left, sign = term(blocks, number)
        add(total, sign, block_at(blocks, top, left))


@uncounted
def scatter(blocks: BlockSum, product: np.ndarray) -> None:
    """Adds the product to each block, with its sign."""
    for number in range(len(blocks.terms)):
        top, left, sign = term(blocks, number)
        target = block_at(blocks, top, left)
        columns = target.shape[1] - target.shape[1] % NR if len(target) == MR else 0
        for j in range(0, columns, NR):
            add_to(target, 0, j, sign, load(BLOCK, product, 0, j))
        if columns < target.shape[1]:
            add(target[:, columns:], sign, product[:, columns:])


@uncounted
def wish_for_terms(blocks: BlockSum, wishes: np.ndarray, count: int) -> int:
    for number in range(len(blocks.terms)):
        top, left, _ = term(blocks, number)
        count = wish_for(block_at(blocks, top, left), wishes, count)
    return count
