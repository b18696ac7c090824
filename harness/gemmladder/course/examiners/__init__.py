"""An examiner judges one level of a submission, and believes nothing that its code says.

The verdict and every time come from the engine. An examiner adds only evidence and thresholds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from gemmladder.backends.session import Point
from gemmladder.course.cores import claimed
from gemmladder.course.grades import Status
from gemmladder.engine.engine import Engine
from gemmladder.engine.timing import Effort
from gemmladder.errors import KernelFailed
from gemmladder.kernels.kernel import Kernel
from gemmladder.results.records import Check, KernelRecord, Timing

Record = TypeVar("Record", bound=KernelRecord)
SMALL = 8
MODELLED = Effort(budget=0, precision=0, longest_call=0)  # a model has no rounds to spend it on


class Finding(NamedTuple):
    status: Status
    text: str
    value: float | None = None
    retry: bool = False  # it is pending for a reason that may have passed by the next run
    is_unjudged: bool = False  # that reason is something that the grading machine lacks

    @classmethod
    def unjudged(cls, text: str) -> "Finding":
        return cls("pending", text, retry=True, is_unjudged=True)

    @classmethod
    def of(cls, holds: bool, seen: str, advice: str = "", value: float | None = None) -> "Finding":
        return cls("passed" if holds else "failed", seen if holds else f"{seen} {advice}", value)


class Examiner(ABC):
    """Its engine has the sessions of grading. A method raises `KernelFailed` for a fault."""

    # For each name that a level may give in `shows`, the method that looks for it.
    EVIDENCE: ClassVar[Mapping[str, Callable[[Any], Finding]]]

    def __init__(self, engine: Engine, kernel: Kernel) -> None:
        self.engine = engine
        self.kernel = kernel

    @abstractmethod
    def verify(self) -> Finding:
        """Run the whole check."""

    def evidence(self, names: Sequence[str]) -> list[Finding]:
        with claimed(1):
            return self.looked_for(names)

    def looked_for(self, names: Sequence[str]) -> list[Finding]:
        return [self.EVIDENCE[name](self) for name in names]

    @abstractmethod
    def award(self, award: Any) -> Finding:
        """Judge one of the level's awards after its own, on cores that this claims."""

    def call_once(self) -> None:
        """Build the kernel, and judge one small call."""
        shape = self.kernel.operation.at_size(SMALL)
        if failure := self.engine.check_at(self.engine.point(self.kernel, shape)):
            raise KernelFailed(failure)

    def checked(self, threads: int | None = None) -> Check:
        return passing(self.engine.check(self.kernel, threads=threads))

    def modelled(self, point: Point) -> Timing:
        return passing(self.engine.time([point], MODELLED)[0])

    def close(self) -> None:
        self.engine.close()


def passing(record: Record) -> Record:
    if record.failure:
        raise KernelFailed(record.failure)
    return record
