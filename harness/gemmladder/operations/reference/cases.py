"""The shapes that a reference is checked at: those that it lists, or those of the harness."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gemmladder.errors import HarnessError
from gemmladder.operations.cases import Case, Stage
from gemmladder.operations.numbers import Numbers
from gemmladder.operations.operation import Scope
from gemmladder.operations.reference import sizes
from gemmladder.operations.reference.layout import Sizes
from gemmladder.operations.reference.shapes import CallShape

if TYPE_CHECKING:
    from gemmladder.operations.reference.operation import Reference

STAGES = ("one tile", "many tiles", "ragged")
USUAL_TILES = (128, 512)
LONG_TILE = 4096  # numbers past it are chosen separately, so as not to crowd out short tiles
MOST_ELEMENTS = 2**21  # of a tensor, in a case that the harness chooses
MOST_EFFORT = 2**24
SECONDS_FOR_AN_AXIS = 0.5
SLOW_REFERENCE = 0.03  # CPU seconds, after which no longer axis is tried
RACING_SECONDS = 0.2


class Cases(Protocol):
    can_shrink: bool  # whether every smaller shape is one that a kernel must handle

    def stages(self, scope: Scope, rng: np.random.Generator) -> list[Stage]: ...

    def quick(self, scope: Scope) -> list[Case]: ...

    def further(self, scope: Scope) -> list[Case]: ...

    def small_shapes(self) -> list[CallShape]:
        """Return a few shapes with more than one element, the smallest first."""


class ListedCases:
    """The calls in `ONE_TILE`, `MANY_TILES` and `RAGGED`, and sizes between theirs."""

    can_shrink = False

    def __init__(self, reference: "Reference", lists: list[list[CallShape]]) -> None:
        self.reference = reference
        self.lists = lists

    def stages(self, scope: Scope, rng: np.random.Generator) -> list[Stage]:
        stages = self._listed(scope)
        for stage in stages:
            if stage.name == STAGES[-1]:
                edges = self._edges(scope.numbers())
                stage.cases.extend(
                    self.reference.typical_case(one, scope.dtypes[0]) for one in edges
                )
                if self.lists[-1] and scope.pace != "tracer":
                    stage.cases.extend(
                        self.reference.selection_cases(self.lists[-1], scope.dtypes[0])
                    )
        return stages

    def quick(self, scope: Scope) -> list[Case]:
        return [case for stage in self._listed(scope) for case in stage.cases]

    def further(self, scope: Scope) -> list[Case]:
        return []

    def small_shapes(self) -> list[CallShape]:
        shapes = (shape for listed in self.lists for shape in listed if shape.elements > 1)
        return sorted(shapes, key=lambda shape: shape.elements)[:2]

    def _listed(self, scope: Scope) -> list[Stage]:
        reference = self.reference
        handled = STAGES[: STAGES.index(scope.declares.get("HANDLES", STAGES[-1])) + 1]
        stages = []
        for name, listed in zip(handled, self.lists, strict=False):
            pairs = itertools.product(listed, scope.dtypes)
            cases = [case for pair in pairs for case in reference.cases_at(*pair)]
            rich = [shape for shape in listed if shape.elements > 1]
            if rich:
                smallest = min(rich, key=lambda shape: shape.elements)
                cases += reference.stress_cases(smallest, scope.dtypes[0])
            stages.append(Stage(list(dict.fromkeys(cases)), name))
        if stages[0].cases and scope.pace != "tracer":  # a trace has no memory
            stages.append(Stage([reference.repeated(stages[0].cases[0])]))
        return stages

    def _edges(self, numbers: Numbers) -> Iterator[CallShape]:
        """Each axis at and just past a tile, as far as the listed calls show that it may go."""
        reference = self.reference
        shapes = [shape for listed in self.lists for shape in listed]
        listed = [shape.sizes for shape in (*shapes, reference.profiled)]
        axes = reference.layout.axes
        seen = {axis: {sizes[axis] for sizes in listed if axis in sizes} for axis in axes}
        small = {axis: min(sizes - {1}, default=1) for axis, sizes in seen.items()}
        for axis, known in seen.items():
            step = math.gcd(*known)
            tiles = set(USUAL_TILES)
            for low, high in ((16, LONG_TILE), (LONG_TILE, max(known))):
                tiles.update(sorted(size for size in numbers.every if low < size <= high)[-2:])
            for size in sorted({tile // step * step + n for tile in tiles for n in (0, step)}):
                if min(known) < size < max(known) and size not in known:
                    with suppress(HarnessError):  # the reference may tie its sizes together
                        shape = reference.resized(shapes[-1], small | {axis: size})
                        reference.try_out(shape)
                        yield shape


class ChosenCases:
    """Sizes that the harness chooses for the axes that the annotations name."""

    can_shrink = True

    def __init__(self, reference: "Reference") -> None:
        self.reference = reference
        self.axes = reference.layout.axes
        self._long: list[list[CallShape]] | None = None

    def stages(self, scope: Scope, rng: np.random.Generator) -> list[Stage]:
        reference = self.reference
        dtype = scope.dtypes[0]
        wanted = [*sizes.usual(self.axes, rng), *sizes.own(self.axes, scope.numbers())]
        cases = [reference.typical_case(shape, dtype) for shape in self._shapes(wanted)]
        stressed = self._shapes(sizes.stressed(self.axes))
        for shape in stressed:
            cases += [case for one in scope.dtypes for case in reference.cases_at(shape, one)]
        cases += [case for shape in stressed for case in reference.stress_cases(shape, dtype)]
        cases += reference.selection_cases(stressed, dtype)
        stages = [Stage(list(dict.fromkeys(cases)))]
        if scope.pace == "tracer":  # a trace has no memory, and no threads
            return stages
        ragged = reference.typical_case(self.ragged_shape(), dtype)
        stages.append(Stage([reference.repeated(ragged)]))
        if scope.pace == "host":
            contended = [reference.typical_case(shape, dtype) for shape in stressed]
            stages.append(Stage(contended, on_all_threads=True, repeat_for=RACING_SECONDS))
        for axis, shapes in zip(self.axes, self._long_shapes(), strict=True):
            for ramp in self._ramps(axis, shapes):
                long = [reference.typical_case(shape, dtype) for shape in ramp]
                stages.append(Stage(long, on_all_threads=True, budget=SECONDS_FOR_AN_AXIS))
        return stages

    def _ramps(self, axis: str, shapes: list[CallShape]) -> list[list[CallShape]]:
        """Split the shapes into runs in which only that axis grows, each from a short start.

        A tile costs the same however little of it is filled, so a shape whose other axes were cut
        cannot be forecast from one whose were not.
        """
        ramps: dict[CallShape, list[CallShape]] = {}
        for shape in shapes:
            start = self._shape(shape.sizes | {axis: min(shape.sizes[axis], sizes.EDGES[-1])})
            ramps.setdefault(start, [] if self.reference.refusal(start) else [start]).append(shape)
        return [list(dict.fromkeys(ramp)) for ramp in ramps.values()]

    def quick(self, scope: Scope) -> list[Case]:
        reference = self.reference
        dtype = scope.dtypes[0]
        ragged = self.ragged_shape()
        wanted = [dict.fromkeys(self.axes, 1), sizes.along(self.axes, {})]
        cases = [reference.typical_case(shape, dtype) for shape in self._shapes(wanted)]
        cases += reference.cases_at(ragged, dtype) + reference.stress_cases(ragged, dtype)
        if scope.pace != "tracer":
            cases.append(reference.repeated(reference.typical_case(ragged, dtype)))
        return cases

    def further(self, scope: Scope) -> list[Case]:
        longest = {
            axis: max(shape.sizes[axis] for shape in shapes)
            for axis, shapes in zip(self.axes, self._long_shapes(), strict=True)
        }
        wanted = sizes.crossings(self.axes, scope.numbers())
        within = (one for one in wanted if all(one[axis] <= longest[axis] for axis in one))
        return [
            self.reference.typical_case(one, scope.dtypes[0]) for one in self._affordable(within)
        ]

    def small_shapes(self) -> list[CallShape]:
        wanted = [sizes.along(self.axes, {}, (3, 2))]
        wanted += [sizes.along(self.axes, {axis: 300}, (2,)) for axis in self.axes[:3]]
        return self._shapes(wanted)

    def ragged_shape(self) -> CallShape:
        return self._shapes([sizes.ragged(self.axes)])[0]

    def _long_shapes(self) -> list[list[CallShape]]:
        """Return ever longer shapes for each axis.

        Nothing says that a reference's cost is linear in an axis, so each is timed before the next.
        """
        if self._long is None:
            self._long = []
            for axis in self.axes:
                lengths = (sizes.EDGES[-1], *sizes.LENGTHS)
                wanted = [sizes.along(self.axes, {axis: size}, (2, 3)) for size in lengths]
                shapes = list(self._until_slow(self._affordable(wanted)))
                self._long.append(shapes or [self.reference.small_shape()])
        return self._long

    def _until_slow(self, shapes: list[CallShape]) -> Iterator[CallShape]:
        for shape in shapes:
            start = time.thread_time()
            if not self.reference.refusal(shape):
                is_slow = time.thread_time() - start > SLOW_REFERENCE
                yield shape
                if is_slow:
                    return

    def _shape(self, wanted: Sizes) -> CallShape:
        """Where SIZES holds one axis at a great length, the others make room for it."""
        reference = self.reference
        shape = reference.resized(reference.small_shape(), wanted)
        while shape.elements > MOST_ELEMENTS and shape.sizes != wanted:
            free = [axis for axis in self.axes if axis not in reference.layout.allowed]
            halves = {axis: (shape.sizes[axis] + 1) // 2 for axis in free}
            if (smaller := reference.resized(shape, halves)) == shape:
                break
            shape = smaller
        return shape

    def _shapes(self, wanted: Iterable[Sizes]) -> list[CallShape]:
        """Return the affordable shapes at which the reference has an answer, the cheapest first."""
        shapes = [shape for shape in self._affordable(wanted) if not self.reference.refusal(shape)]
        return shapes or [self.reference.small_shape()]

    def _affordable(self, wanted: Iterable[Sizes]) -> list[CallShape]:
        effort = self.reference.effort
        shapes = dict.fromkeys(map(self._shape, wanted))
        kept = (one for one in shapes if one.elements <= MOST_ELEMENTS)
        return sorted((one for one in kept if effort(one) <= MOST_EFFORT), key=effort)
