"""Grades many submissions, storing each grade as it comes and reusing those that still stand."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemmladder.course.assignment import Assignment
from gemmladder.course.folder import GradeFolder
from gemmladder.course.graders import Graders
from gemmladder.course.grades import Grade, Receipt
from gemmladder.course.intake.exports import Submission
from gemmladder.course.job import Job
from gemmladder.course.receiving import read_work
from gemmladder.course.rules import rules_key
from gemmladder.course.trouble import tells_of_no_room


@dataclass
class Classroom:
    assignment: Assignment
    graders: Graders
    folder: GradeFolder | None
    private: Sequence[Path]  # which no submission may see
    fresh: bool = False
    needs_sandbox: bool = False

    def grade(self, submissions: Iterable[Submission]) -> Iterator[tuple[Grade, bool]]:
        """Each grade as it comes, and whether it was already stored.

        Whatever met a full disk is graded once more at the end, alone, in case a classmate had
        filled it.
        """
        by_name = {one.name: one for one in submissions}
        crowded_out = []
        for grade, was_stored in self._grades(by_name.values()):
            if len(by_name) > 1 and tells_of_no_room(grade):
                crowded_out.append(by_name[grade.submission])
            else:
                yield grade, was_stored
        for submission in crowded_out:
            yield from self._grades([submission])

    def _grades(self, submissions: Iterable[Submission]) -> Iterator[tuple[Grade, bool]]:
        """A submission is read only when a grader is about to be free, to save memory."""
        running: dict[str, tuple[Receipt, str]] = {}

        def next_grade() -> tuple[Grade, bool]:
            grade = self.graders.next_grade()
            return self._finished(grade, *running.pop(grade.submission)), False

        for submission in submissions:
            name = submission.name
            work = read_work(submission, self.folder, self.fresh)
            files, receipt = work.files, work.receipt
            if work.status:
                ungraded = Grade.ungraded(name, self.assignment, work.status, work.reason)
                yield self._finished(ungraded, receipt, key=""), False
                continue
            job = make_job(name, files, self.assignment, self.graders.cores_for_each, self.private)
            job.order = receipt.order
            key = _key(job)
            stored = self._still_standing(name, key)
            if stored and not any(item.retry for item in stored.items):
                yield self._finished(stored, receipt, key), True
                continue
            job.earlier = stored.items if stored else []
            job.needs_sandbox = self.needs_sandbox
            running[name] = receipt, key
            self.graders.submit(job)
            while len(running) >= self.graders.capacity:
                yield next_grade()
        while running:
            yield next_grade()

    def _still_standing(self, name: str, key: str) -> Grade | None:
        grade = self.folder.stored(name) if self.folder and not self.fresh else None
        if grade and (grade.key, grade.status) == (key, "graded"):
            return grade if grade.machine_key in self.graders.machine_keys else None
        return None

    def _finished(self, grade: Grade, receipt: Receipt, key: str) -> Grade:
        own_notes = [note for note in grade.notes if note not in grade.receipt.left_out]
        grade = grade.model_copy(
            update={"receipt": receipt, "key": key, "notes": own_notes + receipt.left_out}
        )
        grade.rules_key = rules_key(self.assignment)
        if self.folder:
            self.folder.store(grade)
        return grade


def make_job(
    name: str,
    files: Mapping[str, bytes],
    assignment: Assignment,
    cores: int,
    private: Sequence[Path],
) -> Job:
    hidden = [str(path.resolve()).encode(errors="replace").decode() for path in private]
    in_hexadecimal = {path: content.hex() for path, content in files.items()}
    return Job(name=name, files=in_hexadecimal, assignment=assignment, cores=cores, private=hidden)


def _key(job: Job) -> str:
    made_of = [job.files, job.order, job.assignment.marking_rules]
    return hashlib.sha256(json.dumps(made_of, sort_keys=True).encode()).hexdigest()
