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
    simd = Vectors(builder, block.lanes)
    width = block.vectors * block.lanes
    columns = range(0, width, block.lanes)
    c_rows = [simd.at(c, builder.mul(c_stride, INT64(i))) for i in range(block.rows)]
    # LLVM promotes these stack slots to registers.
    totals = [[cgutils.alloca_once_value(builder, simd.zero) for _ in columns] for _ in c_rows]

    # C is not needed until the end, so it can come from memory while the loop runs.
    for c_row in c_rows:
        for j in [*range(0, width, LINE), width - 1]:
            simd.prefetch(simd.at(c_row, j))

    with cgutils.for_range(builder, depth) as k:
        b_k = simd.at(b_panel, builder.mul(k.index, INT64(width)))
        b_row = [simd.load(simd.at(b_k, j)) for j in columns]
        a_k = simd.at(a_panel, builder.mul(k.index, INT64(block.rows)))
        simd.prefetch(simd.at(a_k, A_LOOKAHEAD))
        for i, row_totals in enumerate(totals):
            a_ik = simd.broadcast(simd.at(a_k, i))
            for b_kj, total in zip(b_row, row_totals, strict=True):
                builder.store(simd.fma(a_ik, b_kj, builder.load(total)), total)

    for c_row, row_totals in zip(c_rows, totals, strict=True):
        for j, total in zip(columns, row_totals, strict=True):
            c_ij = simd.at(c_row, j)
            simd.store(c_ij, builder.fadd(simd.load(c_ij), builder.load(total)))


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
