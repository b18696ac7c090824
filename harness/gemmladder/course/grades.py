"""A submission's grade: as it is stored, as its student reads it, and as a row of the class."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from gemmladder.course.assignment import Assignment, Award, awards, describe
from gemmladder.report.tables import Table, Value
from gemmladder.results.figures import Model

FORMAT_VERSION = 1
Status = Literal["passed", "failed", "pending"]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Item(Model):
    """One award of the assignment. Pending points are neither given nor lost."""

    name: str
    track: str
    level: int
    status: Status
    score: float
    points: float
    extra_credit: bool
    feedback: list[str]
    value: float | None = None  # a ratio, or on the NPU microseconds
    measures: str = ""  # what `value` is

    @classmethod
    def of(
        cls,
        track: str,
        level: int,
        award: Award,
        status: Status,
        feedback: Sequence[str],
        value: float | None = None,
    ) -> "Item":
        return cls(
            name=f"{track.upper()} O{level}: {describe(award)}",
            track=track,
            level=level,
            status=status,
            score=award.points * (status == "passed"),
            points=award.points,
            extra_credit=award.extra_credit,
            feedback=list(map(printable, feedback)),
            value=value,
            measures=f"{track.upper()} O{level}: {award.measures}" * bool(award.measures),
        )


class Grade(Model):
    format_version: int = FORMAT_VERSION
    submission: str
    status: Literal["graded", "refused", "error"]  # an error is the grader's, and is tried again
    score: float
    max_score: float
    pending: float
    items: list[Item]
    notes: list[str]
    machine: str = ""
    key: str = ""  # of all that went into it, so that it is not made twice

    @classmethod
    def of(cls, submission: str, items: list[Item], notes: Sequence[str] = ()) -> "Grade":
        return cls(
            submission=submission,
            status="graded",
            score=round(sum(item.score for item in items), 6),
            max_score=round(sum(item.points for item in items if not item.extra_credit), 6),
            pending=round(sum(item.points for item in items if item.status == "pending"), 6),
            items=items,
            notes=list(map(printable, notes)),
        )

    @classmethod
    def ungraded(
        cls, name: str, assignment: Assignment, status: Literal["refused", "error"], reason: str
    ) -> "Grade":
        items = [
            Item.of(track, level.level, award, "failed" if status == "refused" else "pending", [])
            for track, ladder in assignment.tracks.items()
            for level in ladder.levels
            for award in awards(level)
        ]
        return cls.of(name, items, [reason]).model_copy(update={"status": status})

    @property
    def headline(self) -> str:
        pending = f", and {self.pending:g} pending" * bool(self.pending)
        state = f" ({self.status})" * (self.status != "graded")
        return f"{self.submission}: {self.score:g} of {self.max_score:g}{pending}{state}"

    def feedback(self) -> Iterator[str]:
        yield self.headline
        yield from self.notes
        for item in self.items if self.status == "graded" else ():
            mark = f"{item.points:g} pending" if item.status == "pending" else f"{item.score:g}"
            mark += f" of {item.points:g}" * (item.status != "pending")
            yield f"\n{item.name} [{mark}{', extra credit' * item.extra_credit}]"
            yield from (f"  {line}" for line in item.feedback)


def printable(text: str) -> str:
    return _CONTROL.sub("?", text)


def class_table(grades: Sequence[Grade]) -> Table:
    columns = ["submission", "score", "max_score", "pending", "status"]
    columns += [item.name for item in grades[0].items]
    rows: list[list[Value]] = [
        [
            *(getattr(grade, column) for column in columns[:5]),
            *("pending" if item.status == "pending" else item.score for item in grade.items),
            " ".join(grade.notes),
        ]
        for grade in grades
    ]
    return Table("Grades", "", [*columns, "notes"], rows)
