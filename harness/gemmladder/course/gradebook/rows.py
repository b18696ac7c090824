"""Each student's final score: the grade, then the marker's points, lateness and adjustments."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gemmladder.course.assignment import Assignment, LatePolicy
from gemmladder.course.gradebook.addressing import Delivery, deliveries
from gemmladder.course.gradebook.lateness import Clock, days_late, deadline, share_lost
from gemmladder.course.gradebook.matching import Match
from gemmladder.course.gradebook.overrides import EVERYONE, LMS_MARK, Override, keyed, manual_items
from gemmladder.course.gradebook.roster import Student
from gemmladder.course.grades import Grade, Item, Receipt
from gemmladder.units import plural

RowStatus = Literal["graded", "missing", "refused", "error", "unmatched"]
UNJUDGED = (
    "This machine could not judge all of it, so the gradebook has no score. Grade it again, or "
    "settle what is pending."
)


@dataclass
class Row:
    student: Student
    grade: Grade | None
    status: RowStatus
    items: dict[str, Item]
    automatic_items: list[Item] = field(default_factory=list)  # before any override
    receipts: list[Receipt] = field(default_factory=list)  # of all that they handed in
    team: str = ""
    lms_mark: str = ""  # "keep" or "replace", if the marker has said which
    lms_mark_is_own: bool = False  # they said so of this student, and not of everyone
    is_dated_by_the_marker: bool = False
    days_late: int = 0
    share_lost: float = 0
    adjustment: float = 0
    set_score: float | None = None
    has_a_score: bool = True  # that can go into a gradebook
    remarks: list[str] = field(default_factory=list)  # for the student
    notes: list[str] = field(default_factory=list)  # for staff
    doubts: list[str] = field(default_factory=list)  # for staff to act on

    @property
    def submission(self) -> str:
        return self.grade.submission if self.grade else ""

    @property
    def late_penalty(self) -> float:
        return round(self.share_lost * sum(item.score for item in self.items.values()), 4)

    @property
    def score(self) -> float:
        if self.set_score is not None:
            return self.set_score
        earned = sum(item.score for item in self.items.values())
        return round(max(0, earned - self.late_penalty + self.adjustment), 4)

    @property
    def max_score(self) -> float:
        return round(sum(item.points for item in self.items.values() if not item.extra_credit), 6)

    @property
    def pending_items(self) -> dict[str, Item]:
        is_open = self.set_score is None
        return {key: one for key, one in self.items.items() if is_open and one.status == "pending"}

    @property
    def pending(self) -> float:
        return round(sum(item.points for item in self.pending_items.values()), 6)

    def feedback(self) -> Iterator[str]:
        pending = f", and {self.pending:g} pending" if self.pending else ""
        state = f" ({self.status})" if self.status not in ("graded", "unmatched") else ""
        yield f"{self.student.key}: {self.score:g} of {self.max_score:g}{pending}{state}"
        yield from self.remarks
        for item in self.items.values():
            if item.feedback or self.status in ("graded", "unmatched"):
                yield from item.lines()

    def document(self) -> dict[str, Any]:
        numbers = ("score", "max_score", "pending", "days_late", "late_penalty", "adjustment")
        return {
            "student": self.student.key,
            "name": self.student.name,
            "submission": self.submission,
            "status": self.status,
            **{name: getattr(self, name) for name in numbers},
            "notes": self.remarks + self.notes,
            "doubts": self.doubts,
        }


def fingerprint(match: Match) -> str:
    return match.grade.receipt.fingerprint if match.grade else ""


def final_rows(
    assignment: Assignment,
    matches: Sequence[Match],
    overrides: Sequence[Override],
    judged: Mapping[str, list[str]],
    outdated: Collection[str],
) -> list[Row]:
    """`judged` has, for each override, the fingerprints of the work that it was written about.

    `outdated` names the submissions whose grades were made under other rules.
    """
    delivered = deliveries(matches, overrides)
    policy = assignment.late
    clock = Clock(policy, [one.student.submitted for one in matches]) if policy else None
    sharing = defaultdict(list)
    for one in matches:
        if one.grade:
            sharing[one.grade.submission].append(one.student)
    rows = []
    for one in matches:
        row = _automatic_row(assignment, one, outdated)
        delivery = delivered[one]
        row.doubts += delivery.doubts
        in_force = list(_in_force(delivery, row))
        for override in in_force:
            _apply(override, row, delivery)
            if override.judges_the_work and fingerprint(one) not in judged[override.key]:
                row.doubts.append(
                    f"The submission has changed since {override.place} was written. It still "
                    "counts. Edit that line to confirm it."
                )
        if policy and clock and one.grade:
            authors = [one.student, *sharing[one.grade.submission]]
            _apply_late_policy(policy, clock, row, in_force, authors)
        if any(item.is_unjudged for item in row.pending_items.values()):
            row.has_a_score = False
            row.doubts.append(UNJUDGED)
        rows.append(row)
    _note_where_partners_differ(rows)
    return rows


def _automatic_row(assignment: Assignment, match: Match, outdated: Collection[str]) -> Row:
    """Its items are always the present assignment's, whatever the stored grade has."""
    grade = match.grade
    by_hand = manual_items(assignment)
    is_outdated = grade is not None and grade.submission in outdated
    if grade is None:
        shown = Grade.ungraded("", assignment, "refused", "Nothing was handed in.")
        by_hand = [item.model_copy(update={"status": "failed"}) for item in by_hand]
    elif is_outdated:
        shown = Grade.ungraded("", assignment, "error", "It is yet to be graded.")
    elif grade.status == "graded":
        shown = grade
    else:
        shown = Grade.ungraded("", assignment, grade.status, "")
        shown.notes = grade.notes
    status: RowStatus = shown.status if grade else "missing"
    row = Row(match.student, grade, status, keyed([*shown.items, *by_hand]), shown.items)
    row.receipts = [one.receipt for one in (grade, *match.others) if one]
    row.team = match.team
    row.remarks += shown.notes
    row.notes += match.notes
    row.doubts += match.doubts
    row.has_a_score = status in ("graded", "missing") and not match.is_unsettled
    if not match.is_enrolled:
        row.status = "unmatched"
        row.doubts.append("It matches nobody on the roster.")
    if is_outdated:
        row.doubts.append("It was graded under other rules, or another assignment. Grade it again.")
    if grade and match.student.is_draft:
        row.doubts.append("Moodle has it as a draft, which was never submitted. It still counts.")
    return row


def _in_force(delivery: Delivery, row: Row) -> Iterator[Override]:
    """Adjustments and notes add up. Otherwise the last line wins, and a student's own wins.

    An extension is replaced only by another to the same student or team.
    """
    overrides = delivery.lines
    extensions = {delivery.named.get(one): one for one in overrides if one.item == "due"}
    last = {one.item: one for one in overrides if one.student != EVERYONE}
    for one in overrides:
        is_open = one.item == LMS_MARK or (one.item in row.pending_items and row.has_a_score)
        if one.student == EVERYONE and is_open and not _is_own(last.get(one.item)):
            last[one.item] = one
    for one in overrides:
        if (
            one.item in ("adjust", "note")
            or last.get(one.item) is one
            or one in extensions.values()
        ):
            yield one


def _is_own(override: Override | None) -> bool:
    return override is not None and override.student != EVERYONE


def _note_where_partners_differ(rows: Sequence[Row]) -> None:
    sharing = defaultdict(list)
    for row in rows:
        if row.grade:
            sharing[row.submission].append(row)
    for partners in sharing.values():
        if len({row.score for row in partners}) > 1:
            scores = ", ".join(f"{row.student.key} {row.score:g}" for row in partners)
            for row in partners:
                row.notes.append(f"The partners' scores differ: {scores}.")


def _apply(override: Override, row: Row, delivery: Delivery) -> None:
    comment = f" {override.comment}".rstrip()
    points = override.points
    if override.item == "note":
        row.notes.append(f"{override.value}{comment}".strip())
    elif override.item == LMS_MARK:
        row.lms_mark = override.value.lower()
        row.lms_mark_is_own = _is_own(override)
    elif override.item == "adjust":
        row.adjustment += points
        row.remarks.append(f"The marker adjusted the score by {points:+g}.{comment}")
    elif override.item == "score":
        row.set_score, row.has_a_score = points, True
        row.remarks.append(f"The marker set the score to {points:g}.{comment}")
    elif item := row.items.get(override.item):
        # Partners may be sent one file, so an item holds only what all of them may read.
        if comment and override in delivery.personal:
            row.remarks.append(f"The marker wrote to you about {override.item}:{comment}")
        if override in delivery.personal or override in delivery.to_a_partner:
            comment = ""
        row.items[override.item] = item.model_copy(
            update={
                "status": "passed" if points > 0 else "failed",
                "score": points,
                "feedback": [*item.feedback, f"The marker gave {points:g}.{comment}"],
            }
        )


def _apply_late_policy(
    policy: LatePolicy, clock: Clock, row: Row, overrides: list[Override], authors: list[Student]
) -> None:
    """`authors` are the student, and the partners whose lines in the roster may date the work."""
    times = {one.item: one.time for one in overrides if one.time}
    # A regrade has no date of its own, so it is as late as the upload that it replaces.
    receipt = next((one for one in row.receipts if one.lms), row.receipts[0])
    if receipt is not row.receipts[0] and "submitted" not in times:
        row.notes.append("Its lateness is that of their upload to the LMS.")
    place = f"the roster's time for {row.student.key}"
    written = receipt.submitted or next(filter(None, (one.submitted for one in authors)), "")
    submitted = times.get("submitted") or (clock.read(written, place) if written else None)
    extensions = [clock.read(one.extension, place) for one in authors if one.extension]
    extensions += [one.time for one in overrides if one.time and one.item == "due"]
    row.is_dated_by_the_marker = "submitted" in times
    in_moodle = [clock.read(one.due, place) for one in authors if one.due]
    due = max([deadline(policy), *extensions, *in_moodle])
    if due > deadline(policy):
        row.remarks.append(f"An extension ran until {due:%Y-%m-%d %H:%M}.")
    elif extensions:
        row.notes.append("Their extension ends no later than the deadline, and so is not used.")
    if submitted is None:
        if receipt.is_late:
            row.doubts.append("Canvas marks it late, but not how late. Give its `submitted` time.")
        elif receipt.is_late is None:
            row.doubts.append("The late policy was not applied, for want of a `submitted` time.")
        return
    row.days_late = days_late(policy, submitted, due)
    row.share_lost = share_lost(policy, row.days_late)
    if row.days_late:
        row.remarks.append(
            f"It came on {submitted:%Y-%m-%d at %H:%M}, {plural(row.days_late, 'day')} "
            f"late, which costs {row.share_lost:.0%} of the points earned ({row.late_penalty:g})."
        )
