"""The register microkernel: an MR x NR block of C, held in vector registers while K runs.

Numba's loops cannot keep a block of accumulators in registers, so this one is written as LLVM
IR. The Python loops below run once, at compile time, and unroll into straight-line vector code.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from simd import INT64, LINE, Vectors

A_LOOKAHEAD = 16 * LINE  # far enough ahead for a line of A to arrive from L3
FIRST = INT64(0)


class RegisterBlock(NamedTuple):
    """`rows * vectors` accumulators, which must leave room for a row of B and a value of A."""

    rows: int
    vectors: int
    lanes: int


def register_block(triple: str, features: str) -> RegisterBlock:
    """The block that fills the vector registers of a CPU, described as LLVM describes it."""
    if "+avx512f" in features:
        return RegisterBlock(rows=8, vectors=3, lanes=16)  # 28 of 32 registers
    if "+avx" in features:
        return RegisterBlock(rows=6, vectors=2, lanes=8)  # 15 of 16
    if triple.startswith(("aarch64", "arm64")):
        return RegisterBlock(rows=8, vectors=3, lanes=4)  # NEON: 29 of 32
    return RegisterBlock(rows=4, vectors=2, lanes=4)  # SSE: 11 of 16, and no FMA


_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
BLOCK = register_block(_triple, _features)
MR, NR = BLOCK.rows, BLOCK.vectors * BLOCK.lanes


class Matrix(NamedTuple):
    """Where a block starts, and how many floats apart its rows and its columns are."""

    start: ir.Value
    row_step: ir.Value
    column_step: ir.Value = INT64(1)


class Microkernel:
    """Emits the steps of one register block. With `columns`, the last vector is masked to that."""

    def __init__(
        self, builder: ir.IRBuilder, block: RegisterBlock, columns: ir.Value | None = None
    ) -> None:
        self.builder, self.simd = builder, Vectors(builder, block.lanes)
        self.width = block.vectors * block.lanes
        self.masks = dict.fromkeys(range(0, self.width, block.lanes))
        if columns is not None:
            last = self.width - block.lanes
            self.masks[last] = self.simd.first_lanes(builder.sub(columns, INT64(last)))
        # LLVM promotes these stack slots to registers.
        self.totals = [
            {j: cgutils.alloca_once(builder, self.simd.type) for j in self.masks}
            for _ in range(block.rows)
        ]
        for row_totals in self.totals:
            for total in row_totals.values():
                builder.store(self.simd.zero, total)

    def prefetch(self, c: Matrix, row: ir.Value | None = None) -> None:
        """C is not needed until the end, so it can come from memory while the loop runs."""
        for i in [row] if row else range(len(self.totals)):
            for j in [*range(0, self.width, LINE), self.width - 1]:
                self.simd.prefetch(self._at(c, i, j))

    def multiply(
        self, a: Matrix, b: Matrix, stop: ir.Value, upcoming: Matrix | None, start: ir.Value = FIRST
    ) -> None:
        """Step k also prefetches the start of row k of `upcoming`."""
        builder, simd = self.builder, self.simd
        with cgutils.for_range(builder, stop, start) as k:
            b_row = [simd.load(self._at(b, k.index, j), mask) for j, mask in self.masks.items()]
            if upcoming:
                simd.prefetch(self._at(upcoming, k.index, 0))
            for i, row_totals in enumerate(self.totals):
                a_ik = simd.broadcast(self._at(a, i, k.index))
                for b_kj, total in zip(b_row, row_totals.values(), strict=True):
                    builder.store(simd.fma(a_ik, b_kj, builder.load(total)), total)

    def add_to(self, c: Matrix, sign: ir.Value | None = None) -> None:
        """All loads come first. A load waits for any earlier store that is 4 KiB apart from it."""
        builder, simd, stores = self.builder, self.simd, []
        for i, row_totals in enumerate(self.totals):
            for j, mask in self.masks.items():
                c_ij, total = self._at(c, i, j), builder.load(row_totals[j])
                old = simd.load(c_ij, mask)
                new = simd.fma(sign, total, old) if sign else builder.fadd(old, total)
                stores.append((c_ij, new, mask))
        for store in stores:
            simd.store(*store)

    def _at(self, matrix: Matrix, i: int | ir.Value, j: int | ir.Value) -> ir.Value:
        down, across = (
            self.builder.mul(step, INT64(n) if isinstance(n, int) else n)
            for step, n in ((matrix.row_step, i), (matrix.column_step, j))
        )
        return self.simd.at(self.simd.at(matrix.start, across), down)


def ahead_in(builder: ir.IRBuilder, a_panel: Matrix) -> Matrix:
    return Matrix(builder.gep(a_panel.start, [INT64(A_LOOKAHEAD)]), a_panel.column_step)


def emit_microkernel(
    builder: ir.IRBuilder,
    block: RegisterBlock,
    depth: ir.Value,
    a_panel: ir.Value,
    b_panel: ir.Value,
    c: ir.Value,
    c_stride: ir.Value,
) -> None:
    """Emit `c += a_panel.T @ b_panel`, for panels of `depth` rows."""
    kernel = Microkernel(builder, block)
    kernel.prefetch(Matrix(c, c_stride))
    a, b = Matrix(a_panel, INT64(1), INT64(block.rows)), Matrix(b_panel, INT64(kernel.width))
    kernel.multiply(a, b, depth, ahead_in(builder, a))
    kernel.add_to(Matrix(c, c_stride))


@intrinsic
def microkernel(
    typing_context: Any, a_panel: Any, b_panel: Any, c: Any
) -> tuple[Any, Callable[..., None]]:
    """`c[:MR, :NR] += a_panel.T @ b_panel`, for panels of depth x MR and depth x NR."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        a, b, c = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, args, strict=True)
        )
        depth = builder.extract_value(b.shape, 0)
        c_stride = builder.sdiv(builder.extract_value(c.strides, 0), c.itemsize)
        emit_microkernel(builder, BLOCK, depth, a.data, b.data, c.data, c_stride)

    return types.void(a_panel, b_panel, c), generate
