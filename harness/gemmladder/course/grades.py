"""A submission's grade, as it is stored and as its student reads it."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from gemmladder.course.assignment import Assignment, Award, awards, describe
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
    reason: str = ""  # the line of `feedback` that says why it did not pass
    retry: bool = False  # it is pending for a reason that may have passed by the next run
    is_unjudged: bool = False  # that reason is something that the grading machine lacks

    @classmethod
    def of(
        cls,
        track: str,
        level: int,
        award: Award,
        status: Status,
        feedback: Sequence[str],
        value: float | None = None,
        reason: str = "",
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
            reason=printable(reason),
            measures=f"{track.upper()} O{level}: {award.measures}" * bool(award.measures),
        )

    @property
    def is_a_time(self) -> bool:
        """Whether `value` is one, so that less is better."""
        return "µs" in self.measures

    @property
    def source(self) -> str:
        return "modelled" if any("(modelled)" in line for line in self.feedback) else "measured"

    def lines(self) -> Iterator[str]:
        mark = f"{self.score:g} of {self.points:g}"
        if self.status == "pending":
            mark = f"{self.points:g} pending"
        if self.extra_credit:
            mark += ", extra credit"
        yield f"\n{self.name} [{mark}]"
        yield from (f"  {line}" for line in self.feedback)


class Author(Model):
    """Someone, as an export or a file's name gives them."""

    name: str = ""
    ids: list[str] = []  # email addresses, logins and student numbers
    canvas_id: str = ""
    moodle_id: str = ""

    @property
    def label(self) -> str:
        return self.ids[0] if self.ids else self.name


class Receipt(Model):
    """Who handed a submission in, when, and what it held."""

    lms: Literal["canvas", "moodle", "gradescope"] | None = None
    authors: list[Author] = []
    submitted: str = ""  # as the LMS wrote it
    is_late: bool | None = None  # Canvas says that, but not when
    upload: str = ""  # a file's name in Canvas's export, under which Canvas takes feedback
    upload_number: int = 0  # Canvas's for the latest of its files, which rises with time
    fingerprint: str = ""
    modified: float = 0
    order: dict[str, int] = {}  # by path, if it came in parts. Higher is later, and the first is 0
    left_out: list[str] = []
    documents: dict[str, str] = {}  # where the output folder keeps each, such as the report
    given_as: str = ""  # its path, if staff gave it apart from the whole class
    replaces: list[str] = []  # the fingerprints of the work that it was then given in place of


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
    key: str = ""  # of the files and the rules that went into it, so that it is not made twice
    machine_key: str = ""  # of the machine that made it, and of its gemmladder
    rules_key: str = ""  # of the rules alone, for the gradebook to tell that they have changed
    receipt: Receipt = Receipt()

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
    def trouble(self) -> str:
        """What kept the grading machine from judging all of it, if anything did."""
        if self.status == "error":
            return self.notes[0]
        return next((f"{one.name}. {one.reason}" for one in self.items if one.is_unjudged), "")

    @property
    def headline(self) -> str:
        pending = f", and {self.pending:g} pending" * bool(self.pending)
        state = f" ({self.status})" * (self.status != "graded")
        return f"{self.submission}: {self.score:g} of {self.max_score:g}{pending}{state}"

    def feedback_file(self) -> bytes:
        return ("\n".join(self.feedback()) + "\n").encode()

    def feedback(self) -> Iterator[str]:
        yield self.headline
        yield from self.notes
        if self.status == "graded":
            for item in self.items:
                yield from item.lines()


def printable(text: str) -> str:
    return _CONTROL.sub("?", text)
