"""Turns a trace into the operations that the engines run, still in their loops."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..arithmetic import COMPARISONS
from ..chips import MOVING_FREE
from ..dtypes import FLOAT32
from ..expressions import Condition, Expr, Var
from ..trace import Access, Branch, Buffer, Instruction, Loop, Nested, Node, Program

Kind = Literal["dma", "matmul", "transpose", "broadcast", "compute", "fused", "fence"]
VECTOR_ENGINE = 5  # as `engine=` numbers it


@dataclass(eq=False)
class Op:
    instruction: Instruction
    kind: Kind
    reads: list[Access]
    target: Access
    loops: tuple[Var, ...]
    conditions: tuple[Condition, ...]
    start: int  # in program order it comes at `start`, plus each loop's count times its stride
    strides: tuple[int, ...]
    # Where its operands and its result really are, since some results skip their own tile.
    sources: list[Access] = field(default_factory=list)
    destination: Access | None = None
    lazy: bool = False  # the clearing of a block, which waits for the block's first use
    as_written: bool = False  # today's compiler neither moves it nor gives its result new memory
    merged: int = 1  # of its executions make one instruction
    # For each loop on a register, its length in each iteration of the loops around it.
    lengths: dict[Var, np.ndarray] = field(default_factory=dict)
    walks: tuple[Var, ...] = ()  # the loops that the compiler makes axes of this load
    inferred: bool = False  # its cost rests on a guess at what the compiler does

    @property
    def name(self) -> str:
        return "broadcast" if self.kind == "broadcast" else self.instruction.name

    @property
    def written(self) -> Access:
        return self.destination or self.target


def lower(programs: Sequence[Program]) -> list[Op]:
    body = [node for program in programs for node in program.body]
    nested = ((program, one) for program in programs for one in program.instructions())
    ops: list[Op] = []
    aliases: dict[Buffer, Access] = {}
    for (program, one), (start, strides) in zip(nested, _positions(body, 0, ()), strict=True):
        instruction, target = one.instruction, one.instruction.target
        if target and program.api == "current":
            ops.append(_as_written(one, target, start, strides))
            continue
        if target is None or (instruction.name, target.buffer.space) == ("memset", "psum"):
            continue  # the first product overwrites a bank, so its zeros cost nothing
        last = ops[-1] if ops and ops[-1].loops == one.loops else None
        if last and _is_forwarded(last, instruction):
            last.destination = aliases[last.target.buffer] = target
            last.sources += [target] * bool(instruction.steps)
            continue
        op = Op(instruction, _kind(one, last), instruction.reads, target, *one[1:], start, strides)
        op.sources = [aliases.get(read.buffer, read) for read in op.reads]
        ops += [*_broadcasts(op), _by_block(op)]
    return ops


def _as_written(one: Nested, target: Access, start: int, strides: tuple[int, ...]) -> Op:
    instruction, reads = one.instruction, one.instruction.reads
    kind = "fused" if instruction.free and _can_be_free(instruction, target) else _kind(one, None)
    kind = "fence" if kind == "fused" and instruction.name == "branch" else kind
    indices = [access.indirect.indices for access in (*reads, target) if access.indirect]
    sources = reads + indices + [target] * bool(instruction.options.get("adds_to_target"))
    return Op(instruction, kind, reads, target, *one[1:], start, strides, sources, as_written=True)


def _can_be_free(instruction: Instruction, target: Access) -> bool:
    """In grading a trace comes from the student's process, so its word is not enough."""
    if instruction.op == "barrier" or (instruction.op == "map" and math.prod(target.shape) == 1):
        return True
    if any(access.buffer.space == "hbm" for access in instruction.accesses):
        return False
    if instruction.op == "reduce":
        return "accumulators" in instruction.options and math.prod(target.shape[1:]) == 1
    compares = {step.function for step in instruction.steps} - {"logical_and", "select"}
    return instruction.op == "map" and bool(compares) and compares <= set(COMPARISONS)


def _positions(
    body: list[Node], start: int, strides: tuple[int, ...]
) -> Iterator[tuple[int, tuple[int, ...]]]:
    for node in body:
        if isinstance(node, Instruction):
            yield start, strides
        elif isinstance(node, Loop):
            yield from _positions(node.body, start, (*strides, _length(node.body)))
        elif isinstance(node, Branch):
            yield from _positions(node.body, start, strides)
        start += _length([node]) if isinstance(node, Loop | Branch) else 1


def _length(body: list[Node]) -> int:
    return sum(
        len(node.var.values) * _length(node.body)
        if isinstance(node, Loop)
        else _length(node.body)
        if isinstance(node, Branch)
        else 1
        for node in body
    )


def _is_forwarded(producer: Op, consumer: Instruction) -> bool:
    """Can the result go straight to where it is assigned, or be added there?"""
    assert consumer.target
    if not (consumer.free and consumer.op == "map" and consumer.reads) or producer.destination:
        return False
    if consumer.reads[-1].buffer is not producer.target.buffer:
        return False
    space = consumer.target.buffer.space
    if producer.kind in ("matmul", "transpose"):  # the Tensor engine writes only PSUM
        adds = producer.kind == "matmul" and [step.function for step in consumer.steps] == ["add"]
        return space == "psum" and (adds or not consumer.steps)
    return not consumer.steps and (space == "sbuf" or (space == "psum" and producer.kind != "dma"))


def _kind(one: Nested, last: Op | None) -> Kind:
    instruction = one.instruction
    if instruction.op == "matmul":
        return "matmul"
    in_hbm = any(access.buffer.space == "hbm" for access in instruction.accesses)
    if in_hbm or instruction.name.startswith("dma_"):
        return "dma"
    if instruction.op == "transpose" and instruction.options.get("engine") != VECTOR_ENGINE:
        return "transpose"
    follows = last and last.kind == "compute" and instruction.op == "reduce"
    return "fused" if follows and instruction.free else "compute"


def _broadcasts(op: Op) -> Iterator[Op]:
    """A row reaches every partition as a product with a column of ones, so it arrives in PSUM."""
    for number, read in enumerate(op.reads if op.kind == "compute" else ()):
        partitions, free = read.shape[0], math.prod(read.shape[1:])
        if partitions > 1 and read.offset.axes and 0 not in read.offset.axes:
            shape = (partitions, min(free, MOVING_FREE))  # a bank at a time
            bank = Access.whole(Buffer("", 0, shape, FLOAT32, "psum", op.instruction.site))
            bank.buffer.loops = op.loops
            sources = [op.sources[number]]
            yield replace(op, kind="broadcast", reads=[read], sources=sources, destination=bank)
            op.sources[number] = bank


def _by_block(op: Op) -> Op:
    """An initial value for a tensor of blocks is an instruction for each block."""
    buffer = op.target.buffer
    if op.name != "memset" or not buffer.partition_dim or op.target.shape != buffer.shape:
        return op
    count = math.prod(buffer.shape[: buffer.partition_dim])
    block = Var(range(count), "sequential", op.instruction.site)
    shape = (buffer.partitions, buffer.block_size // buffer.partitions)
    index = (Expr.of(block), Expr.along(0, shape[0]), Expr.along(1, shape[1]))
    target = Access(buffer, (count, *shape), 1, index, shape)
    return replace(op, target=target, loops=(*op.loops, block), strides=(*op.strides, 0), lazy=True)
