"""Shows the pattern of a wrong product's errors, and finds some products that are right."""

import itertools

from gemmladder.operations.cases import Shape, Values
from gemmladder.operations.gemm import inputs as data
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.operations.shrinking import Shrinker

MOST_WRONG = 0.9  # beyond this share of wrong elements there is no pattern to show
# Large enough to hold whole tiles beside ragged ones, so that the pattern of errors shows.
ILLUSTRATIONS = (GemmShape(21, 20, 19), GemmShape(67, 68, 69), GemmShape(259, 260, 67))
# A map of it has several tiles, and those of 8, 16 and 32 each leave a different ragged edge.
TO_MAP = GemmShape(91, 92, 19)


class GemmShrinker(Shrinker):
    def add_clues(self) -> None:
        # One term lost from a long sum looks like rounding, until the data are integers.
        if self.failure.kind == "precision":
            shapes = (self.shape, self.first_shape)
            for trial in (self.attempt(shape, data.integers) for shape in shapes):
                if trial.failure and not (trial.mismatch and trial.mismatch.error.max() < 1):
                    self.failure = trial.failure
                    break
        if self.failure.kind not in ("out-of-bounds", "changed-input"):
            self._illustrate()
            self._find_what_works()
            self.attempt(TO_MAP, data.signed)

    def _illustrate(self) -> None:
        trials = (self.attempt(shape, data.signed) for shape in ILLUSTRATIONS)
        for trial in trials:
            if trial.failure and 0 < trial.wrong_share < MOST_WRONG:
                self.failure.details.append(trial.failure.details[1])
                return

    def _find_what_works(self) -> None:
        shape, threads = self.first_shape, self.threads
        cube = GemmShape.cube(min(max(self.shape.sizes.values()), 300))
        ragged = ILLUSTRATIONS[0]
        if threads > 1 and self._works(self.shape, threads=1):
            clue = f"It is right on one thread, and wrong on {threads}."
        elif (
            self.values is data.signed
            and all(self._works(size, data.positive) for size in (shape, self.shape, ragged))
            and not self._works(ragged, data.signed)
        ):
            clue = "It is right when every value is positive."
        elif all(map(self._works, (cube, GemmShape.cube(ragged.m)))) and not all(
            self._works(GemmShape(*sizes)) for sizes in itertools.permutations(ragged)
        ):
            clue = "It is right on square matrices: check the uses of M, N and K."
        else:
            return
        self.failure.details.append(clue)

    def _works(self, shape: Shape, kind: Values | None = None, threads: int = 0) -> bool:
        return self.attempt(shape, kind, threads).failure is None
