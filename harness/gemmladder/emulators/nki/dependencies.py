"""Finds a value that one iteration of an `affine_range` hands to another.

The compiler takes the promise of independence on trust. Most tensors keep it plainly, and only
the others are watched, element by element, as the kernel runs.
"""

import math
from collections import defaultdict
from typing import NoReturn

import numpy as np

from ..diagnostics import CarriedDependency, Site
from .expressions import Expr, Var
from .memory import Place
from .trace import Access, Buffer, Nested, Program


class Watcher:
    """Stamps each element of one buffer with the iterations of one loop that last touched it."""

    def __init__(self, var: Var, buffer: Buffer, program: Program) -> None:
        self.var, self.buffer, self.program = var, buffer, program
        self.written = np.zeros(math.prod(buffer.shape), np.int32)
        self.read_early = self.written.copy()  # read before that iteration had written it
        self.entered = self.now = np.int32(0)

    def enter_loop(self) -> None:
        """Older stamps no longer count. This one stands for several iterations at once."""
        self.entered = self.now = self.now + np.int32(1)

    def next_iteration(self) -> None:
        self.now = self.now + np.int32(1)

    def on_read(self, place: Place, site: Site) -> None:
        if self._by_another(place, self.written).any():
            self._fail("reads what another iteration wrote to", site)
        stamps = np.where(self._by_another(place, self.read_early), self.entered, self.now)
        own = place.read(self.written) == self.now
        place.write(self.read_early, np.where(own, place.read(self.read_early), stamps))

    def on_write(self, place: Place, site: Site) -> None:
        if self._by_another(place, self.read_early).any():
            self._fail("overwrites what another iteration read from", site)
        shared = self._by_another(place, self.written)
        if place.locator.access.accumulates:
            place.write(self.written, np.where(shared, self.entered, self.now))
            return
        if shared.any():
            self.program.warn(
                f"several iterations of the affine_range on line {self.var.site.line} write the "
                f"same elements of {self.buffer}",
                "If their order matters, use nl.sequential_range.",
                site,
            )
        place.write(self.written, np.asarray(self.now))

    def _by_another(self, place: Place, stamps: np.ndarray) -> np.ndarray:
        seen = place.read(stamps)
        other = (seen >= self.entered) & (seen != self.now)
        return other if place.active is None else other & place.active

    def _fail(self, action: str, site: Site) -> NoReturn:
        raise CarriedDependency(
            f"loop-carried dependency in the affine_range on line {self.var.site.line}: "
            f"an iteration {action} {self.buffer}",
            "The compiler may reorder them, and says nothing. Use nl.sequential_range.",
            site,
        )


def watchers(program: Program) -> list[Watcher]:
    users: dict[tuple[Var, Buffer], list[tuple[Access, Nested]]] = defaultdict(list)
    for one in program.instructions():
        for access in one.instruction.accesses if one.instruction.op != "print" else ():
            for var in one.loops:
                if var.kind == "affine" and len(var.values) > 1 and var not in access.buffer.loops:
                    users[var, access.buffer].append((access, one))
    return [
        Watcher(var, buffer, program)
        for (var, buffer), uses in users.items()
        if any(access is one.instruction.target for access, one in uses)
        and not all(access.accumulates for access, _ in uses)
        and not _plainly_disjoint(var, uses)
    ]


def _plainly_disjoint(var: Var, uses: list[tuple[Access, Nested]]) -> bool:
    """On some dimension, does each iteration keep to a stretch of its own?"""
    first, nested = uses[0]
    if any(access.dims != first.dims for access, _ in uses):
        return False
    fixed = set(nested.loops[: nested.loops.index(var) + 1])  # the loop, and those around it
    for dimension, index in enumerate(first.index):
        moving = Expr(0, frozenset(term for term in index.terms if term[0] in fixed))
        rests = [(access.index[dimension] - moving, access.shape) for access, _ in uses]
        if not any(rest.leaves & fixed for rest, _ in rests):
            ends = [end for rest, shape in rests for end in rest.interval(shape)]
            if max(ends) - min(ends) < abs(moving.factor(var) * var.values.step):
                return True
    return False
