"""How to cut a product into tiles, and into shares for the threads."""

from packing import ceil_div
from registers import MR, NR
from simd import uncounted


@uncounted
def even_tile(size: int, limit: int, multiple: int) -> int:
    """The smallest tile that covers `size` in as few steps as `limit` does."""
    units = ceil_div(size, multiple)
    return ceil_div(units, ceil_div(units, max(limit // multiple, 1))) * multiple


@uncounted
def share_of(M: int, N: int, thread: int, threads: int) -> tuple[int, int, int, int]:
    """Its top, bottom, left and right. Shares are as square as can be, which packs the least."""
    down = 1
    for tried in range(2, threads + 1):
        is_squarer = M // tried + N * tried // threads <= M // down + N * down // threads
        if threads % tried == 0 and is_squarer:
            down = tried
    across = threads // down
    rows, columns = ceil_div(M, down * MR) * MR, ceil_div(N, across * NR) * NR
    top, left = thread // across * rows, thread % across * columns
    return top, min(top + rows, M), left, min(left + columns, N)


@uncounted
def pieces_of(rows: int, columns: int, most: int) -> tuple[int, int, int]:
    """Cuts a tile into at most so many pieces: their height, their width, and how many across."""
    height = ceil_div(max(rows, 1), most * MR) * MR
    across = most // ceil_div(max(rows, 1), height)
    return height, ceil_div(columns, across * NR) * NR, across


@uncounted
def part_of(size: int, multiple: int, number: int, parts: int) -> tuple[int, int]:
    """The start and the end of one of some nearly equal parts."""
    units = ceil_div(size, multiple)
    start = units * number // parts * multiple
    return start, min(units * (number + 1) // parts * multiple, size)
