"""How one kind of hardware explains a kernel's time, or gives one where there is no clock."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gemmladder.operations.cases import Shape
from gemmladder.results.figures import Sampling
from gemmladder.results.outcomes import Measured, Outcome

if TYPE_CHECKING:
    from gemmladder.backends.session import Point, Session


class Explanation(NamedTuple):
    outcome: Outcome
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()


class Profiler:
    def __init__(self, session: "Session") -> None:
        self.session = session

    def estimate(self, point: "Point") -> Explanation:
        """Give a time, on a backend that has no timer."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Do what a profile needs done before the kernel is loaded."""

    def explain(
        self, point: "Point", timed: Outcome | None, speedup: float | None, stem: Path | None
    ) -> Explanation:
        """Give a profile, from the time and the threads' speedup. Files are named after `stem`."""
        raise NotImplementedError

    def beside_measured(self, point: "Point") -> list[str]:
        """Return notes for a time that the backend's timer measures."""
        return []

    def brief_sampling(self, point: "Point", timed: Measured, seconds: float) -> Sampling | None:
        """Return where the time that has just been measured goes, if that is quick to find."""
        return None

    def fallback(self, shape: Shape) -> str | None:
        """Return the level whose code the kernel declares that it runs at this shape."""
        return None
