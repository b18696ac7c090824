"""A tile of any size, from operands that are packed or left where they are.

The microkernel is emitted once for each shape of block that an edge can leave. A `cfunc` is called
through a pointer, so Numba does not optimise them all again for each function above it.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from microkernel import BLOCK, MR, NR, Matrix, Microkernel, RegisterBlock, ahead_in
from numba import cfunc, typeof, types
from numba.core import cgutils
from numba.extending import intrinsic
from packing import uncounted
from simd import FLOAT, INT64

BYTES = 4
PREFETCH_GAP = 24  # steps of K between one row of C and the next
HEIGHTS = (MR, *(rows for rows in (4, 2, 1) if rows < MR))


class Operand(NamedTuple):
    """An address, and the floats between its register blocks, its rows and its columns."""

    address: Any
    block_step: int
    row_step: int
    column_step: int


@uncounted
def in_place(matrix: np.ndarray, i: int, j: int, block_step: int = NR) -> Operand:
    width = matrix.shape[1]
    return Operand(np.intp(matrix.ctypes.data) + BYTES * (i * width + j), block_step, width, 1)


@uncounted
def packed_a(panels: np.ndarray) -> Operand:
    return Operand(np.intp(panels.ctypes.data), panels.shape[1] * MR, 1, MR)


@uncounted
def packed_b(panels: np.ndarray) -> Operand:
    return Operand(np.intp(panels.ctypes.data), panels.shape[1] * NR, NR, 1)


@uncounted
def moved(operand: Operand, floats: int) -> Operand:
    address, block_step, row_step, column_step = operand
    return Operand(address + BYTES * floats, block_step, row_step, column_step)


def block_shapes(block: RegisterBlock, rows: int) -> list[tuple[RegisterBlock, bool]]:
    """Each with whether its last vector is masked. The narrowest comes first."""
    edges = [RegisterBlock(rows, vectors, block.lanes) for vectors in range(1, block.vectors + 1)]
    half = [RegisterBlock(rows, 1, block.lanes // 2)] * (block.lanes > 8)
    return [(shape, is_masked) for shape in half + edges for is_masked in (True, False)]


def emit_shared_out(
    kernel: Microkernel,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    depth: ir.Value,
    targets: Any,
    packed: bool,
) -> None:
    """Each row of the array `targets` is an offset in C, and the sign with which it is added."""
    builder = kernel.builder
    count = builder.extract_value(targets.shape, 0)

    def target(number: ir.Value) -> tuple[Matrix, ir.Value]:
        pair = builder.gep(targets.data, [builder.mul(number, INT64(2))])
        offset, sign = builder.load(pair), builder.load(builder.gep(pair, [INT64(1)]))
        return c._replace(start=builder.gep(c.start, [offset])), builder.sitofp(sign, FLOAT)

    if packed:  # then C is large, and a burst of misses would hold up the loads of B
        rows, ahead = builder.mul(count, INT64(MR)), ahead_in(builder, a)
        with cgutils.for_range(builder, rows) as row:
            place, _ = target(builder.udiv(row.index, INT64(MR)))
            kernel.prefetch(place, builder.urem(row.index, INT64(MR)))
            start = builder.mul(row.index, INT64(PREFETCH_GAP))
            stop = builder.add(start, INT64(PREFETCH_GAP))
            stop = builder.select(builder.icmp_signed("<", stop, depth), stop, depth)
            kernel.multiply(a, b, stop, ahead, start)
        kernel.multiply(a, b, depth, ahead, builder.mul(rows, INT64(PREFETCH_GAP)))
    else:
        with cgutils.for_range(builder, count) as each:
            kernel.prefetch(target(each.index)[0])
        kernel.multiply(a, b, depth, None)
    with cgutils.for_range(builder, count) as each:
        place, sign = target(each.index)
        kernel.add_to(place, kernel.simd.repeat(sign))


class _Cases:
    """Emits a row of blocks once for each shape and layout, behind the test that chooses it."""

    def __init__(
        self, builder: ir.IRBuilder, sizes: ir.Value, operands: ir.Value, targets: Any
    ) -> None:
        self.builder, self.targets = builder, targets
        self.blocks, self.rows, self.columns, self.depth = cgutils.unpack_tuple(builder, sizes)
        self.a, self.b, self.c, self.upcoming = (
            Operand(*cgutils.unpack_tuple(builder, one))
            for one in cgutils.unpack_tuple(builder, operands)
        )
        self.done = builder.append_basic_block()

    def emit_all(self) -> None:
        # The commonest come first, with their steps as constants.
        a_packed = self._is(self.a.column_step, "==", MR)
        streams = self._is(self.upcoming.address, "!=", 0)
        for height in HEIGHTS:
            self._emit(BLOCK._replace(rows=height), False, "streaming", a_packed, streams)
        self._emit(BLOCK, False, "packed", a_packed, self._is(self.b.row_step, "==", NR))
        self._emit(BLOCK, False, "in place", self._is(self.a.column_step, "==", 1))
        for height in HEIGHTS:
            for shape, is_masked in block_shapes(BLOCK, height):
                self._emit(shape, is_masked, "any")
        self.builder.branch(self.done)
        self.builder.position_at_end(self.done)

    def _emit(self, shape: RegisterBlock, is_masked: bool, layout: str, *tests: ir.Value) -> None:
        builder, width = self.builder, shape.vectors * shape.lanes
        is_whole = width == NR and not is_masked
        rows_fit = self._is(self.rows, "==", shape.rows)
        columns_fit = self._is(self.columns, "<" if is_masked else "==", width)
        with builder.if_then(reduce(builder.and_, (rows_fit, columns_fit, *tests))):
            with cgutils.for_range(builder, self.blocks if is_whole else INT64(1)) as q:
                kernel = Microkernel(builder, shape, self.columns if is_masked else None)
                self._emit_block(kernel, q.index, layout)
            builder.branch(self.done)

    def _emit_block(self, kernel: Microkernel, q: ir.Value, layout: str) -> None:
        b, c, upcoming = (self._block(one, q) for one in (self.b, self.c, self.upcoming))
        a_steps = {"any": self.a[2:], "in place": (self.a.row_step, INT64(1))}
        a_start = self._block(self.a, INT64(0)).start
        a = Matrix(a_start, *a_steps.get(layout, (INT64(1), INT64(MR))))
        if layout == "streaming":  # so shallow that a loop over the targets would be felt
            kernel.multiply(a, b, self.depth, upcoming)
            kernel.add_to(c)
            return
        b = Matrix(b.start, INT64(NR)) if layout == "packed" else b
        emit_shared_out(kernel, a, b, c, self.depth, self.targets, layout == "packed")

    def _is(self, value: ir.Value, how: str, number: int) -> ir.Value:
        return self.builder.icmp_signed(how, value, INT64(number))

    def _block(self, operand: Operand, q: ir.Value) -> Matrix:
        start = self.builder.inttoptr(operand.address, FLOAT.as_pointer())
        return Matrix(
            self.builder.gep(start, [self.builder.mul(q, operand.block_step)]), operand.row_step
        )


@intrinsic
def _blocks(
    typing_context: Any, sizes: Any, operands: Any, targets: Any
) -> tuple[Any, Callable[..., None]]:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        target_array = context.make_array(targets)(context, builder, args[2])
        _Cases(builder, args[0], args[1], target_array).emit_all()

    return types.void(sizes, operands, targets), generate


NOWHERE = Operand(0, 0, 0, 0)
_SIZES, _OPERAND = types.UniTuple(types.intp, 3), typeof(NOWHERE)
_TARGETS = types.Array(types.int64, 2, "C", readonly=True)


@cfunc(types.void(_SIZES, *[_OPERAND] * 3, _TARGETS, _OPERAND), _nrt=False)
def multiply_tile(
    sizes: tuple[int, int, int],
    a: Operand,
    b: Operand,
    c: Operand,
    targets: np.ndarray,
    upcoming: Operand,
) -> None:
    """Add `a @ b` to each of the targets in `c`, with its sign.

    Unless `upcoming` is NOWHERE, `c` must be the one target. Each row of blocks then prefetches a
    share of `upcoming`, and the shares lie a `column_step` apart.
    """
    (rows, columns, depth), i = sizes, 0
    whole, rest = divmod(columns, NR)
    lent = 0
    if BLOCK.vectors == 3 and rest == BLOCK.lanes and whole and b.block_step == NR:
        # A block of one vector waits on its loads. Unpacked, three and one can be two and two.
        whole, lent, rest = whole - 1, 2 * rest, 2 * rest
    while i < rows:
        p, within = divmod(i, MR)
        left = min(rows - i, MR - within)
        height = MR if left == MR else 4 if left >= 4 else 2 if left >= 2 else 1
        a_rows, c_rows = moved(a, p * a.block_step + within * a.row_step), moved(c, i * c.row_step)
        wide = a_rows, b, c_rows, moved(upcoming, p * upcoming.column_step)
        b_edge, c_edge = moved(b, whole * b.block_step), moved(c_rows, whole * NR)
        inner = a_rows, b_edge, c_edge, NOWHERE
        edge = a_rows, moved(b_edge, lent), moved(c_edge, lent), NOWHERE
        for blocks, width, operands in ((whole, NR, wide), (1, lent, inner), (1, rest, edge)):
            if blocks and width:
                _blocks((blocks, height, width, depth), operands, targets)
        i += height
