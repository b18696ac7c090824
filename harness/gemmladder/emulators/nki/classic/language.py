"""`neuronxcc.nki.language`: creating, moving and multiplying tiles. The maths is in `functions`."""

from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from .. import chips, dtypes
from ..arithmetic import IDENTITIES
from ..expressions import Expr
from ..session import session
from ..sites import assigned_name, here
from ..trace import Access, Instruction
from . import allocation, emit, operands, products
from .allocation import Memory, allocate, as_dtype, declare, new_buffer, par_dim
from .builder import api, current, fail, warn
from .control import affine_range, sequential_range, static_range
from .indices import Index, MeshGrid, arange, ds
from .kernels import nc, spmd_dim
from .products import tensor_engine_operand
from .tensors import Tensor

__all__ = [
    "affine_range", "arange", "bfloat16", "bfp16", "bool_", "broadcast_to", "copy", "device_print",
    "ds", "empty_like", "expand_dims", "finfo", "float16", "float32", "float8_e4m3", "float8_e5m2",
    "fp32", "full", "hbm", "int16", "int32", "int8", "load", "load_transpose2d", "loop_reduce",
    "matmul", "mgrid", "nc", "ndarray", "num_programs", "ones", "par_dim", "private_hbm",
    "program_id", "program_ndim", "psum", "sbuf", "sequential_range", "shared_constant",
    "shared_hbm", "shared_identity_matrix", "spmd_dim", "static_cast", "static_range", "store",
    "tfloat32", "tile_size", "transpose", "uint16", "uint32", "uint8", "zeros", "zeros_like",
]  # fmt: skip

float32, float16, bool_ = np.float32, np.float16, np.bool_
int8, int16, int32 = np.int8, np.int16, np.int32
uint8, uint16, uint32 = np.uint8, np.uint16, np.uint32
bfloat16, tfloat32 = dtypes.BFLOAT16, dtypes.TFLOAT32
float8_e4m3, float8_e5m2 = dtypes.FLOAT8_E4M3, dtypes.FLOAT8_E5M2
finfo = ml_dtypes.finfo
fp32, bfp16 = (SimpleNamespace(min=float(finfo(dtype).min)) for dtype in (float32, bfloat16))
sbuf, psum, shared_hbm = allocation.SBUF, allocation.PSUM, allocation.SHARED_HBM
hbm = private_hbm = allocation.HBM
mgrid = MeshGrid()


class _TileSize:
    pmax = chips.PARTITIONS
    gemm_stationary_fmax, gemm_moving_fmax = chips.STATIONARY_FREE, chips.MOVING_FREE
    psum_fmax, bn_stats_fmax = chips.PSUM_BANK_BYTES // 4, chips.BN_STATS_FREE

    @property
    def total_available_sbuf_size(self) -> int:
        return session.chip_for("classic").usable_sbuf_bytes


tile_size = _TileSize()


@api
def ndarray(shape: Any, dtype: Any, *, buffer: Memory | None = None, name: str = "") -> Tensor:
    return Tensor.of(declare(shape, dtype, buffer, name))


@api
def full(
    shape: Any, fill_value: Any, dtype: Any, *, buffer: Memory | None = None, name: str = ""
) -> Tensor:
    made = declare(shape, dtype, buffer, name)
    if made.space == "hbm":
        fail(
            "Creating HBM tensor with init value is not supported",
            "Create it with nl.ndarray, and fill it with nl.store.",
        )
    if made.placement and made.space == "sbuf":
        warn(
            "AWS documents an initial value as an error with direct allocation", "Use nisa.memset."
        )
    value = operands.source(fill_value, "fill_value", "full")
    # Zeros in PSUM cost nothing: the first matmul overwrites instead of adding.
    emit.write("memset", Access.whole(made), value).free = made.space == "psum"
    return Tensor.of(made)


@api
def zeros(shape: Any, dtype: Any, *, buffer: Memory | None = None, name: str = "") -> Tensor:
    return full(shape, 0, dtype, buffer=buffer, name=name)


@api
def ones(shape: Any, dtype: Any, *, buffer: Memory | None = None, name: str = "") -> Tensor:
    return full(shape, 1, dtype, buffer=buffer, name=name)


def _like(create: Any, a: Tensor, dtype: Any, buffer: Memory | None, name: str) -> Tensor:
    shape = [par_dim(size) if n == a.partition_axis else size for n, size in enumerate(a.shape)]
    memory = buffer or Memory(a.access.buffer.space)
    return create(shape, a.dtype if dtype is None else dtype, buffer=memory, name=name)


@api
def empty_like(a: Tensor, dtype: Any = None, *, buffer: Any = None, name: str = "") -> Tensor:
    return _like(ndarray, a, dtype, buffer, name)


@api
def zeros_like(a: Tensor, dtype: Any = None, *, buffer: Any = None, name: str = "") -> Tensor:
    return _like(zeros, a, dtype, buffer, name)


@api
def shared_constant(constant: np.ndarray, dtype: Any = None) -> Tensor:
    kind = as_dtype(constant.dtype if dtype is None else dtype)
    values = dtypes.converted(np.asarray(constant), kind)
    buffer = new_buffer(values.shape, kind, "hbm", name=assigned_name(here()))
    current().program.contents[buffer] = values
    return Tensor.of(buffer)


@api
def shared_identity_matrix(n: int, dtype: Any = np.uint8) -> Tensor:
    return load(shared_constant(np.identity(n), dtype))


def static_cast(input_data: Any, dtype: Any) -> Any:
    return dtypes.converted(np.asarray(input_data), np.dtype(dtype))


@api
def load(src: Tensor, *, mask: Any = None, dtype: Any = None) -> Tensor:
    source = operands.tile(src, "src", "load", ["hbm"])
    allocation.require_partitions(source.shape[0], f"this view of {source.buffer}")
    return emit.elementwise("dma_copy", (), {"src": source}, _or(dtype, src.dtype), mask)


@api
def load_transpose2d(src: Tensor, *, mask: Any = None, dtype: Any = None) -> Tensor:
    source = operands.tile(src, "src", "load_transpose2d", ["hbm"])
    products.require_matrix(source, "src", "load_transpose2d")
    return products.transpose("dma_transpose", source, dtype, mask, "sbuf")


@api
def store(dst: Tensor, value: Any, *, mask: Any = None) -> None:
    target = operands.tile(dst, "dst", "store", ["hbm"])
    emit.write("dma_copy", target, operands.source(value, "value", "store"), mask)


@api
def copy(src: Tensor, *, mask: Any = None, dtype: Any = None) -> Tensor:
    return emit.elementwise("tensor_copy", (), {"src": src}, dtype, mask, call="copy")


@api
def broadcast_to(src: Tensor, *, shape: Any) -> Tensor:
    return copy(src.broadcast_to(shape))


@api
def expand_dims(data: Tensor, axis: int) -> Tensor:
    return data.expand_dims(axis)


@api
def transpose(x: Tensor, *, mask: Any = None, dtype: Any = None) -> Tensor:
    return products.transpose_to_sbuf(
        "transpose", tensor_engine_operand(x, "x", "transpose"), dtype, mask
    )


@api
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, mask: Any = None) -> Tensor:
    left, right = tensor_engine_operand(x, "x", "matmul"), tensor_engine_operand(y, "y", "matmul")
    if not transpose_x:
        turned = products.transpose_to_sbuf("matmul", left, None, None, inserted=True)
        assert turned.producer and turned.producer.target
        left = turned.producer.target
    return products.matmul("matmul", left, right, mask)


@api
def loop_reduce(
    x: Tensor, op: Any, loop_indices: Any, *, mask: Any = None, dtype: Any = None
) -> Tensor:
    builder, data = current(), operands.tile(x, "x", "loop_reduce")
    indices = loop_indices if isinstance(loop_indices, list | tuple) else [loop_indices]
    reduced = {leaf for index in indices if isinstance(index, Index) for leaf in index.expr.leaves}
    depths = [n for n, block in enumerate(builder.open) if getattr(block, "var", None) in reduced]
    if not depths:
        fail("loop_indices names no loop that is open here", "Pass indices of nl.affine_range.")
    total = new_buffer(
        data.shape, as_dtype(_or(dtype, x.dtype)), "sbuf", name=assigned_name(here())
    )
    allocate(total, depths[0])
    function = emit.function_name(op, IDENTITIES, "loop_reduce")
    update = emit.write(
        "tensor_tensor", Access.whole(total), data, mask, function, from_identity=True
    )
    return Tensor.of(total, update)


@api
def device_print(prefix: str, x: Any, *, mask: Any = None) -> None:
    tensor = x if isinstance(x, Tensor) else emit.elementwise("iota", (), {"x": x})
    shown = tensor.access.masked(operands.condition(mask, tensor.shape))
    options = {"prefix": prefix}
    current().emit(
        Instruction("print", "print", None, (shown,), here(), options=options, free=True)
    )


@api
def program_id(axis: int) -> Index:
    grid = current().grid
    if not grid:
        return Index(Expr())
    if not 0 <= axis < len(grid):
        fail(
            f"the launch grid has no axis {axis}, only {len(grid)}",
            "Launch it as kernel[m, n](...).",
        )
    return Index(Expr.of(grid[axis]))


@api
def num_programs(axes: Any = None) -> int:
    sizes = [len(var.values) for var in current().grid]
    chosen = range(len(sizes)) if axes is None else np.atleast_1d(axes)
    return int(np.prod([sizes[axis] for axis in chosen if axis < len(sizes)]))


@api
def program_ndim() -> int:
    return len(current().grid)


def _or(dtype: Any, default: np.dtype) -> Any:
    return default if dtype is None else dtype
