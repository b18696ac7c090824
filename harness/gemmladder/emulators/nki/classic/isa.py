"""`neuronxcc.nki.isa`: one call for each instruction."""

import enum
import math
from typing import Any

import numpy as np

from .. import chips, dtypes
from ..arithmetic import BINARY, IDENTITIES, UNARY
from ..trace import Access, Step
from . import emit, operands, products
from .allocation import parse_shape
from .builder import SPELLINGS, api, current, fail, warn
from .indices import Index, as_index
from .language import fp32
from .searches import max8, nc_find_index8, nc_match_replace8
from .tensors import Tensor

__all__ = [
    "activation", "activation_reduce", "affine_select", "bn_aggr", "bn_stats", "dge_mode",
    "dma_copy", "dma_engine", "dma_transpose", "engine", "fp32", "get_nc_version", "gpsimd_engine",
    "iota", "max8", "memset", "nc_find_index8", "nc_match_replace8", "nc_matmul", "nc_transpose",
    "nc_version", "oob_mode", "reciprocal", "reduce_cmd", "scalar_engine", "scalar_tensor_tensor",
    "tensor_copy", "tensor_copy_predicated", "tensor_engine", "tensor_partition_reduce",
    "tensor_reduce", "tensor_scalar", "tensor_scalar_reduce", "tensor_tensor", "tensor_tensor_scan",
    "unknown_engine", "vector_engine",
]  # fmt: skip

engine = enum.IntEnum("engine", "unknown tensor scalar gpsimd dma vector sync", start=0)
dge_mode = enum.IntEnum("dge_mode", "none swdge hwdge unknown", start=0)
oob_mode = enum.IntEnum("oob_mode", "error skip", start=0)
reduce_cmd = enum.IntEnum("reduce_cmd", "idle reset reduce reset_reduce", start=0)
nc_version = enum.IntEnum("nc_version", "gen2 gen3", start=2)
unknown_engine, tensor_engine, scalar_engine, gpsimd_engine, dma_engine, vector_engine, _ = engine
_RESET_AND_REDUCE = reduce_cmd.reset_reduce
_COMMANDS = [command.name for command in reduce_cmd]


def _step(op: Any, call: str, reverse: bool = False) -> Step:
    return Step(emit.function_name(op, BINARY, call), reverse)


def _on_data(
    name: str,
    steps: list[Step],
    data: Access,
    others: dict[str, Any],
    dtype: Any,
    mask: Any,
    **options: Any,
) -> Tensor:
    """An element-wise instruction whose result has `data`'s dtype, unless `dtype` is given."""
    dtype = data.buffer.dtype if dtype is None else dtype
    return emit.elementwise(name, steps, {"data": data, **others}, dtype, mask, "isa", **options)


def _reduce_into(
    result: Tensor | None, values: Tensor, op: Any, call: str, mask: Any, **options: Any
) -> None:
    """The reduction that an instruction does as it goes, at no cost of its own."""
    function = emit.function_name(op, IDENTITIES, call)
    axes = list(range(1, values.ndim))
    reduced = emit.reduction(call, function, values, axes, dtypes.FLOAT32, mask, False, **options)
    assert reduced.producer
    reduced.producer.free = True
    if result is not None:
        emit.assign(result, reduced)


@api
def get_nc_version() -> Any:
    return nc_version(current().program.chip.generation)


@api
def nc_matmul(
    stationary: Tensor,
    moving: Tensor,
    *,
    is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False,
    is_transpose: bool = False,
    tile_position: Any = (),
    tile_size: Any = (),
    mask: Any = None,
) -> Tensor:
    left = products.tensor_engine_operand(stationary, "stationary", "nc_matmul")
    right = products.tensor_engine_operand(moving, "moving", "nc_matmul")
    return products.matmul("nc_matmul", left, right, mask, is_transpose=is_transpose)


@api
def nc_transpose(data: Tensor, *, mask: Any = None, dtype: Any = None, engine: Any = 0) -> Tensor:
    on_vector = engine == vector_engine
    as_operand = operands.tile if on_vector else products.tensor_engine_operand
    given = as_operand(data, "data", "nc_transpose")
    limit = chips.VECTOR_TRANSPOSE if on_vector else chips.PARTITIONS
    if max(given.shape[0], math.prod(given.shape[1:])) > limit and on_vector:
        warn(
            f"the Vector engine transposes {limit} by {limit}, so the compiler must split this",
            "Leave engine= out, to use the Tensor engine.",
        )
        limit = chips.PARTITIONS
    products.require_free_size(given, "data", "nc_transpose", limit)
    if given.shape[0] > limit:
        fail(
            f"size of dimension 0 in 'data{list(given.shape)}' of 'nc_transpose' exceed "
            f"architecture limitation of {limit} on the Vector engine",
            "Leave engine= out, to use the Tensor engine.",
        )
    flat = (given.shape[0], math.prod(given.shape[1:]))
    given = operands.flattened(given.masked(operands.condition(mask, given.shape)), flat)
    space: Any = "sbuf" if on_vector else "psum"
    return products.transpose("nc_transpose", given, dtype, None, space, engine=int(engine))


@api
def dma_copy(
    *,
    dst: Tensor,
    src: Tensor,
    mask: Any = None,
    dst_rmw_op: Any = None,
    oob_mode: Any = 0,
    dge_mode: Any = 3,
) -> None:
    target = operands.tile(dst, "dst", "dma_copy", ["hbm", "sbuf"])
    source = operands.tile(src, "src", "dma_copy", ["hbm", "sbuf"])
    combine = dst_rmw_op and emit.function_name(dst_rmw_op, ["add"], "dma_copy")
    emit.write("dma_copy", target, source, mask, combine, "isa")
    if not operands.same_count(target.shape, source.shape):
        warn(f"dma_copy may not broadcast {source.shape} to {target.shape}", "Use .broadcast_to.")


@api
def dma_transpose(src: Tensor, *, axes: Any = None, mask: Any = None, dtype: Any = None) -> Tensor:
    source = operands.tile(src, "src", "dma_transpose", ["hbm", "sbuf"])
    if axes is None and len(source.shape) == 4:
        axes = (3, 1, 2, 0)
    return products.transpose("dma_transpose", source, dtype, mask, "sbuf", axes)


@api
def tensor_copy(src: Tensor, *, mask: Any = None, dtype: Any = None, engine: Any = 0) -> Tensor:
    data = operands.tile(src, "src", "tensor_copy")
    return _on_data("tensor_copy", [], data, {}, dtype, mask, engine=int(engine))


@api
def tensor_copy_predicated(
    *,
    src: Any,
    dst: Tensor,
    predicate: Tensor,
    reverse_pred: bool = False,
    mask: Any = None,
    dtype: Any = None,
) -> None:
    outcomes = (dst, src) if reverse_pred else (src, dst)
    values = {"predicate": predicate, "x": outcomes[0], "y": outcomes[1]}
    name = "tensor_copy_predicated"
    emit.assign(dst, emit.elementwise(name, [Step("select")], values, dst.dtype, mask, "isa"))


@api
def memset(shape: Any, value: Any, dtype: Any, *, mask: Any = None, engine: Any = 0) -> Tensor:
    sizes, _ = parse_shape(shape)
    active = operands.condition(mask, sizes)
    source = operands.broadcast(operands.source(value, "value", "memset"), sizes, active)
    return emit.produce("memset", "map", [source], sizes, dtype, active, engine=int(engine))


@api
def iota(expr: Any, dtype: Any, *, mask: Any = None) -> Tensor:
    index: Index = as_index(expr, "the expression of iota")
    return emit.elementwise("iota", (), {"expr": index}, dtype, mask)


@api
def affine_select(
    pred: Any, on_true_tile: Tensor, on_false_value: Any, *, mask: Any = None, dtype: Any = None
) -> Tensor:
    operands.condition(pred, operands.tile(on_true_tile, "on_true_tile", "affine_select").shape)
    values = {"pred": pred, "on_true_tile": on_true_tile, "on_false_value": on_false_value}
    dtype = on_true_tile.dtype if dtype is None else dtype
    return emit.elementwise("affine_select", [Step("select")], values, dtype, mask, "isa")


@api
def reciprocal(data: Tensor, *, dtype: Any = None, mask: Any = None) -> Tensor:
    given = operands.tile(data, "data", "reciprocal")
    return _on_data("reciprocal", [Step("reciprocal")], given, {}, dtype, mask)


@api
def tensor_tensor(
    data1: Tensor, data2: Tensor, op: Any, *, dtype: Any = None, mask: Any = None, engine: Any = 0
) -> Tensor:
    first = operands.tile(data1, "data1", "tensor_tensor")
    # Only one of the two can come from PSUM.
    spaces: Any = ["sbuf"] if first.buffer.space == "psum" else operands.ON_CHIP
    second = operands.tile(data2, "data2", "tensor_tensor", spaces)
    dtype = dtypes.promote(data1.dtype, data2.dtype) if dtype is None else dtype
    steps = [_step(op, "tensor_tensor")]
    return _on_data(
        "tensor_tensor", steps, first, {"data2": second}, dtype, mask, engine=int(engine)
    )


@api
def tensor_scalar(
    data: Tensor,
    op0: Any,
    operand0: Any,
    reverse0: bool = False,
    op1: Any = None,
    operand1: Any = None,
    reverse1: bool = False,
    *,
    dtype: Any = None,
    mask: Any = None,
    engine: Any = 0,
) -> Tensor:
    given, steps, others = operands.tile(data, "data", "tensor_scalar"), [], {}
    for role, op, operand, reverse in (
        ("0", op0, operand0, reverse0),
        ("1", op1, operand1, reverse1),
    ):
        if op is not None:
            steps.append(
                Step(emit.function_name(op, {**BINARY, **UNARY}, "tensor_scalar"), reverse)
            )
            if steps[-1].function in BINARY:
                others[role] = operands.per_partition(
                    operand, f"operand{role}", "tensor_scalar", given
                )
    return _on_data("tensor_scalar", steps, given, others, dtype, mask, engine=int(engine))


@api
def tensor_scalar_reduce(
    *,
    data: Tensor,
    op0: Any,
    operand0: Any,
    reduce_op: Any,
    reduce_res: Tensor,
    reverse0: bool = False,
    dtype: Any = None,
    mask: Any = None,
) -> Tensor:
    result = tensor_scalar(data, op0, operand0, reverse0, dtype=dtype, mask=mask)
    _reduce_into(reduce_res, result, reduce_op, "tensor_scalar_reduce", mask)
    return result


@api
def scalar_tensor_tensor(
    *,
    data: Tensor,
    op0: Any,
    operand0: Any,
    op1: Any,
    operand1: Tensor,
    reverse0: bool = False,
    reverse1: bool = False,
    dtype: Any = None,
    mask: Any = None,
) -> Tensor:
    name = "scalar_tensor_tensor"
    given = operands.tile(data, "data", name)
    others = {
        "operand0": operands.per_partition(operand0, "operand0", name, given),
        "operand1": operands.tile(operand1, "operand1", name),
    }
    steps = [_step(op0, name, reverse0), _step(op1, name, reverse1)]
    return _on_data(name, steps, given, others, dtype, mask)


@api
def activation(
    op: Any,
    data: Tensor,
    *,
    bias: Any = None,
    scale: Any = 1.0,
    reduce_op: Any = None,
    reduce_res: Any = None,
    reduce_cmd: Any = 0,
    mask: Any = None,
    dtype: Any = None,
) -> Tensor:
    if isinstance(op, Tensor):
        fail("the first argument of activation is a tile", SPELLINGS["activation"])
    given = operands.tile(data, "data", "activation")
    for role, value, allowed in (
        ("scale", scale, dtypes.FLOATS[:1]),
        ("bias", bias, dtypes.FLOATS[:3]),
    ):
        if isinstance(value, Tensor) and value.dtype not in allowed:
            kinds = " or ".join(map(str, allowed))
            fail(
                f"'{role}' of activation must be {kinds}, but is {value.dtype}",
                "Cast it with nl.copy.",
            )
    others = {
        role: operands.per_partition(value, role, "activation", given)
        for role, value in (("scale", scale), ("bias", 0.0 if bias is None else bias))
    }
    steps = [Step("multiply"), Step("add"), Step(emit.function_name(op, UNARY, "activation"))]
    result = _on_data("activation", steps, given, others, dtype, mask)
    if reduce_res is not None or reduce_cmd:
        carried = {"accumulators": "scalar", "reduce_cmd": _COMMANDS[reduce_cmd]}
        _reduce_into(reduce_res, result, reduce_op or np.add, "activation", mask, **carried)
    return result


@api
def activation_reduce(
    op: Any,
    data: Tensor,
    *,
    reduce_op: Any,
    reduce_res: Tensor,
    bias: Any = None,
    scale: Any = 1.0,
    mask: Any = None,
    dtype: Any = None,
) -> Tensor:
    reduction = {"reduce_op": reduce_op, "reduce_res": reduce_res, "reduce_cmd": _RESET_AND_REDUCE}
    return activation(op, data, bias=bias, scale=scale, mask=mask, dtype=dtype, **reduction)


@api
def tensor_reduce(
    op: Any,
    data: Tensor,
    axis: Any,
    *,
    mask: Any = None,
    dtype: Any = None,
    negate: bool = False,
    keepdims: bool = False,
) -> Tensor:
    if isinstance(op, Tensor):
        fail("the first argument of tensor_reduce is a tile", SPELLINGS["tensor_reduce"])
    function = emit.function_name(op, IDENTITIES, "tensor_reduce")
    then = [Step("negative")] * negate
    return emit.reduction("tensor_reduce", function, data, axis, dtype, mask, keepdims, then)


@api
def tensor_partition_reduce(
    op: Any, data: Tensor, *, mask: Any = None, dtype: Any = None
) -> Tensor:
    name = "tensor_partition_reduce"
    return emit.reduction(
        name, emit.function_name(op, IDENTITIES, name), data, 0, dtype, mask, True
    )


@api
def tensor_tensor_scan(
    data0: Tensor,
    data1: Tensor,
    initial: Any,
    op0: Any,
    op1: Any,
    reverse0: bool = False,
    reverse1: bool = False,
    *,
    dtype: Any = None,
    mask: Any = None,
) -> Tensor:
    name = "tensor_tensor_scan"
    first, second = operands.tile(data0, "data0", name), operands.tile(data1, "data1", name)
    operands.require_same_partitions(name, first.shape, second.shape)
    if not operands.same_count(first.shape, second.shape):
        operands.mismatch(name, [first.shape, second.shape])
    start = operands.per_partition(initial, "initial", name, first)
    active = operands.condition(mask, first.shape)
    sources = [first.masked(active), operands.broadcast(second, first.shape, active)]
    sources.append(start.expr if isinstance(start, Index) else start)
    dtype = dtypes.promote(data0.dtype, data1.dtype) if dtype is None else dtype
    steps = [_step(op0, name, reverse0), _step(op1, name, reverse1)]
    return emit.produce(name, "scan", sources, first.shape, dtype, active, steps)


def _statistics(name: Any, data: Tensor, count: int, mask: Any, dtype: Any) -> Tensor:
    given = operands.tile(data, "data", name)
    given, shape = given.masked(operands.condition(mask, given.shape)), (given.shape[0], count)
    active = operands.carried_over(given.mask, {0: 0}, shape)
    return emit.produce(name, name, [given], shape, data.dtype if dtype is None else dtype, active)


@api
def bn_stats(data: Tensor, *, mask: Any = None, dtype: Any = None) -> Tensor:
    given = operands.tile(data, "data", "bn_stats")
    products.require_free_size(given, "data", "bn_stats", chips.BN_STATS_FREE)
    return _statistics("bn_stats", data, 6, mask, dtype)


@api
def bn_aggr(data: Tensor, *, mask: Any = None, dtype: Any = None) -> Tensor:
    if math.prod(data.shape[1:]) % 3:
        fail(f"bn_aggr takes triples, but its input is {data.shape}", "Pass it bn_stats' results.")
    return _statistics("bn_aggr", data, 2, mask, dtype)
