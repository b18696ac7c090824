"""`check`, `bench` and `profile`."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gemmladder import defaults
from gemmladder.cli.command import Command
from gemmladder.problems.gemm.shape import Shape
from gemmladder.results.records import Check, Profile, Timing
from gemmladder.runner.kernels import Kernel
from gemmladder.runner.timing import Effort, require_memory
from gemmladder.tracks import Track, kernel_for, open_track, track_of

PRECISION = 0.01


@dataclass(kw_only=True)
class KernelCommand(Command):
    file: Path
    function: str | None
    shape: str = defaults.BENCH_SHAPE
    budget: float = defaults.BENCH_BUDGET

    def check(self) -> int:
        with self._open("Checking") as track:
            return self._finish(track.check(self.kernel))

    def bench(self) -> int:
        point = self._point()
        with self._open("Timing") as track:
            return self._finish(track.time(self.kernel, *point))

    def profile(self) -> int:
        point = self._point()
        with self._open("Profiling") as track:
            return self._finish(track.profile(self.kernel, *point))

    @cached_property
    def kernel(self) -> Kernel:
        return kernel_for(self.track_name, Path(self.file), self.function)

    @cached_property
    def track_name(self) -> str:
        return self.track or track_of(Kernel.at(Path(self.file)).path)

    def _point(self) -> tuple[Shape, int, Effort]:
        shape = Shape.parse(self.shape)
        require_memory(shape)
        effort = Effort(self.budget, PRECISION, longest_call=max(self.budget, self.timeout / 2))
        return shape, self.thread_count, effort

    def _open(self, doing: str) -> AbstractContextManager[Track]:
        self.display.hint_at_wait(f"{doing} {self.kernel.info.path} ...")
        return open_track(self.track_name, self.options)

    def _finish(self, record: Check | Timing | Profile) -> int:
        self.display.record(record)
        self.display.document(record.model_dump(mode="json"))
        return 1 if record.failure else 0
