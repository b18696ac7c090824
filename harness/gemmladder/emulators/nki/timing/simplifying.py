"""Three things that the classic compiler appears to do, to judge by published times."""

import math
from collections import defaultdict
from itertools import takewhile

from ..expressions import Axis, Var
from ..trace import Access, Buffer
from .constants import FAST_STRIDE_BYTES, MERGED_ELEMENTS
from .lowering import Op


def stride_bytes(access: Access) -> int:
    """Of its innermost free axis."""
    axes = access.offset.axes - {0}
    return abs(access.offset.factor(Axis(max(axes)))) * access.buffer.dtype.itemsize if axes else 0


def drop_copies(ops: list[Op]) -> None:
    """A product reads its operand where it is, if a copy within SBUF would only move it."""
    readers: dict[Buffer, set[str]] = defaultdict(set)
    writers: dict[Buffer, list[Op]] = defaultdict(list)
    for op in ops:
        writers[op.written.buffer].append(op)
        for source in op.sources:
            readers[source.buffer].add(op.kind)
    for buffer, (op, *others) in writers.items():
        is_fed_to_products = readers[buffer] and readers[buffer] <= {"matmul", "transpose"}
        if is_fed_to_products and not others and _is_plain_copy(op):
            op.kind, op.inferred = "fused", True


def _is_plain_copy(op: Op) -> bool:
    if op.as_written or op.kind != "compute" or op.name != "tensor_copy" or len(op.sources) != 1:
        return False
    source, target = op.sources[0], op.written
    return (
        source.buffer.space == target.buffer.space == "sbuf"
        and source.buffer.dtype == target.buffer.dtype
        and stride_bytes(source) <= FAST_STRIDE_BYTES
        and not target.buffer.placement
    )


def merge_small_loops(ops: list[Op]) -> None:
    """An innermost `affine_range` of small element-wise instructions becomes an axis of each."""
    bodies: dict[Var, list[Op]] = defaultdict(list)
    for op in ops:
        for var in op.loops:
            bodies[var].append(op)
    for var, body in bodies.items():
        if var.kind == "affine" and all(_can_take_axis(op, var) for op in body):
            for op in body:
                op.merged, op.inferred = len(var.values), len(var.values) > 1


def merge_scattered_loads(ops: list[Op]) -> None:
    """Single elements are loaded as runs, where the innermost `affine_range`s go along those."""
    for op in ops:
        if op.kind == "dma" and not op.as_written and op.reads[0].buffer.space == "hbm":
            op.walks = tuple(takewhile(lambda var: var.kind == "affine", reversed(op.loops)))


def _can_take_axis(op: Op, var: Var) -> bool:
    elements = max(math.prod(access.shape[1:]) for access in (*op.reads, op.target))
    return (
        op.kind in ("compute", "fused")
        and op.loops[-1] is var
        and op.instruction.op in ("map", "reduce")
        and elements * len(var.values) <= MERGED_ELEMENTS
        and (var in op.written.offset.leaves or var in op.written.buffer.loops)
    )
