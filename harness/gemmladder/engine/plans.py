"""Which kernels each study times, at which sizes, in which dtypes and on how many threads."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gemmladder.backends.session import Point
from gemmladder.engine.engine import Engine
from gemmladder.kernels.kernel import Kernel, built_in_ladders, code_at, levels_in
from gemmladder.kernels.patterns import kernel_files
from gemmladder.kernels.references import operation_in
from gemmladder.operations.cases import Shape
from gemmladder.operations.reference.operation import MatmulPattern
from gemmladder.results.records import StudyName

TOP_LEVELS = 2
# Triton vectorises and pipelines loads only at multiples of 16, so its levels differ only there.
ALIGNED_SIZES = (512, 4096)


class Study(NamedTuple):
    name: StudyName
    axis: str
    points: list[Point]


class Planner(NamedTuple):
    """For a ladder of one operation. `chosen` sizes replace all others."""

    engine: Engine
    ladder: Sequence[Kernel]
    chosen: Sequence[int] = ()
    assigned: Mapping[str, Sequence[int] | None] | None = None  # by study, from an assignment
    threads: int = 1
    full: bool = False

    def studies(self, name: str) -> Iterator[Study]:
        ladder, operation = self.ladder, self.ladder[0].operation
        if name in ("ablation", "all"):
            yield self.grid("ablation", ladder, self.sizes("ablation", name == "ablation"))
        if name in ("scaling", "all"):
            top = self._suited[-TOP_LEVELS:]
            # The CPU's assignment compares O1 with O4, its last level.
            compared = (1, 4) if self.engine.track.has_threads else (1,)
            scaled = [one for one in ladder if one.info.level in compared or one in top]
            yield self.grid("scaling", scaled, sizes := self.sizes("scaling", True))
            for study, axis, shapes in operation.further_scaling():
                yield Study(study, axis, self._points(study, scaled, shapes, [self.threads]))
            if self.engine.track.has_threads:
                usual = operation.usual_sizes("bench", self.engine.backend.pace)[0]
                size = min(sizes, key=lambda size: abs(size - usual))
                counts = {2**power for power in range(self.threads.bit_length())} | {self.threads}
                yield self.grid("threads", ladder[-TOP_LEVELS:], [size], sorted(counts))
            if operation.usual_sizes("cublas", self.engine.backend.pace):
                yield self.grid("cublas", self.best_levels(), self.sizes("cublas"))
        if name in ("sweep", "all"):
            yield self.grid("sweep", candidates(ladder), self.sizes("sweep", name == "sweep"))

    def sizes(self, study: str, grows: bool = False) -> list[int]:
        operation, backend = self.ladder[0].operation, self.engine.backend
        is_assigned = backend.pace != "interpreter" and operation.is_built_in
        assigned = self.assigned.get(study) if self.assigned and is_assigned else None
        added = operation.usual_sizes("full", backend.pace) if self.full and grows else ()
        usual = self.chosen or assigned or operation.usual_sizes(study, backend.pace)
        return sorted({*usual, *added})

    @property
    def _suited(self) -> list[Kernel]:
        """The levels that can run here, without a starter's stubs if any level is written."""
        able = [one for one in self.ladder if not self.engine.backend.obstacle(one)]
        return [one for one in able if not one.is_unwritten] or able

    def best_levels(self) -> list[Kernel]:
        """The top two of each dtype."""
        dtypes = [self.engine.backend.dtypes(kernel) for kernel in self._suited]
        return [
            one for n, one in enumerate(self._suited) if dtypes[n:].count(dtypes[n]) <= TOP_LEVELS
        ]

    def grid(
        self,
        study: StudyName,
        kernels: Sequence[Kernel],
        sizes: Sequence[int],
        counts: Sequence[int] = (),
    ) -> Study:
        operation = self.ladder[0].operation
        shapes = list(dict.fromkeys(map(operation.at_size, sizes)))
        points = self._points(study, kernels, shapes, counts or [self.threads])
        return Study(study, operation.axis, points)

    def _points(
        self, study: str, kernels: Sequence[Kernel], shapes: Sequence[Shape], counts: Sequence[int]
    ) -> list[Point]:
        return [
            self.engine.point(kernel, shape, threads, dtype)
            for kernel in kernels
            for shape in shapes
            for dtype in self.engine.backend.dtypes(kernel, study)
            for threads in counts
        ]


def candidates(ladder: Sequence[Kernel]) -> list[Kernel]:
    return [candidate for kernel in ladder for candidate in kernel.candidates()]


def is_built_in(kernel: Kernel, track: str) -> bool:
    """Is it one of gemmladder's own solutions, or an unchanged copy of one?"""
    ours = built_in_ladders() / track
    return kernel.path.is_relative_to(ours) or any(
        code_at(path).digest() == kernel.info.source_hash
        for path in ours.rglob(glob.escape(kernel.path.name))
    )


def matmul_study(engine: Engine, folder: Path) -> Study:
    """The levels that can take the pattern's PROFILE."""
    operation = operation_in(folder / "reference.py", engine.track.mixes_dtypes, MatmulPattern)
    kernels = [Kernel(code_at(path), operation, operation.name) for path in kernel_files(folder)]
    points = [
        engine.point(kernel, operation.profiled)
        for kernel in kernels
        if engine.track.library in kernel.code.imports()
        and kernel.info.declares.get("HANDLES") != "one tile"
    ]
    return Study("matmul", "m", points)


def other_ladders(engine: Engine, home: Path) -> Iterator[Study]:
    """Yield an ablation of each further ladder in the track's folder that can run here."""
    for name in engine.track.other_ladders:
        ladder = engine.track.ladder(home / name) if levels_in(home / name) else []
        if ladder and not any(map(engine.backend.obstacle, ladder)):
            planner = Planner(engine, ladder)
            is_usual = ladder[0].operation.is_built_in
            yield planner.grid(
                "ablation", ladder, ALIGNED_SIZES if is_usual else planner.sizes("ablation")
            )
            if sizes := planner.sizes("cublas"):
                yield planner.grid("cublas", planner.best_levels(), sizes)
