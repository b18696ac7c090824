"""Finds the places in HBM whose value depends on which of two cores gets there first.

Between two barriers the emulator runs the cores one after the other, which is one of many orders
that a chip might take. `Sharing` notes each conflict. Given those, it makes a second run in which
every conflict goes the other way, and the kernel has a race if its outputs then change.

A tensor is followed in cells. A cell is an element, or a byte where the kernel also views the
tensor as another dtype.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..diagnostics import Diagnostic
from .dtypes import UINT8, reinterpret
from .memory import Place
from .trace import Buffer, Instruction, Program

_BARRIER = "Have both cores call nki.lnc.core_barrier(tensor, (0, 1)) between the two."

Memory = Callable[[Buffer], np.ndarray]


class Writes(NamedTuple):
    """The cells that one core wrote between two barriers, and what it wrote to each."""

    cells: np.ndarray
    last: np.ndarray
    earlier: np.ndarray  # the latest value that is not the last, or else the last


class Conflict(NamedTuple):
    buffer: Buffer
    stretch: int  # the number of barriers before it
    writes: list[Writes]  # of each core
    diagnostic: Diagnostic


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first != second) & ~(np.isnan(first) & np.isnan(second))


class Sharing:
    def __init__(
        self, program: Program, memory: Memory, to_reverse: Sequence[Conflict] = ()
    ) -> None:
        self._cells = _shared_tensors(program)
        self.conflicts: list[Conflict] = []
        self._memory = memory
        self._to_reverse = {(one.buffer, one.stretch): one for one in to_reverse}
        self._stretch = 0
        self._uses: dict[Buffer, _Uses] = {}
        self._warn = program.warn
        # What each core has written, since the last barrier that named the tensor.
        self._unnamed: dict[Buffer, np.ndarray] = {}

    def watches(self, buffer: Buffer) -> bool:
        return buffer.owner in self._cells

    def read(self, place: Place, instruction: Instruction) -> np.ndarray:
        uses = self._uses_of(place)
        self._warn_of_unnamed(uses.cells, place, instruction)
        return uses.read(place, instruction)

    def before_write(self, place: Place) -> None:
        self._uses_of(place)

    def after_write(self, place: Place, instruction: Instruction) -> None:
        self._uses_of(place).after_write(place, instruction)

    def on_barrier(self, named: Buffer | None = None) -> None:
        """The end of the kernel is one too, and so is an exchange. Those name no tensor."""
        for buffer, uses in self._uses.items():
            if diagnostic := uses.finish():
                self.conflicts.append(Conflict(buffer, self._stretch, uses.writes(), diagnostic))
            self._unnamed[buffer] = uses.written | self._unnamed.get(buffer, False)
        if named:
            self._unnamed.pop(named.owner, None)
        self._uses.clear()
        self._stretch += 1

    def _warn_of_unnamed(self, cells: Buffer, place: Place, instruction: Instruction) -> None:
        written = self._unnamed.get(cells.owner)
        if written is None:
            return
        core = instruction.core
        reach = _Reach(place, cells)
        if reach.includes(reach.read(written[1 - core]) & ~reach.read(written[core])):
            self._warn(
                f"one core reads what the other wrote to {cells}, and no barrier in between names "
                "that tensor, so on the chip the write may not have finished",
                _BARRIER,
                instruction.site,
            )

    def _uses_of(self, place: Place) -> "_Uses":
        buffer = place.locator.access.buffer.owner
        if buffer not in self._uses:
            if conflict := self._to_reverse.get((buffer, self._stretch)):
                self._uses[buffer] = _Reversal(self._cells[buffer], self._memory, conflict)
            else:
                self._uses[buffer] = _Uses(self._cells[buffer], self._memory)
        return self._uses[buffer]


def _shared_tensors(program: Program) -> dict[Buffer, Buffer]:
    """The tensors in HBM that one core writes and the other uses, and each as its cells."""
    if program.cores < 2:
        return {}
    users: dict[Buffer, set[int]] = defaultdict(set)
    written = set()
    viewed = set()
    for instruction, _, _ in program.instructions():
        if instruction.op != "barrier" and instruction.target:
            written.add(instruction.target.buffer.owner)
            for access in instruction.accesses:
                users[access.buffer.owner].add(instruction.core)
                viewed.add(access.buffer.alias_of)
    return {
        buffer: _as_bytes(buffer) if buffer in viewed else buffer
        for buffer in written
        if buffer.space == "hbm" and len(users[buffer]) > 1
    }


def _as_bytes(buffer: Buffer) -> Buffer:
    size = math.prod(buffer.shape) * buffer.dtype.itemsize
    return replace(buffer, shape=(1, size), dtype=UINT8, alias_of=buffer)


class _Reach:
    """A place in any array that has an entry for each cell. An element's cells are a last axis."""

    def __init__(self, place: Place, cells: Buffer) -> None:
        self.place = place
        self.width = place.locator.access.buffer.dtype.itemsize // cells.dtype.itemsize

    def read(self, entries: np.ndarray) -> np.ndarray:
        elements = self.place.read(self._by_element(entries))
        return elements[..., np.newaxis].view(entries.dtype)

    def write(self, entries: np.ndarray, values: np.ndarray | bool) -> None:
        spread = np.full((*self.place.locator.access.shape, self.width), values, entries.dtype)
        self.place.write(self._by_element(entries), self._by_element(spread)[..., 0])

    def mark(self, marks: np.ndarray, chosen: np.ndarray) -> None:
        self.write(marks, chosen | self.read(marks))

    def includes(self, chosen: np.ndarray) -> bool:
        """Is any of its chosen cells in a lane that is active?"""
        if self.place.active is not None:
            chosen = chosen & self.place.active[..., np.newaxis]
        return bool(chosen.any())

    def _by_element(self, entries: np.ndarray) -> np.ndarray:
        return entries.view(f"V{self.width * entries.itemsize}")


class _Uses:
    """What each core has done to one tensor since the last barrier."""

    def __init__(self, cells: Buffer, memory: Memory) -> None:
        self.cells = cells
        self.memory = memory
        storage = memory(cells)
        self.written = np.zeros((2, len(storage)), bool)
        self.last = np.zeros((2, len(storage)), storage.dtype)
        self.earlier = np.zeros_like(self.last)
        # Where both cores only ever write one and the same value, each may read back its own.
        self.read_unwritten = np.zeros_like(self.written)
        self.read_back = np.zeros_like(self.written)
        self.reads_back: Instruction | None = None  # the latest that did so
        self.stale_read: Diagnostic | None = None
        self.overwrite: Diagnostic | None = None

    def read(self, place: Place, instruction: Instruction) -> np.ndarray:
        core = instruction.core
        other = 1 - core
        reach = _Reach(place, self.cells)
        unwritten = ~reach.read(self.written[core])
        if reach.includes(unwritten & reach.read(self.written[other])):
            what = f"core {core} reads what core {other} writes to {self.cells}"
            self.stale_read = self.stale_read or _race(what, instruction)
        reach.mark(self.read_unwritten[core], unwritten)
        if reach.includes(~unwritten):
            reach.mark(self.read_back[core], ~unwritten)
            self.reads_back = instruction
        return place.read(self.memory(place.locator.access.buffer))

    def after_write(self, place: Place, instruction: Instruction) -> None:
        core = instruction.core
        other = 1 - core
        reach = _Reach(place, self.cells)
        values = reach.read(self.memory(self.cells))
        if reach.includes(reach.read(self.read_unwritten[other])):
            what = f"core {core} writes what core {other} reads of {self.cells}"
            self.stale_read = self.stale_read or _race(what, instruction)
        both = reach.read(self.written[other])
        if both.any() and reach.includes(both & differ(values, reach.read(self.last[other]))):
            what = f"both cores write the same part of {self.cells}, and different values"
            self.overwrite = self.overwrite or _race(what, instruction)
        last = np.where(reach.read(self.written[core]), reach.read(self.last[core]), values)
        earlier = np.where(reach.read(self.written[core]), reach.read(self.earlier[core]), values)
        reach.write(self.earlier[core], np.where(differ(last, values), last, earlier))
        reach.write(self.written[core], True)
        reach.write(self.last[core], values)

    def finish(self) -> Diagnostic | None:
        """Of a cell that nobody reads, only the last value that each core writes matters."""
        if self.overwrite and _clashes(self.written, self.last).any():
            return self.overwrite
        if self.reads_back and not self.stale_read:
            is_shared = self.written.all(axis=0) & self.read_back.any(axis=0)
            if differ(self.last[:, is_shared], self.earlier[:, is_shared]).any():
                what = f"a core reads back a part of {self.cells} that the other also changes"
                return _race(what, self.reads_back)
        return self.stale_read

    def writes(self) -> list[Writes]:
        return [
            Writes(own, self.last[core, own], self.earlier[core, own])
            for core, own in enumerate(map(np.flatnonzero, self.written))
        ]


class _Reversal(_Uses):
    """A second run, in which each conflict of the first goes the other way."""

    def __init__(self, cells: Buffer, memory: Memory, conflict: Conflict) -> None:
        super().__init__(cells, memory)
        self.before = memory(cells).copy()
        self.will_write = np.zeros_like(self.written)
        self.will_leave = np.zeros_like(self.last)
        self.will_replace = np.zeros_like(self.last)
        for core, writes in enumerate(conflict.writes):
            self.will_write[core, writes.cells] = True
            self.will_leave[core, writes.cells] = writes.last
            self.will_replace[core, writes.cells] = writes.earlier

    def read(self, place: Place, instruction: Instruction) -> np.ndarray:
        """A core gets the other's value where that had not arrived, and the old where it had.

        In place of a value of its own it gets a different one of the other's, if there is one.
        """
        core = instruction.core
        other = 1 - core
        reach = _Reach(place, self.cells)
        theirs = reach.read(self.will_leave[other])
        if_unwritten = np.where(reach.read(self.written[other]), reach.read(self.before), theirs)
        own = reach.read(self.last[core])
        if_written = np.where(differ(own, theirs), theirs, reach.read(self.will_replace[other]))
        values = np.where(
            reach.read(self.will_write[other]),
            np.where(reach.read(self.written[core]), if_written, if_unwritten),
            reach.read(self.memory(self.cells)),
        )
        access = place.locator.access
        return self._as_elements(values.ravel(), access.buffer).reshape(access.shape)

    def finish(self) -> None:
        values = self.memory(self.cells)
        clashes = _clashes(self.written, self.last)
        first, second = self.last[:, clashes]
        values[clashes] = np.where(differ(values[clashes], first), first, second)
        owner = self.cells.owner
        self.memory(owner)[:] = self._as_elements(values, owner)

    def _as_elements(self, values: np.ndarray, buffer: Buffer) -> np.ndarray:
        if buffer is self.cells:
            return values
        return reinterpret(values, self.cells.dtype, buffer.dtype, buffer.number)


def _clashes(written: np.ndarray, last: np.ndarray) -> np.ndarray:
    return written[0] & written[1] & differ(last[0], last[1])


def _race(what: str, instruction: Instruction) -> Diagnostic:
    message = f"a race between the cores: {what}, with no barrier in between"
    return Diagnostic(message, _BARRIER, instruction.site)
