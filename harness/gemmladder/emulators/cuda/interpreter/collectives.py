"""What the lanes of a warp do together: shuffles, votes, and the tensor cores' fragments."""

import numpy as np

from .. import bytecode as bc
from ..bytecode import Op, Shuffle
from . import state as s
from .accesses import locate
from .hazards import watch
from .native import load, native
from .numbers import from_float, integer, to_float
from .state import State
from .traffic import count_traffic

MATRIX_ROW = 16  # bytes


@native
def together(state: State, pc: int, warp: int, active: int) -> bool:
    row, registers, op = state.code[pc], state.registers[warp], state.code[pc, bc.OP]
    if op == Op.SYNC_WARP:
        sync_warp(state, warp)
    elif op == Op.LOAD_MATRIX:
        return _load_matrix(state, pc, warp)
    elif op == Op.MMA:
        _multiply(row, registers, state.matrices)
    else:
        _exchange(row, registers, active, state.places[4])
    return True


@native
def sync_warp(state: State, warp: int) -> None:
    state.scalars[s.CLOCK] += 1
    state.warps[warp, s.SYNCED] = state.scalars[s.CLOCK]


@native
def _exchange(row: np.ndarray, registers: np.ndarray, active: int, before: np.ndarray) -> None:
    op, mode, results = row[bc.OP], row[bc.MODE], registers[row[bc.ARG + 1]]
    for lane in range(32):  # the result may replace the operand
        before[lane] = registers[row[bc.ARG + (3 if op == Op.SHUFFLE else 2)], lane]
    for lane in range(32):
        if not active >> lane & 1:
            continue
        if op == Op.SHUFFLE:
            by, bounds = registers[row[bc.ARG + 4], lane] & 31, registers[row[bc.ARG + 5], lane]
            segment = bounds >> 8 & 31
            limit = lane & segment | bounds & 31 & ~segment
            source = (
                lane - by
                if mode == Shuffle.up
                else lane + by
                if mode == Shuffle.down
                else lane ^ by
            )
            source = lane & segment | by & ~segment if mode == Shuffle.idx else source
            is_inside = source >= limit if mode == Shuffle.up else source <= limit
            results[lane] = before[source if is_inside else lane]
            registers[row[bc.ARG + 2], lane] = is_inside
            continue
        members, total, is_first = registers[row[bc.ARG], lane] & active, 0, True
        for other in range(32):
            if members >> other & 1 and op == Op.BALLOT:
                total |= (before[other] & 1) << other
            elif members >> other & 1:
                value = before[other]
                total = (
                    value
                    if is_first
                    else integer(mode, row[bc.BITS], row[bc.KIND], total, value, value)
                )
                is_first = False
        results[lane] = total


@native
def _load_matrix(state: State, pc: int, warp: int) -> bool:
    """Eight lanes give the rows of each matrix, and every lane gets two of its elements."""
    row, registers, hosts = state.code[pc], state.registers[warp], state.places[2]
    givers, pointers = (1 << 8 * row[bc.COUNT]) - 1, registers[row[bc.ARG + 1]]
    sync_warp(state, warp)
    if not (
        locate(state, pc, warp, givers, pointers, row[bc.OFFSET], MATRIX_ROW, bc.SHARED)
        and watch(state, pc, warp, givers, MATRIX_ROW, False, 0)
    ):
        return False
    sync_warp(state, warp)
    if state.scalars[s.COUNTS_TRAFFIC]:
        count_traffic(state, pc, givers, MATRIX_ROW, False)
    for matrix in range(row[bc.COUNT]):
        for lane in range(32):
            line, pair = lane // 4, lane % 4
            if row[bc.FLAGS] & bc.TRANSPOSED:
                upper, lower = hosts[8 * matrix + 2 * pair], hosts[8 * matrix + 2 * pair + 1]
                value = load(upper + 2 * line, 16) | load(lower + 2 * line, 16) << 16
            else:
                value = load(hosts[8 * matrix + line] + 4 * pair, 32)
            registers[row[bc.ARG + 2 + matrix], lane] = value
    return True


@native
def _multiply(row: np.ndarray, registers: np.ndarray, matrices: np.ndarray) -> None:
    """Products are exact and their sum is rounded once, which is a little better than hardware."""
    m, n, k = row[bc.MODE], row[bc.COUNT], row[bc.OFFSET]
    a, b, c = matrices[0], matrices[1], matrices[2]
    bits, kind, sum_bits, sum_kind = row[bc.BITS], row[bc.KIND], row[bc.BITS2], row[bc.KIND2]
    each = max(1, 32 // bits)
    first = bc.ARG + 1 + m * n // 32 // max(1, 32 // sum_bits)
    first = _fragment(row, first, registers, a, m, k, each, bits, kind, True)
    first = _fragment(row, first, registers, b, n, k, each, bits, kind, True)
    _fragment(row, first, registers, c, m, n, 2, sum_bits, sum_kind, True)
    for i in range(m):
        for j in range(n):
            total = c[i, j]
            for step in range(k):
                total += a[i, step] * b[j, step]
            c[i, j] = total
    _fragment(row, bc.ARG + 1, registers, c, m, n, 2, sum_bits, sum_kind, False)


@native
def _fragment(
    row: np.ndarray, first: int, registers: np.ndarray, matrix: np.ndarray, rows: int, columns: int,
    each: int, bits: int, kind: int, reads: bool,
) -> int:  # fmt: skip
    """Move a matrix out of its registers or into them. Where do the next registers start?"""
    packed = max(1, 32 // bits)
    for element in range(rows * columns // 32):
        values, shift = registers[row[first + element // packed]], element % packed * bits
        across, down = divmod(element // each, rows // 8)
        for lane in range(32):
            i, j = 8 * down + lane // 4, (4 * across + lane % 4) * each + element % each
            if reads:
                matrix[i, j] = to_float(values[lane] >> shift, bits, kind, bc.NEAREST)
            else:
                kept = values[lane] & (1 << shift) - 1
                values[lane] = kept | from_float(matrix[i, j], bits, kind, bc.NEAREST) << shift
    return first + rows * columns // 32 // packed
