"""A track is one kind of hardware, with the means to check, time and profile kernels on it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from gemmladder.errors import HarnessError
from gemmladder.problems.gemm.shape import Shape
from gemmladder.results.records import Check, Environment, Profile, Timing
from gemmladder.runner import sources
from gemmladder.runner.kernels import Kernel
from gemmladder.runner.options import Options
from gemmladder.runner.timing import Effort

AVAILABLE = ("cpu",)
_TRACK_OF_IMPORT = {"cupy": "gpu", "neuronxcc": "npu", "nki": "npu"}


class Track(Protocol):
    """No method raises for a bad kernel: the record that it returns says what went wrong."""

    name: str
    environment: Environment
    options: Options

    def describe(self) -> dict[str, str]:
        """What the track runs on here."""

    def check(self, kernel: Kernel) -> Check: ...

    def time(self, kernel: Kernel, shape: Shape, threads: int, effort: Effort) -> Timing: ...

    def profile(self, kernel: Kernel, shape: Shape, threads: int, effort: Effort) -> Profile: ...

    def close(self) -> None: ...


@contextmanager
def open_track(name: str, options: Options) -> Iterator[Track]:
    require_track(name)
    from gemmladder.tracks.cpu.track import CpuTrack

    with closing(CpuTrack(options)) as track:
        yield track


def require_track(name: str) -> None:
    if name not in AVAILABLE:
        raise HarnessError(f"there is no {name} track: this version has {', '.join(AVAILABLE)}")


def track_of(path: Path) -> str:
    """The track that a kernel file's imports point to."""
    imports = sources.imported_modules(sources.parse(path))
    return next((track for name, track in _TRACK_OF_IMPORT.items() if name in imports), "cpu")
