"""Notices where Moodle's worksheet is newer than the download of the submissions."""

from collections.abc import Sequence

from gemmladder.course.gradebook.rows import Row

RESUBMITTED = (
    "Moodle has a later submission than the one that is here. Download the submissions again. If "
    "the work is the same, give its `submitted` time."
)


def hold_back_stale_work(rows: Sequence[Row], dated: dict[str, dict[str, str]]) -> None:
    """`dated` has, for each participant, the work that was first seen with each time."""
    for row in rows:
        student = row.student
        if not (row.grade and student.moodle_id and student.submitted) or student.is_draft:
            continue
        fingerprint = row.grade.receipt.fingerprint
        work_at = dated.setdefault(student.moodle_id, {})
        first_time = next((time for time in work_at if work_at[time] == fingerprint), None)
        work_at.setdefault(student.submitted, fingerprint)
        is_stale = first_time not in (None, student.submitted)
        if is_stale and row.days_late and not row.is_dated_by_the_marker and row.set_score is None:
            row.has_a_score = False
            row.doubts.append(RESUBMITTED)
