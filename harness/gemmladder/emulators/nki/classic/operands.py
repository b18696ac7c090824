"""Checks the operands of one call, and lines up their shapes and its mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .. import dtypes
from ..expressions import Axis, Condition, Expr, Shape
from ..trace import Access, Source, Space
from .allocation import as_dtype, require_partitions
from .builder import fail, warn
from .indices import Index, Mask

ON_CHIP: tuple[Space, ...] = ("psum", "sbuf")
# nki.language broadcasts across partitions. Operators do not. Nor does nki.isa, which asks only
# that operands have as many elements in each partition.
Rules = Literal["language", "operator", "isa"]

_WAY_THERE = {
    ("hbm", "sbuf"): "Load it first, with nl.load.",
    ("psum", "sbuf"): "Copy it to SBUF first, with nl.copy or nisa.tensor_copy.",
    ("sbuf", "hbm"): "nl.load reads HBM and nl.store writes it. On chip, use nl.copy.",
}


def tile(value: Any, role: str, call: str, spaces: Sequence[Space] = ON_CHIP) -> Access:
    """The operand as a tile of at least two axes, the first of them along the partitions."""
    if not hasattr(value, "access"):
        fail(
            f"operand '{role}' of '{call}' must be a tensor, but it is {type(value).__name__}",
            "Pass arrays to the kernel as arguments, or wrap them in nl.shared_constant.",
        )
    access: Access = value.access
    buffer = access.buffer
    if buffer.space not in spaces:
        fail(
            f"Expected operand '{role}' of '{call}' to be in address space '{'|'.join(spaces)}', "
            f"but got a tile in '{buffer.space}' instead",
            _WAY_THERE.get((buffer.space, "sbuf" if "sbuf" in spaces else "hbm"), ""),
        )
    if buffer.space != "hbm":
        _require_tile(access)
    return (
        access if len(access.shape) > 1 else access.through({0: _axis(0)}, _padded(access.shape, 2))
    )


def _require_tile(access: Access) -> None:
    buffer, dimension = access.buffer, access.partition_dim
    if len(access.dims) - dimension < 2:
        fail(
            f"Insufficient rank: {buffer} has shape {access.dims}, and a tile on chip needs a "
            "partition dimension and a free one",
            f"Give it the shape ({access.dims[-1]}, 1).",
        )
    partition, others = access.index[dimension], access.index[dimension + 1 :]
    in_blocks = any(index.axes for index in access.index[:dimension])
    if in_blocks or partition.axes - {0} or any(0 in index.axes for index in others):
        fail(
            f"Failed to infer tile from tensor {buffer}: the first axis of this view of shape "
            f"{access.shape} is not its partition dimension",
            "Index each dimension in front of nl.par_dim with an integer or a loop index, and "
            "keep the first axis of an index tensor for the partitions.",
        )
    if partition.axes and partition.factor(Axis(0)) != 1:
        fail(
            f"the partitions of {buffer} must be contiguous, but this view strides over them",
            "Stride in HBM when you load it, or along a free dimension.",
        )
    require_partitions(access.shape[0], buffer)


def source(value: Any, role: str, call: str) -> Access | Index | Mask | float:
    """A tile on chip, a number, or an index."""
    if isinstance(value, Index | Mask):
        return value
    is_number = isinstance(value, int | float | np.generic) or (
        isinstance(value, np.ndarray) and value.ndim == 0
    )
    return float(value) if is_number else tile(value, role, call)


def dtype_of(value: Any) -> np.dtype:
    """A Python number counts as the widest type of its kind."""
    if isinstance(value, bool | Mask):
        return dtypes.UINT8
    if isinstance(value, int | Index | np.int64):
        return dtypes.INT32
    return dtypes.FLOAT32 if isinstance(value, float) else as_dtype(value.dtype)


def per_partition(value: Any, role: str, call: str, data: Access) -> Access | Index | float:
    """An operand that is a number, or one number for each partition of `data`."""
    operand = source(value, role, call)
    if isinstance(operand, float) or (isinstance(operand, Index) and not operand.shape):
        return operand
    fix = f"Pass a number or a ({data.shape[0]}, 1) tile. For two tiles, use nisa.tensor_tensor."
    if not isinstance(operand, Access) or operand.offset.axes - {0}:
        fail(f"'{role}' of '{call}' must have one free element, but is {operand.shape}", fix)
    require_same_partitions(call, data.shape, operand.shape)
    return operand.through({0: _axis(0)}, (operand.shape[0], 1))


def require_same_partitions(call: str, *shapes: Shape) -> None:
    if len({shape[0] for shape in shapes}) > 1:
        fail(
            f"number of partitions (dimension 0 size of a tile) mismatch in parameters "
            f"{' and '.join(map(str, shapes))} of '{call}'",
            "Slice them alike, or call .broadcast_to on the one with a single partition. Of the "
            "element-wise calls, only nl.add and its kin broadcast across partitions.",
        )


def result_shape(call: str, shapes: Sequence[Shape], rules: Rules) -> Shape:
    if rules != "language":
        require_same_partitions(call, *shapes)
    result = max(shapes, key=lambda shape: (len(shape), math.prod(shape)))
    for shape in shapes:
        if _lined_up(shape, result) is None and not (rules == "isa" and same_count(shape, result)):
            try:
                result = np.broadcast_shapes(_padded(shape, len(result)), result)
            except ValueError:
                mismatch(call, shapes)
    return result


def mismatch(call: str, shapes: Sequence[Shape]) -> None:
    fail(
        f"operands of '{call}' could not be broadcast together with shapes "
        f"{' and '.join(map(str, shapes))}",
        "On each axis the sizes must be equal, or one of them 1. Slice or reshape to match.",
    )


def same_count(first: Shape, second: Shape) -> bool:
    return math.prod(first) == math.prod(second)


def fits(shape: Shape, into: Shape) -> bool:
    return _lined_up(shape, into) is not None


def broadcast(
    operand: Access | Index | Mask | float, shape: Shape, mask: Condition | None
) -> Source:
    """The operand, with a value for each place in `shape`."""
    if isinstance(operand, float):
        return operand
    axes = _lined_up(operand.shape, shape)
    if axes is None:  # as many elements, in another shape
        if mask is None and isinstance(operand, Access):
            return operand
        axes = _flattened(operand.shape, shape)
    if isinstance(operand, Access):
        return operand.through(axes, shape).masked(mask)
    return (operand.expr if isinstance(operand, Index) else operand.condition).substitute(axes)


def condition(mask: Any, shape: Shape) -> Condition | None:
    """A `mask=` argument, in terms of the axes of `shape`."""
    if mask is None or mask is True:
        return None
    fix = "Compare sums of loop indices and index tensors. To choose by data, use nl.where."
    if hasattr(mask, "access") or (isinstance(mask, np.ndarray) and mask.ndim):
        fail("mask expressions must be affine expressions of indices, but this one is data", fix)
    mask = mask != 0 if isinstance(mask, Index) else Mask.of(mask)
    used = {atom.op for atom in mask.condition.non_affine}
    if used & {"%", "*"}:
        fail(f"mask expressions must be affine expressions, but this one uses {max(used)}", fix)
    for part in mask.condition.conjuncts:
        if part.op == "not" and part.parts[0].op == "==":
            fail("'not equal' mask is not supported", "Use < or >, in two calls if need be.")
        if used or part.op not in (">=", "=="):
            warn("only affine comparisons joined by & are documented in a mask", fix)
    axes = _lined_up(mask.shape, shape)
    if axes is None:  # a mask made for a tile of another size applies by position
        if max(mask.condition.axes, default=0) >= len(shape):
            mismatch("mask=", [mask.shape, shape])
        axes = {number: Expr.along(number, size) for number, size in enumerate(shape)}
    return mask.condition.substitute(axes)


def carried_over(mask: Condition | None, axes: dict[int, int], shape: Shape) -> Condition | None:
    """The parts of an operand's mask that concern only axes which the result keeps."""
    moved = {old: Expr.along(new, shape[new]) for old, new in axes.items()}
    parts = mask.conjuncts if mask else ()
    return Condition.all_of(part.substitute(moved) for part in parts if part.axes <= set(axes))


def _axis(number: int) -> Expr:
    return Expr.of(Axis(number))


def _padded(shape: Shape, rank: int) -> Shape:
    return shape + (1,) * (rank - len(shape))


def _lined_up(shape: Shape, into: Shape) -> dict[int, Expr] | None:
    """Where each axis of `shape` goes in `into`, if it broadcasts to that."""
    long, long_into = ([n for n, size in enumerate(s) if size != 1] for s in (shape, into))
    candidates = [long, [n + len(into) - len(shape) for n in long]]  # from the left, then the right
    if len(shape) != len(into) and len(long) == len(long_into):
        candidates.insert(0, long_into)  # they differ only in axes of 1
    for places in candidates:
        pairs = list(zip(long, places, strict=True))
        if all(0 <= new < len(into) and into[new] == shape[old] for old, new in pairs):
            return {old: _axis(new) for old, new in pairs}
    return None


def flattened(access: Access, shape: Shape) -> Access:
    """The same elements in the same order, in another shape."""
    same = access.shape == shape
    return access if same else access.through(_flattened(access.shape, shape), shape)


def _flattened(shape: Shape, into: Shape) -> dict[int, Expr]:
    flat = Expr()
    for number, size in enumerate(into):
        flat = flat.scaled(size) + Expr.along(number, size)
    return {
        number: flat.apply("//", Expr(math.prod(shape[number + 1 :]))).apply("%", Expr(size))
        for number, size in enumerate(shape)
    }
