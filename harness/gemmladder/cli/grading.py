"""`grade`."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gemmladder import defaults
from gemmladder.course.assignment import Assignment
from gemmladder.course.assignment_file import load_assignment
from gemmladder.course.classroom import Classroom
from gemmladder.course.folder import GradeFolder
from gemmladder.course.gradebook.ownership import claim_folder
from gemmladder.course.gradebook.page import tasks
from gemmladder.course.gradebook.publishing import Published, Publisher, known_students
from gemmladder.course.graders import open_graders
from gemmladder.course.grades import Grade
from gemmladder.course.intake.discovery import Intake, find_submissions
from gemmladder.errors import HarnessError
from gemmladder.report.display import Display
from gemmladder.units import plural
from gemmladder.worker.confinement import Found
from gemmladder.worker.restrictions import hide_memory

MOST_TASKS_SHOWN = 8
RISK = "There is no sandbox, so a submission can read and write whatever you can"


@dataclass(kw_only=True)
class GradeCommand:
    """Its fields are the command's flags."""

    paths: list[Path]
    assignment: str | None = None
    out: Path | None = None
    roster: Path | None = None
    starter: Path | None = None
    column: str | None = None
    jobs: int = 1
    scheduler: str | None = None
    fresh: bool = False
    same_assignment: bool = False
    allow_unconfined: bool = False
    json: bool = False

    @cached_property
    def display(self) -> Display:
        return Display(self.json)

    def run(self) -> int:
        """A low score is a result, not a failure. Only what the grader could not judge is one."""
        folder = GradeFolder(self.out or defaults.GRADES)
        if not self.paths and not any(folder.path.glob("*.json")):
            raise HarnessError(f"name the submissions to grade: {folder.path} holds no grades yet")
        if self.out and self.out.resolve() in map(Path.resolve, self.paths):
            raise HarnessError("--out must be another folder than the one with the submissions")
        with ExitStack() as cleanup:
            known = known_students(folder, self.roster, bool(self.roster or self.out))
            intake = find_submissions(self.paths, self._staffs_files, known, cleanup)
            intake.is_class = intake.is_class or bool(self.roster) or not self.paths
            if not intake.is_class and not self.out:
                rules = load_assignment(self.assignment or defaults.ASSIGNMENT)
                grades = self._grade(rules, intake, None)
                self.display.document(grades[0].model_dump(mode="json"))
                return _status(grades)
            name = self.assignment or folder.recall().assignment or defaults.ASSIGNMENT
            rules = load_assignment(name)
            cleanup.enter_context(folder.locked())
            claim_folder(folder, name, rules, self.paths, self.same_assignment)
            publisher = Publisher(folder, rules, self.roster, self.column, self.same_assignment)
            if self.starter:
                publisher.remember_starter(self.starter)
            publisher.note_regrades(intake)
            if outdated := publisher.outdated_besides(intake):
                count = plural(len(outdated), "stored submission")
                self.display.warn(f"The rules have changed, so {count} will be graded again.")
                intake.submissions += outdated
            grades = self._grade(rules, intake, folder)
            published = publisher.publish(intake)
        self._summarise(folder, published)
        documents = [grade.model_dump(mode="json") for grade in grades]
        whole_class = {
            "grades": documents,
            "students": [row.document() for row in published.rows],
            "copies": [copy.model_dump(mode="json") for copy in published.copies.copies],
            "warnings": published.warnings,
        }
        self.display.document(whole_class if intake.is_class else documents[0])
        return _status(grades)

    @property
    def _staffs_files(self) -> list[Path]:
        own_rules = self.assignment and Path(self.assignment).is_file() and Path(self.assignment)
        given = (self.out or defaults.GRADES, self.roster, self.starter, own_rules)
        return [path for path in given if path]

    def _grade(self, rules: Assignment, intake: Intake, folder: GradeFolder | None) -> list[Grade]:
        """In the order of their names, whichever is done first."""
        if not intake.submissions:
            return []
        hide_memory()
        private = [*self.paths, *self._staffs_files]
        done: dict[str, Grade] = {}
        with open_graders(self.jobs, self.scheduler) as graders:
            needs_sandbox = folder is not None and not self.allow_unconfined
            self._weigh_risk(graders.sandbox, needs_sandbox)
            self.display.hint_at_wait("Each submission takes a few minutes.")
            classroom = Classroom(rules, graders, folder, private, self.fresh, needs_sandbox)
            for grade, was_stored in classroom.grade(intake.submissions):
                done[grade.submission] = grade
                if intake.is_class:
                    count = f"[{len(done)}/{len(intake.submissions)}]"
                    self.display.say(f"{count} {grade.headline}{' (stored)' if was_stored else ''}")
                    if grade.trouble:
                        self.display.warn(grade.trouble)
                else:
                    self.display.say("\n".join(grade.feedback()))
        return [done[submission.name] for submission in intake.submissions]

    def _weigh_risk(self, found: Found, needs_sandbox: bool) -> None:
        if found.sandbox:
            return
        if needs_sandbox:
            raise HarnessError(
                f"a class is graded only in a sandbox. {found.why_none} To accept that a "
                "submission can read and change other work and grades, pass --allow-unconfined"
            )
        self.display.warn(f"{RISK}. {found.why_none}")

    def _summarise(self, folder: GradeFolder, published: Published) -> None:
        say, rows = self.display.say, published.rows
        for warning in published.warnings:
            self.display.warn(warning)
        counts = Counter(row.status for row in rows).most_common()
        say(f"\n{plural(len(rows), 'row')}: {', '.join(f'{n} {status}' for status, n in counts)}.")
        awaiting = tasks(rows)
        for text, students in awaiting[:MOST_TASKS_SHOWN]:
            who = students[0] if len(students) == 1 else plural(len(students), "student")
            say(f"  {who}: {text}")
        if unshown := awaiting[MOST_TASKS_SHOWN:]:
            say(f"  The class page has {len(unshown)} more.")
        if published.copies.copies:
            say(f"  The class page has {plural(len(published.copies.copies), 'copy flag')}.")
        say(f"\nThe grades are in {folder.table}, with each one's feedback beside it.")
        say(f"Read {folder.page}, and settle what awaits you in {folder.overrides}.")
        if published.gradebook:
            say(f"Then import {published.gradebook}, and upload {folder.feedback}.")
        if published.advice:
            say(published.advice)


def _status(grades: list[Grade]) -> int:
    return 2 if any(grade.trouble for grade in grades) else 0
