"""Unrolls the loops. Whatever varies between an operation's executions becomes an array."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..chips import PSUM_BANK_BYTES
from ..expressions import Axis, Var
from ..memory import Locator
from ..trace import Access, Buffer
from .hoisting import Hoisted
from .lowering import Op


class Extent(NamedTuple):
    """The part of an operand that its mask leaves on."""

    partitions: np.ndarray
    free: np.ndarray


class Touch(NamedTuple):
    """Where an operand lies: a tile, and a stretch of the bytes in each of its partitions."""

    tile: np.ndarray
    first: np.ndarray
    end: np.ndarray


@dataclass
class Run:
    """All the executions of one operation."""

    op: Op
    position: np.ndarray  # in program order
    reads: list[Extent]
    target: Extent
    touches: list[Touch]  # one for each source, and then the result


class Tiles(NamedTuple):
    """A tile is one block of a buffer, in one iteration of the loops that create it."""

    buffers: list[Buffer]
    owner: np.ndarray  # each tile's place in `buffers`
    size: np.ndarray  # bytes in each partition; 0 where the compiler has no memory to find
    born: np.ndarray
    dies: np.ndarray

    def peak_bytes(self, space: str) -> int:
        """The most that is in use at once in a partition, in program order."""
        return max(self._peak_bytes(space, core) for core in {one.core for one in self.buffers})

    def _peak_bytes(self, space: str, core: int) -> int:
        is_there = [(buffer.space, buffer.core) == (space, core) for buffer in self.buffers]
        chosen = np.array(is_there, bool)[self.owner]
        times = np.concatenate([2 * self.born[chosen], 2 * self.dies[chosen] + 1])
        changes = np.concatenate([self.size[chosen], -self.size[chosen]])
        automatic = int(np.cumsum(changes[np.argsort(times)]).max(initial=0))
        placed = (
            byte + buffer.partition_bytes
            for buffer in compress(self.buffers, is_there)
            for _, byte in buffer.placement or ()
        )
        return automatic + max(placed, default=0)


def unroll(ops: list[Op], hoisted: Hoisted) -> tuple[list[Run], Tiles]:
    numbering = _Numbering(hoisted)
    rolled = (op for op in ops if op.loops or not op.as_written)
    runs = [run for op in rolled if len((run := _Iterations(op, numbering).run()).position)]
    runs += _repeats([op for op in ops if op.as_written and not op.loops], numbering)
    touches = [(run, touch) for run in runs for touch in run.touches]
    numbers = _renumber(runs)
    born, dies = np.full(len(numbers), np.iinfo(np.int64).max // 4), np.zeros(len(numbers), int)
    for run, touch in sorted(touches, key=lambda pair: pair[0].op.lazy):
        if run.op.lazy:
            is_used = dies[touch.tile] >= born[touch.tile]
            run.position = np.where(is_used, born[touch.tile], run.position)
        np.minimum.at(born, touch.tile, run.position)
        np.maximum.at(dies, touch.tile, run.position)
    buffers = list(numbering.firsts)
    owner = np.searchsorted(list(numbering.firsts.values()), numbers, side="right") - 1
    sizes = np.array(list(map(_tile_bytes, buffers)), int)
    return runs, Tiles(buffers, owner, sizes[owner], born, dies)


def _renumber(runs: list[Run]) -> np.ndarray:
    """Number the tiles from 0, and return their old numbers. One that is overwritten whole
    becomes a new tile, as the compiler gives it new memory."""
    touches = [(run, touch) for run in runs for touch in run.touches]
    lengths = [len(run.position) for run, _ in touches]
    old = np.concatenate([touch.tile for _, touch in touches])
    renews = [touch is run.touches[-1] and _overwrites_tile(run.op) for run, touch in touches]
    order = np.lexsort((np.concatenate([run.position for run, _ in touches]), old))
    is_new = (np.diff(old[order], prepend=-1) != 0) | np.repeat(renews, lengths)[order]
    new = np.empty_like(old)
    new[order] = np.cumsum(is_new) - 1
    for (_, touch), part in zip(touches, np.split(new, np.cumsum(lengths)), strict=False):
        touch.tile[:] = part
    return old[order][is_new]


def _overwrites_tile(op: Op) -> bool:
    buffer = op.written.buffer
    return (
        not op.as_written
        and _tile_bytes(buffer) > 0
        and math.prod(op.written.shape) == buffer.block_size
        and all(source.buffer is not buffer for source in op.sources)
    )


def _tile_bytes(buffer: Buffer) -> int:
    if buffer.space == "hbm" or buffer.placement:
        return 0
    unit = PSUM_BANK_BYTES if buffer.space == "psum" else 1
    return math.ceil(buffer.partition_bytes / unit) * unit


class _Numbering:
    """Gives each buffer a range of tile numbers."""

    def __init__(self, hoisted: Hoisted) -> None:
        self.hoisted = hoisted
        self.firsts: dict[Buffer, int] = {}
        self._next = 0
        self._placed: dict[tuple[str, int], Buffer] = {}

    def first(self, buffer: Buffer, count: int) -> int:
        if buffer not in self.firsts:
            self.firsts[buffer], self._next = self._next, self._next + count
        return self.firsts[buffer]

    def physical(self, buffer: Buffer) -> int:
        """All directly allocated buffers of a memory share one tile, so that addresses clash."""
        self.first(buffer, 1)
        return self.first(self._placed.setdefault((buffer.space, buffer.core), buffer), 1)

    def in_hbm(self, buffer: Buffer, core: int) -> int:
        """A tensor is one tile for each core, since a core sees the other's only at a barrier."""
        return self.first(buffer, 2) + core


def _touched(op: Op) -> list[tuple[Access, int]]:
    """Its sources and then its result, each with the core whose use of it is meant."""
    core, meets = op.instruction.core, op.instruction.op == "barrier"
    return [*((source, 1 - core if meets else core) for source in op.sources), (op.written, core)]


def _repeats(ops: list[Op], numbering: _Numbering) -> list[Run]:
    """Rolls an unrolled kernel up again: operations that differ only in place make one run."""
    groups: dict[object, list[Op]] = defaultdict(list)
    for op in ops:
        instruction = op.instruction
        layouts = tuple(map(_layout, (*op.sources, op.target)))
        groups[
            instruction.site, op.name, instruction.core, str(instruction.options), layouts
        ].append(op)

    # A run names each operand by the first tile that its line made.
    firsts: dict[object, Buffer] = {}

    def typical(access: Access) -> Access:
        buffer = access.buffer
        return replace(access, buffer=firsts.setdefault((buffer.number, buffer.dtype), buffer))

    runs = []
    for group in groups.values():
        op, ones = group[0], np.ones(len(group), int)
        *reads, target = (
            Extent(ones * one.shape[0], ones * math.prod(one.shape[1:]))
            for one in (*op.reads, op.target)
        )
        touches = [
            _repeated_touch(uses, numbering) for uses in zip(*map(_touched, group), strict=True)
        ]
        named = replace(
            op,
            reads=list(map(typical, op.reads)),
            sources=list(map(typical, op.sources)),
            target=typical(op.target),
        )
        runs.append(Run(named, np.array([one.start for one in group]), reads, target, touches))
    return runs


def _layout(access: Access) -> object:
    buffer = access.buffer
    kind = buffer.number, buffer.dtype, buffer.shape, buffer.placement is None
    return kind, access.shape, access.offset.terms, access.indirect is None


def _repeated_touch(uses: tuple[tuple[Access, int], ...], numbering: _Numbering) -> Touch:
    (first, core), owners = uses[0], [access.buffer.owner for access, _ in uses]
    if first.buffer.space == "hbm":
        tiles = np.array([numbering.in_hbm(owner, core) for owner in owners])
        return Touch(tiles, np.zeros_like(tiles), np.ones_like(tiles))
    low, high = _stretch(Locator(first), np.array([access.offset.constant for access, _ in uses]))
    if not first.buffer.placement:
        return Touch(np.array([numbering.first(owner, 1) for owner in owners]), low, high)
    bases = np.array([byte for owner in owners for _, byte in owner.placement or ()])
    return Touch(
        np.array([numbering.physical(owner) for owner in owners]), bases + low, bases + high
    )


class _Iterations:
    """The iterations of an operation's loops in which it does something."""

    def __init__(self, op: Op, numbering: _Numbering) -> None:
        self.op, self.numbering = op, numbering
        once = numbering.hoisted.get(op.written.buffer, frozenset())
        self.shape = tuple(1 if var in once else len(var.values) for var in op.loops)
        # The last axis is kept for the lanes of a mask.
        self.counts = dict(zip(op.loops, np.indices((*self.shape, 1), sparse=True), strict=False))
        self.values = {v: v.values.start + v.values.step * n for v, n in self.counts.items()}
        self.chosen: Any = slice(None)

    def run(self) -> Run:
        op = self.op
        extents = [self._extent(access) for access in (*op.reads, op.target)]
        active: Any = True
        for partitions, free in (*extents, self._extent(op.written)):
            active = active & (partitions * free > 0)
        for condition in op.conditions:
            active = active & condition.evaluate(self.values)
        for var, lengths in op.lengths.items():
            around = tuple(self.counts[outer] for outer in op.loops[: op.loops.index(var)])
            active = active & (self.counts[var] < lengths[around])
        self.chosen = np.flatnonzero(self._each(active))
        *reads, target = (Extent(*map(self._each, extent)) for extent in extents)
        steps = (stride * self.counts[v] for v, stride in zip(op.loops, op.strides, strict=True))
        touches = [self._touch(access, core) for access, core in _touched(op)]
        return Run(op, self._each(op.start + sum(steps)), reads, target, touches)

    def _each(self, value: Any) -> np.ndarray:
        return np.broadcast_to(value, (*self.shape, 1)).ravel()[self.chosen]

    def _extent(self, access: Access) -> tuple[Any, Any]:
        """A test on several axes at once still leaves the whole rectangle to be gone through."""
        tests = access.mask.conjuncts if access.mask else ()
        sizes: list[Any] = list(access.shape)
        for axis in {axis for test in tests if len(test.axes) == 1 for axis in test.axes}:
            lanes: Any = True
            values: dict[Any, Any] = {**self.values, Axis(axis): np.arange(access.shape[axis])}
            for test in tests:
                lanes = lanes & (test.evaluate(values) if test.axes == {axis} else True)
            sizes[axis] = lanes.sum(axis=-1, keepdims=True)
        for test in tests:
            sizes[0] = sizes[0] * (1 if test.axes else test.evaluate(self.values))
        return sizes[0], math.prod(sizes[1:])

    def _touch(self, access: Access, core: int) -> Touch:
        buffer = access.buffer.owner
        if buffer.space == "hbm":
            return Touch(*map(self._each, (self.numbering.in_hbm(buffer, core), 0, 1)))
        once = self.numbering.hoisted.get(buffer, frozenset())
        values: dict[Var, Any] = {**self.values, **{var: var.values.start for var in once}}
        blocks, locator = math.prod(buffer.shape[: buffer.partition_dim]), Locator(access)
        start = self._each(locator.start.evaluate(values))
        block = np.clip(start // buffer.block_size, 0, blocks - 1)
        first, end = _stretch(locator, start)
        if buffer.placement:
            base = np.array([byte for _, byte in buffer.placement])[block]
            return Touch(self._each(self.numbering.physical(buffer)), base + first, base + end)
        copy: Any = 0
        copies = 1
        for var in buffer.loops:
            if var not in once:
                copy, copies = copy * len(var.values) + self.counts[var], copies * len(var.values)
        tile = self.numbering.first(buffer, copies * blocks) + self._each(copy) * blocks + block
        return Touch(tile, first, end)


def _stretch(locator: Locator, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    buffer, shape = locator.access.buffer, locator.access.shape
    width = buffer.block_size // buffer.partitions
    steps = [stride * (size - 1) for stride, size in zip(locator.strides, shape, strict=True)][1:]
    before, after = sum(s for s in steps if s < 0), sum(s for s in steps if s > 0)
    if not locator.is_strided or locator.access.indirect:
        before, after = -width, width
    first, end = np.maximum(start % width + before, 0), np.minimum(start % width + after + 1, width)
    return first * buffer.dtype.itemsize, end * buffer.dtype.itemsize
