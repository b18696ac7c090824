"""Looks for the smallest shape at which a kernel is wrong."""

import contextlib
import time

from gemmladder.errors import KernelFailed
from gemmladder.operations.cases import Case, Shape, Values
from gemmladder.operations.operation import Operation, Probe, Trial
from gemmladder.results.outcomes import Failure

SECONDS = 3.0
SMALL_SIZES = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65)


class Shrinker:
    def __init__(
        self, operation: Operation, probe: Probe, case: Case, threads: int, failure: Failure
    ) -> None:
        self.operation = operation
        self.probe = probe
        self.values = case.values
        self.threads = threads
        self.failure = failure
        self.first_shape = case.shape
        self.shape = case.shape
        self.deadline = time.monotonic() + SECONDS

    def explain(self, to_map: Shape | None = None) -> Failure:
        """It also tries the shape `to_map`, since the smallest failure shows no pattern."""
        with contextlib.suppress(KernelFailed):  # a smaller shape may crash it outright
            for axis in 2 * list(self.shape.sizes):
                self._shrink(axis)
            self.add_clues()
            if to_map:
                self.attempt(to_map)
        return self.failure

    def add_clues(self) -> None:
        """An operation may have experiments of its own, which add to the failure."""

    def attempt(self, shape: Shape, values: Values | None = None, threads: int = 0) -> Trial:
        admitted = self.operation.admitted(shape)
        return self.probe(admitted, values or self.values, threads or self.threads)

    def _fails_at(self, axis: str, size: int) -> bool:
        shape = self.operation.admitted(self.operation.resized(self.shape, {axis: size}))
        is_smaller = shape.sizes[axis] < self.shape.sizes[axis] and all(
            shape.sizes[other] <= largest for other, largest in self.shape.sizes.items()
        )
        if not is_smaller or time.monotonic() > self.deadline:
            return False
        if failure := self.attempt(shape).failure:
            self.shape = shape
            self.failure = failure
        return failure is not None

    def _shrink(self, axis: str) -> None:
        passing = 0
        for size in SMALL_SIZES:
            if size >= self.shape.sizes[axis] or self._fails_at(axis, size):
                break
            passing = size
        while (failing := self.shape.sizes[axis]) - passing > 1:
            middle = (passing + failing) // 2
            if not self._fails_at(axis, middle):
                passing = middle
