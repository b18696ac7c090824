"""Which engine runs each operation, and for how many microseconds."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..chips import VECTOR_TRANSPOSE
from ..dtypes import BFLOAT16, TFLOAT32
from ..expressions import Axis, Var
from ..trace import Access
from . import constants as fixed
from .constants import ARRAY, MIN_CYCLES, Constants, Engine
from .lowering import VECTOR_ENGINE, Op
from .scheduling import PSUM_PORT, SBUF_PORT
from .simplifying import stride_bytes
from .unrolling import Run

_CHOSEN = {2: Engine.Scalar, 3: Engine.GpSimd, VECTOR_ENGINE: Engine.Vector}  # by `engine=`
_ON_GPSIMD = (
    "iota", "affine_select", "tensor_partition_reduce", "nc_n_gather", "nonzero_with_count", "topk",
    "local_gather", "sequence_bounds",
)  # fmt: skip
_ON_EITHER = ("tensor_copy", "tensor_scalar")
_TWO_OPERANDS = ("tensor_tensor", "scalar_tensor_tensor", "select", "tensor_copy_predicated")


class Cost(NamedTuple):
    engine: Engine | None
    microseconds: np.ndarray  # of each execution


class Product(NamedTuple):
    """What the Tensor engine does for one instruction."""

    rows: Any  # of its array: the summed axis
    columns: Any  # the stationary operand's free size
    streamed: Any
    slowdown: int  # cycles for each streamed column
    depth: int = 1  # rows of the summed axis in each partition
    load_cycles: float = 0  # for each stationary column, where its stride slows the load

    @property
    def cycles(self) -> Any:
        loads = -(-self.rows // ARRAY) * -(-self.columns // ARRAY)
        pace = np.maximum(np.minimum(MIN_CYCLES, self.columns), self.streamed)
        return loads * np.maximum(pace * self.slowdown, self.load_cycles * self.columns)

    @property
    def passes(self) -> int:
        """Float32 goes through the array twice, and neuron-profile counts both."""
        return 2 if self.slowdown == fixed.FLOAT32_CYCLES else 1

    @property
    def flops(self) -> int:
        return self.passes * int(np.sum(2 * self.depth * self.rows * self.columns * self.streamed))


def costs(runs: list[Run], chip: Constants, issue_us: float) -> list[Cost]:
    """An operation that two engines can run goes to the one that has less to do."""
    choices = [_choices(run, chip, issue_us) for run in runs]
    loads: list[dict[Engine | None, float]] = [defaultdict(float), defaultdict(float)]
    chosen = {}
    totals = [[float(cost.microseconds.sum()) for cost in options] for options in choices]
    for n in sorted(range(len(runs)), key=lambda n: (len(choices[n]), -totals[n][0])):
        options, load = zip(choices[n], totals[n], strict=True), loads[runs[n].op.instruction.core]
        chosen[n], total = min(options, key=lambda option: load[option[0].engine] + option[1])
        load[chosen[n].engine] += total
    return [chosen[n] for n in range(len(runs))]


def _choices(run: Run, chip: Constants, issue_us: float) -> list[Cost]:
    op = run.op
    if op.kind in ("fused", "fence"):
        return [Cost(None, np.full(len(run.position), chip.branch_us * (op.kind == "fence")))]
    if op.kind == "dma":
        issue_us = chip.prebuilt_issue_us if op.instruction.options.get("prebuilt") else issue_us
        return [Cost(Engine.DMA, np.maximum(issue_us, _transfer_us(run, chip)))]
    if op.kind != "compute":
        hertz = 1e3 * chip.ghz[Engine.Tensor] * chip.tensor_sustained
        return [Cost(Engine.Tensor, product(run, chip).cycles / hertz)]
    return [
        Cost(engine, _cycles(run, engine, chip) / (1e3 * chip.ghz[engine]))
        for engine in _engines(op)
    ]


def ports(op: Op, engine: Engine | None) -> int:
    """Those that it holds while it runs, on a chip whose engines share them."""
    spaces = {access.buffer.space for access in (*op.sources, op.written)}
    at_psum = "psum" in spaces and engine in (Engine.Vector, Engine.Scalar)
    at_sbuf = "sbuf" in spaces and engine in (Engine.Vector, Engine.GpSimd)
    return (PSUM_PORT if at_psum else 0) | (SBUF_PORT if at_sbuf else 0)


def product(run: Run, chip: Constants) -> Product:
    op, (rows, free) = run.op, run.reads[0]
    is_wide = any(
        read.buffer.dtype.itemsize == 4 and read.buffer.dtype != TFLOAT32 for read in op.reads
    )
    cycles = chip.float32_transpose_cycles if is_transpose(op) else fixed.FLOAT32_CYCLES
    slowdown = cycles if is_wide else 1
    if op.kind == "matmul":
        depth = 2 if op.instruction.options.get("double_row") else 1
        slowdown *= depth if any(read.buffer.dtype.itemsize > 1 for read in op.reads) else 1
        # A long stride halves the speed of a 16-bit load, and costs float32 far more.
        strided = chip.strided_float32_cycles if is_wide else 2 * MIN_CYCLES / ARRAY
        load = strided if has_strided_weights(op) else 0
        summed = np.minimum(rows, run.reads[1].partitions)
        return Product(summed, *run.target, slowdown, depth, load)
    if op.kind == "broadcast":
        return Product(1, rows, free, slowdown)
    return Product(rows, free, rows, slowdown)  # against an identity matrix


def has_strided_weights(op: Op) -> bool:
    is_product = op.kind == "matmul" and not is_transpose(op)
    return is_product and stride_bytes(op.reads[0]) > fixed.FAST_STRIDE_BYTES


def is_transpose(op: Op) -> bool:
    return op.kind == "transpose" or bool(op.instruction.options.get("is_transpose"))


def _engines(op: Op) -> list[Engine]:
    if (asked := op.instruction.options.get("engine")) in _CHOSEN:
        return [_CHOSEN[asked]]
    if op.name in _ON_EITHER:
        return [Engine.Scalar, Engine.Vector]
    if op.name in _ON_GPSIMD:
        return [Engine.GpSimd]
    return [Engine.Scalar if op.name == "activation" else Engine.Vector]


def _elements(run: Run) -> np.ndarray:
    return np.maximum.reduce([run.target.free, *(read.free for read in run.reads)])


def least_us(run: Run, engine: Engine | None, chip: Constants) -> float:
    """What no compiler can save of an engine's time: only it can do this, and no faster."""
    op = run.op
    if op.kind == "dma":
        return float(transfer_bytes(run).sum()) / (1e3 * fixed.PEAK_DMA_GB_S)
    if op.kind == "matmul" and not op.instruction.options.get("tiled") and not is_transpose(op):
        done = product(run, chip)
        return float(done.streamed.sum()) * done.slowdown / (1e3 * chip.ghz[Engine.Tensor])
    if op.kind == "compute" and op.name != "memset" and _engines(op) == [engine]:
        assert engine is not None
        rate = min(1, _vector_cycles(op, chip)) if engine == Engine.Vector else 1
        return float(_elements(run).sum()) * rate / (1e3 * chip.ghz[engine])
    return 0.0


def _cycles(run: Run, engine: Engine, chip: Constants) -> np.ndarray:
    op = run.op
    elements = _elements(run)
    if engine == Engine.GpSimd:
        return fixed.GPSIMD_START_CYCLES + elements
    if op.instruction.op == "transpose" and max(op.target.shape) > VECTOR_TRANSPOSE:
        blocks = np.prod(-(-np.array(run.target) // VECTOR_TRANSPOSE), axis=0)
        return blocks * (chip.start_cycles + VECTOR_TRANSPOSE)  # an instruction for each
    rate = _vector_cycles(op, chip) if engine == Engine.Vector else 1
    if any(stride_bytes(access) > fixed.FAST_STRIDE_BYTES for access in (*op.reads, op.written)):
        rate = max(rate, 2)
    is_activation = engine == Engine.Scalar and op.name != "tensor_copy"
    start = chip.activation_cycles if is_activation else chip.start_cycles
    return np.maximum(MIN_CYCLES, start + rate * elements * op.merged) / op.merged


def _vector_cycles(op: Op, chip: Constants) -> float:
    """For each element of a partition."""
    tiles = [source for source in op.sources if source.offset.axes - {0}]
    dtypes = {access.buffer.dtype for access in (*tiles, op.written)}
    in_psum = any(access.buffer.space == "psum" for access in (*tiles, op.written))
    is_dense = not in_psum and all(stride_bytes(access) <= 2 for access in (*tiles, op.written))
    packed = chip.packs_16_bit and all(dtype.itemsize <= 2 for dtype in dtypes)
    if op.name == "reciprocal":
        return chip.reciprocal_cycles
    if op.name == "tensor_tensor_scan":
        return 2
    if op.name in _TWO_OPERANDS:
        if len(tiles) < 2 or any(tile.buffer.space == "psum" for tile in tiles):
            return 1
        is_16_bit = all(dtype.itemsize == 2 for dtype in dtypes)
        if is_dense and ((packed and is_16_bit) or dtypes == {BFLOAT16}):
            return chip.two_operand_cycles / 2
        return chip.two_operand_cycles
    if op.name in _ON_EITHER and packed:
        return 0.25 if is_dense else 0.5
    if op.name in _ON_EITHER and not in_psum:
        return chip.one_operand_cycles
    if op.name == "memset":
        return 0.5 if op.written.buffer.dtype.itemsize == 2 else 1
    return 0.5 if op.name == "tensor_reduce" and tiles and tiles[0].buffer.dtype == BFLOAT16 else 1


def transfer_bytes(run: Run) -> np.ndarray:
    """As HBM holds them, since a transfer can also cast."""
    op = run.op
    side = next((a for a in (*op.reads, op.target) if a.buffer.space == "hbm"), op.target)
    return run.target.partitions * run.target.free * side.buffer.dtype.itemsize


def descriptors(run: Run) -> np.ndarray:
    """A transfer takes one for each contiguous run in each partition, on its worse side."""
    if is_turned_store(run.op):
        return run.target.free
    sides = [*zip(run.op.reads, run.reads, strict=True), (run.op.written, run.target)]
    return np.maximum.reduce(
        [rows * np.ceil(free / _run_length(run.op, access)) for access, (rows, free) in sides]
    )


def _run_length(op: Op, access: Access) -> int:
    length = _contiguous(access, ())
    return length if length > 1 else _contiguous(access, op.walks)


def is_turned_store(op: Op) -> bool:
    """Its partitions are neighbours in HBM. The classic compiler transposes such a tile first."""
    target = op.target
    return (
        not op.as_written
        and target.buffer.space == "hbm"
        and target.offset.factor(Axis(0)) == 1
        and math.prod(target.shape[1:]) > 1
    )


def _contiguous(access: Access, loops: tuple[Var, ...]) -> int:
    length = 1
    strides = [(access.offset.factor(Axis(n)), access.shape[n]) for n in access.offset.axes - {0}]
    strides += [(access.offset.factor(var) * var.values.step, len(var.values)) for var in loops]
    if any(atom.left.axes for atom in access.offset.non_affine):  # a reshape, in order
        return math.prod(access.shape[1:])
    for stride, size in sorted(strides):
        if stride == length:
            length *= size
    return length


def _transfer_us(run: Run, chip: Constants) -> np.ndarray:
    rows = run.target.partitions
    engines = np.clip(rows / (ARRAY // fixed.DMA_ENGINES), 1, fixed.DMA_ENGINES)
    moving = transfer_bytes(run) / (1e3 * chip.dma_gb_s / fixed.DMA_ENGINES)
    if run.op.instruction.op == "transpose" and chip.transposes_in_dma and run.op.as_written:
        return moving / engines / fixed.TRANSPOSING_DMA[run.op.reads[0].buffer.space]
    count = descriptors(run)
    each = np.where(count < rows * run.target.free, chip.descriptor_us, chip.scattered_us)
    return np.maximum(moving, count * each) / engines
