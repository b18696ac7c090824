"""Where kernels run: the sessions that check, time and explain them on one kind of hardware."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gemmladder.backends.session import Point, Session
from gemmladder.kernels.kernel import Kernel
from gemmladder.operations.operation import Pace
from gemmladder.results.records import Environment
from gemmladder.worker.options import Options


class Ceilings(NamedTuple):
    peak_gflops: float | None = None
    bandwidth_gb_s: float | None = None


class Backend(ABC):
    environment: Environment
    runs_on: str | None = None  # where there is a choice
    holds_operands = True  # in memory, to time a kernel
    explainer: type[Session]  # it makes the quick check, the profile, and a time without a clock
    timer: type[Session] | None = None  # it has a clock
    library: tuple[Path, str, str]  # the vendor's GEMM: a file, its function and its name
    library_caveat = ""  # what to know of a ratio to it

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """What it runs on here."""

    @property
    def pace(self) -> Pace:
        return (self.timer or self.explainer).pace

    @property
    def profile_pace(self) -> Pace:
        return self.explainer.pace

    def obstacle(self, kernel: Kernel) -> str | None:
        """Why the kernel is not for this hardware, if it is not."""
        return None

    def checkers(self, kernel: Kernel) -> Sequence[type[Session]]:
        """A kernel must pass in each."""
        return list(dict.fromkeys([self.explainer, self.timer or self.explainer]))

    def dtypes(self, kernel: Kernel, study: str | None = None) -> Sequence[str]:
        return ["float32"]

    def probe(self, threads: int) -> None:  # noqa: B027
        """Called before a timing's rounds and between them, to measure the machine as they do."""

    def ceilings(self, threads: int, dtype: str) -> Ceilings:
        """For the timing that has just ended."""
        return Ceilings()

    def library_share(self) -> float | None:
        """Return the share of the peak that the vendor's library reaches at its best, if known."""
        return None

    def usual_library_gflops(self, point: Point) -> float | None:
        """Return the speed that published times give the vendor's library here, if any do."""
        return None

    def forget_ceilings(self) -> None:  # noqa: B027
        """The machine was busy, so any that it keeps may be too low."""

    def close(self) -> None: ...  # noqa: B027
