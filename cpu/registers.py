"""The few instructions from which O5 to O7 are written, on a block of vector registers."""

from typing import Any

from numba import types
from numba.core.registry import cpu_target
from simd import BYTES, INT64, LINE, Block, Registers, Simd, instruction


def register_block(triple: str, features: str) -> Registers:
    """The largest that leaves a CPU registers for a row of `b` and a value of `a`."""
    if "+avx512f" in features:
        return Registers(rows=8, vectors=3, lanes=16)  # 28 of 32 registers
    if "+avx" in features:
        return Registers(rows=6, vectors=2, lanes=8)  # 15 of 16
    if triple.startswith(("aarch64", "arm64")):
        return Registers(rows=8, vectors=3, lanes=4)  # NEON: 29 of 32
    return Registers(rows=4, vectors=2, lanes=4)  # SSE: 11 of 16, and no FMA


_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
BLOCK = register_block(_triple, _features)
MR, NR, LANES = BLOCK.rows, BLOCK.vectors * BLOCK.lanes, BLOCK.lanes


@instruction(returns=lambda kind: kind.instance_type)
def zeros(simd: Simd, kind: Registers) -> list[list[Any]]:
    return [[kind.vector(None)] * kind.vectors] * kind.rows


@instruction(returns=lambda kind, *_: kind.instance_type)
def load(simd: Simd, kind: Registers, matrix: Any, i: Any, j: Any) -> list[list[Any]]:
    return [simd.load(kind, matrix, i, j, down) for down in range(kind.rows)]


@instruction()
def store(simd: Simd, matrix: Any, i: Any, j: Any, block: Block) -> None:
    simd.store(block.kind, matrix, i, j, block)


@instruction()
def stream(simd: Simd, matrix: Any, i: Any, j: Any, block: Block) -> None:
    """A store of whole, aligned vectors that goes round the caches. A `fence` must follow it."""
    simd.stream(block.kind, matrix, i, j, block)


@instruction()
def fence(simd: Simd) -> None:
    simd.builder.fence("seq_cst")


@instruction(returns=lambda totals, *_: totals)
def add_outer_product(simd: Simd, totals: Block, a: Any, b: Any, k: Any) -> list[list[Any]]:
    """`totals + np.outer(a[:, k], b[k])`: an FMA for each register, on a few loads."""
    b_row = simd.load(totals.kind, b, k, 0)
    sums = []
    for i, row in enumerate(totals):
        a_ik = simd.broadcast(totals.kind, a, 0, k, down=i)
        sums.append([simd.fma(a_ik, b_kj, total) for b_kj, total in zip(b_row, row, strict=True)])
    return sums


@instruction(returns=lambda totals, *_: totals)
def add_from(simd: Simd, totals: Block, sign: Any, matrix: Any, i: Any, j: Any) -> list[list[Any]]:
    """`totals + sign * matrix[i:, j:]`."""
    signs, sums = simd.signs(totals.kind, sign), []
    for down, row in enumerate(totals):
        terms = simd.load(totals.kind, matrix, i, j, down)
        sums.append([simd.fma(signs, term, total) for term, total in zip(terms, row, strict=True)])
    return sums


@instruction()
def add_to(simd: Simd, c: Any, i: Any, j: Any, sign: Any, totals: Block) -> None:
    """`c[i:, j:] += sign * totals`. Every load comes first, so a row can stand in for others."""
    signs, sums = simd.signs(totals.kind, sign), []
    for down, row in enumerate(totals):
        old = simd.load(totals.kind, c, i, j, down)
        sums.append([simd.fma(signs, total, c_ij) for c_ij, total in zip(old, row, strict=True)])
    simd.store(totals.kind, c, i, j, sums)


@instruction(returns=lambda *_: types.intp)
def address(simd: Simd, matrix: Any, i: Any, j: Any) -> Any:
    return simd.builder.ptrtoint(simd.address(matrix, i, j), INT64)


@instruction()
def prefetch(simd: Simd, address: Any) -> None:
    """Ask for a cache line. Any address is harmless."""
    simd.prefetch(address, cache_level=1)


@instruction()
def prefetch_block(simd: Simd, kind: Registers, matrix: Any, i: Any, j: Any) -> None:
    width = kind.vectors * kind.lanes
    for down in range(kind.rows):
        start = simd.builder.ptrtoint(simd.address(matrix, i, j, down), INT64)
        for column in {*range(0, width, LINE), width - 1}:
            simd.prefetch(simd.builder.add(start, INT64(BYTES * column)), cache_level=1)


@instruction()
def prefetch_to_l2(simd: Simd, address: Any) -> None:
    simd.prefetch(address, cache_level=2)
