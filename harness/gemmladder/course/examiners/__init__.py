"""An examiner judges one level of a submission, and believes nothing that its code says."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gemmladder.course.grades import Status


class Finding(NamedTuple):
    status: Status
    text: str
    value: float | None = None

    @classmethod
    def of(cls, holds: bool, seen: str, advice: str = "", value: float | None = None) -> "Finding":
        return cls("passed" if holds else "failed", seen if holds else f"{seen} {advice}", value)


class Examiner(Protocol):
    """Each method raises `KernelFailed` for a kernel that is wrong, crashes or hangs."""

    def verify(self) -> Finding: ...

    def evidence(self, names: Sequence[str]) -> list[Finding]: ...

    def award(self, award: Any) -> Finding:
        """For each of the level's awards after its own. It claims the cores that it needs."""

    def close(self) -> None: ...
