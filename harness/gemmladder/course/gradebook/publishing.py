"""Brings a folder's tables, feedback and page up to date, keeping all that a marker did there."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from gemmladder import __version__
from gemmladder.course.assignment import Assignment
from gemmladder.course.folder import GradeFolder, update
from gemmladder.course.gradebook import lms_files
from gemmladder.course.gradebook.addressing import addressed
from gemmladder.course.gradebook.feedback import feedback_bundle, feedback_text, plain_name
from gemmladder.course.gradebook.flags import CopyReport
from gemmladder.course.gradebook.matching import Directory, Match, match, name_keys
from gemmladder.course.gradebook.overrides import Override, add_overrides, read_overrides
from gemmladder.course.gradebook.ownership import require_the_same_column
from gemmladder.course.gradebook.page import Links, class_page, code_page
from gemmladder.course.gradebook.roster import (
    Roster,
    Student,
    lost_columns,
    read_roster,
    with_columns_of,
)
from gemmladder.course.gradebook.rows import Row, final_rows, fingerprint
from gemmladder.course.gradebook.staleness import hold_back_stale_work
from gemmladder.course.gradebook.table import class_table
from gemmladder.course.gradebook.table_edits import History, find_edits
from gemmladder.course.gradebook.upgrading import first_history, note_inherited_rules
from gemmladder.course.grades import Grade, printable
from gemmladder.course.intake.contents import read_contents
from gemmladder.course.intake.discovery import Intake
from gemmladder.course.intake.exports import Known, Submission, Upload
from gemmladder.course.intake.tree import Refused, on_disk
from gemmladder.course.rules import rules_key
from gemmladder.course.starter import public_code, starter_code
from gemmladder.course.wheel import zipped
from gemmladder.errors import HarnessError
from gemmladder.files import write_atomically
from gemmladder.units import plural

MOST_NAMED = 8


@dataclass
class Published:
    rows: list[Row]
    copies: CopyReport
    gradebook: Path | None
    advice: str  # on importing it
    warnings: list[str]


def known_students(folder: GradeFolder, given: Path | None, is_for_a_class: bool) -> Known:
    """From the roster, or without one from the class that has been graded so far."""
    path = given or folder.roster
    if given or path.exists():
        students = read_roster(path).students
    else:
        stored = [one for one in folder.everything_stored()[0] if not _may_be_a_download(one)]
        # A single grade may be a whole class's, from when it had one member.
        students = [Student(one.submission, "") for one in stored] if len(stored) > 1 else []
    canvas_names = {one.canvas_id: name_keys(one.name) for one in students if one.canvas_id}
    return Known(Directory(students).is_in_name, canvas_names, is_for_a_class)


def _may_be_a_download(grade: Grade) -> bool:
    """A torn one is refused as if it were a submission, and may be given again whole."""
    return grade.status == "refused" and Path(grade.receipt.given_as).is_file()


class Publisher:
    """It is made before grading starts, so that a mistake in the staff's files is met at once."""

    def __init__(
        self,
        folder: GradeFolder,
        assignment: Assignment,
        roster: Path | None,
        column: str | None,
        is_same: bool,
    ) -> None:
        """`is_same` is the staff's word that another column is still this assignment's."""
        self.folder = folder
        self.assignment = assignment
        self.warnings = folder.warnings
        self.memory = folder.recall()
        if not is_same and any(folder.path.glob("*.json")):
            self._require_its_own_column(roster, column)
        if column is not None:
            self.memory.column = column
        self._rules_key = rules_key(assignment)
        grades, _ = folder.everything_stored()
        self.history = self._history(grades)
        note_inherited_rules(folder, assignment, grades, self.memory)
        self.roster = self._roster(roster)
        overrides = self._overrides()
        # Before any grade is replaced, note which work each new override was written about.
        seen = [
            one for one in match(self._in_force(grades), self.roster, overrides) if fingerprint(one)
        ]
        self._note_what_was_judged(seen, overrides)

    def remember_starter(self, path: Path) -> None:
        if not path.exists():
            raise HarnessError(f"there is no {path}")
        try:
            contents = read_contents([Upload(on_disk(path.resolve()))])
        except Refused as refusal:
            raise HarnessError(f"--starter {path}: {refusal}") from refusal
        update(self.folder.starter, zipped(contents.files))

    def note_regrades(self, intake: Intake) -> None:
        """A folder that holds only some of the class is as good as their files one by one."""
        given = {one.name for one in intake.submissions}
        stored = self.folder.everything_stored()[0]
        if all(grade.submission in given or grade.receipt.given_as for grade in stored):
            return
        for one in intake.submissions:
            if one.given and not one.receipt.lms and not one.receipt.given_as:
                one.receipt.given_as = printable(str(one.given / one.name))

    def outdated_besides(self, intake: Intake) -> list[Submission]:
        """Stored work that was graded under other rules, and that this run was not given."""
        given = {one.name for one in intake.submissions}
        return [
            Submission(grade.submission, grade.receipt)
            for grade in self.folder.everything_stored()[0]
            if self._is_outdated(grade)
            and grade.submission not in given
            and self.folder.sources(grade)
        ]

    def publish(self, intake: Intake) -> Published:
        folder = self.folder
        overrides = self._overrides()
        self._warn_of_lost_overrides(overrides)
        grades, unreadable = folder.everything_stored()
        self.warnings += [f"{path} is not a grade, and was passed over." for path in unreadable]
        self.warnings += intake.warnings
        self._note_withdrawn(grades, intake)
        grades = self._in_force(grades)
        self._warn_of_earlier_grades(grades, intake)
        matches = match(grades, self.roster, overrides)
        self._note_what_was_judged(matches, overrides)
        outdated = {grade.submission for grade in grades if self._is_outdated(grade)}
        rows = final_rows(self.assignment, matches, overrides, self.memory.judged, outdated)
        hold_back_stale_work(rows, self.memory.dated)
        book = self._write_gradebook(rows)
        self._write_table(rows)
        if not folder.overrides.exists():
            add_overrides(folder.overrides, [])
        links = self._write_feedback_and_code(rows)
        copies = self._copies(rows)
        update(folder.page, class_page(self.assignment, rows, copies, self.warnings, links))
        if not book:
            return Published(rows, copies, None, "", self.warnings)
        return Published(rows, copies, folder.path / book.name, book.advice, self.warnings)

    def _note_withdrawn(self, grades: Sequence[Grade], intake: Intake) -> None:
        """Gradescope lists each student once, so their work with other partners is withdrawn."""
        listed = [
            one for one in intake.submissions if one.given and one.receipt.lms == "gradescope"
        ]
        names = {one.name for one in listed}
        people = {author.label for one in listed for author in one.receipt.authors}
        withdrawn = set(self.memory.withdrawn) - names
        for grade in self._in_force(grades):
            authors = {author.label for author in grade.receipt.authors}
            if (
                grade.receipt.lms == "gradescope"
                and grade.submission not in names
                and authors & people
            ):
                withdrawn.add(grade.submission)
                self.warnings.append(
                    f"Gradescope no longer lists {grade.submission}, so it does not count."
                )
        self.memory.withdrawn = sorted(withdrawn)

    def _in_force(self, grades: Sequence[Grade]) -> list[Grade]:
        return [grade for grade in grades if grade.submission not in self.memory.withdrawn]

    def _is_outdated(self, grade: Grade) -> bool:
        made_under = grade.rules_key or self.memory.inherited_rules.get(grade.submission)
        return grade.status == "graded" and made_under != self._rules_key

    def _warn_of_earlier_grades(self, grades: Sequence[Grade], intake: Intake) -> None:
        if old := sum(not grade.rules_key and grade.status == "graded" for grade in grades):
            self.warnings.append(
                f"An earlier gemmladder made {plural(old, 'grade')}. To judge them as this one "
                "does, give the submissions again."
            )
        given = {one.name for one in intake.submissions if one.given}
        absent = [
            grade.submission
            for grade in grades
            if grade.submission not in given and not grade.receipt.given_as
        ]
        if intake.has_whole_class and absent:
            names = ", ".join(absent[:MOST_NAMED]) + (", …" if absent[MOST_NAMED:] else "")
            self.warnings.append(
                f"These came in an earlier download, are not in this one, and still count: {names}."
                " To forget one, delete its .json."
            )

    def _history(self, grades: Sequence[Grade]) -> History:
        path = self.folder.table_history
        if not path.exists():
            history = first_history(self.folder, self.assignment, grades, self.memory)
            self.folder.remember(self.memory)
            update(path, history.model_dump_json().encode())
        try:
            return History.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise HarnessError(f"{path} is damaged, or from a newer gemmladder") from error

    def _roster(self, given: Path | None) -> Roster | None:
        """It is kept, so that grading one student again does not forget the class."""
        kept = self.folder.roster
        if not given and not kept.exists():
            return None
        roster = read_roster(given or kept)
        lms_files.canvas_column(roster, self.assignment.title, self.memory.column)
        self.warnings += roster.warnings
        if not given:
            return roster
        content = given.read_bytes()
        if kept.exists() and (lost := lost_columns(roster, earlier := read_roster(kept))):
            content = with_columns_of(earlier, lost, roster)
            self.warnings.append(
                f"{given} has no {' or '.join(lost)}, so the earlier roster's is kept. To drop it, "
                "give a roster in which that column is empty."
            )
        if not kept.exists() or kept.read_bytes() != content:
            for export in self.memory.exports.values():  # a new worksheet has its own dates
                export.latest = None
                export.changed_at = ""
            self.folder.remember(self.memory)
            write_atomically(kept, content)
        return read_roster(kept)

    def _require_its_own_column(self, given: Path | None, column: str | None) -> None:
        before, now = self.memory.column, column
        if (
            self.folder.roster.exists()
            and (kept := read_roster(self.folder.roster)).lms == "canvas"
        ):
            title = self.assignment.title
            roster = read_roster(given) if given else kept
            before = lms_files.canvas_column(kept, title, self.memory.column) or ""
            now = lms_files.canvas_column(roster, title, column or self.memory.column)
            # Canvas's id stays when an assignment is renamed there.
            if now and before.rpartition("(")[2] == now.rpartition("(")[2]:
                return
        require_the_same_column(self.folder, before, now)

    def _warn_of_lost_overrides(self, overrides: list[Override]) -> None:
        """A spreadsheet that had the file open while a run added to it saves it without those."""
        present = {(one.student, one.item) for one in overrides}
        present |= {(student.lstrip("0"), item) for student, item in present}
        typed = self.memory.typed
        if lost := [line for line in typed if (line[0].lstrip("0"), line[1]) not in present]:
            self.warnings.append(
                f"{self.folder.overrides} no longer has these lines, which were typed into the "
                f"table. Unless you deleted them, add them again: {'; '.join(map(','.join, lost))}"
            )
            self.memory.typed = [line for line in typed if line not in lost]

    def _overrides(self) -> list[Override]:
        self._take_edits_to_the_table()
        return read_overrides(self.folder.overrides, self.assignment)

    def _note_what_was_judged(self, matches: list[Match], overrides: list[Override]) -> None:
        judged = self.memory.judged
        for override, address in addressed(matches, overrides):
            if address.reached and override.key not in judged:
                judged[override.key] = sorted({fingerprint(one) for one in address.reached})
        self.folder.remember(self.memory)

    def _take_edits_to_the_table(self) -> None:
        folder = self.folder
        written = folder.as_written(folder.table)
        if not folder.table.exists():
            return
        content = folder.table.read_bytes()
        if written.exists() and content == written.read_bytes():
            return
        found = find_edits(self.assignment, self.history, folder.table)
        if found.edits or found.warnings:
            summary = [f"{folder.table} was edited, and is kept as {folder.keep(folder.table)}."]
            lines = [(one.student, one.item, one.value, one.comment) for one in found.edits]
            for line, edit in zip(lines, found.edits, strict=True):
                self.memory.judged[Override(*line, place="").key] = [edit.fingerprint]
            self.memory.typed += [line[:3] for line in lines if line[1] != "note"]
            folder.remember(self.memory)
            if added := add_overrides(folder.overrides, lines):
                summary.append(f"{folder.overrides} has gained {plural(added, 'line')}.")
            self.warnings.append(" ".join(summary + found.warnings))
        update(folder.table_history, self.history.model_dump_json().encode())
        write_atomically(written, content)

    def _write_table(self, rows: list[Row]) -> None:
        """The history comes first, so that wherever a run is killed, each stamp is known."""
        content, written = class_table(self.assignment, rows)
        self.history.add(written)
        update(self.folder.table_history, self.history.model_dump_json().encode())
        update(self.folder.table, content)
        update(self.folder.as_written(self.folder.table), content)

    def _write_gradebook(self, rows: list[Row]) -> lms_files.Gradebook | None:
        book = None
        if all(row.status in ("missing", "unmatched") for row in rows):
            self.warnings.append("Nobody on the roster has a submission, so there is no gradebook.")
        else:
            memory = self.memory
            writer = lms_files.GradebookWriter(
                self.assignment, self.roster, memory.column, memory.exports
            )
            book = writer.write(rows)
            self.folder.remember(memory)
        if book:
            self.warnings += book.warnings
            self.folder.rewrite(self.folder.path / book.name, book.content)
        for name in lms_files.GRADEBOOK_FILES:
            path = self.folder.path / name
            if path.exists() and not (book and name == book.name):
                self.warnings.append(f"{name} is out of date, and is now {self.folder.keep(path)}.")
                path.unlink()
        return book

    def _write_feedback_and_code(self, rows: list[Row]) -> list[Links]:
        folder = self.folder
        bundle, warnings = feedback_bundle(rows)
        update(folder.feedback, bundle)
        self.warnings += warnings
        sharing = Counter(row.submission for row in rows)
        links = []
        for number, row in enumerate(rows, start=1):
            if not row.grade:
                links.append(Links("", "", {}, {}))
                continue
            text = feedback_text(row)
            if sharing[row.submission] == 1:
                feedback = folder.path / f"{row.submission}.txt"
                folder.rewrite(feedback, text)
            else:  # a partner's marks are their own
                feedback = folder.work / f"{number}-{plain_name(row)}"
                update(feedback, text)
            code = self._write_code(row.grade)
            links.append(Links.of(folder.path, row, feedback, code))
        return links

    def _write_code(self, grade: Grade) -> Path | None:
        """Its name changes with the work, so a page that exists is up to date."""
        path = self.folder.work / f"{grade.submission}-{grade.receipt.fingerprint[:12]}.html"
        if not path.exists() and (sources := self.folder.sources(grade)):
            write_atomically(path, code_page(grade.submission, sources))
        return path if path.exists() else None

    def _copies(self, rows: list[Row]) -> CopyReport:
        grades = {r.submission: r.grade for r in rows if r.grade and r.grade.receipt.fingerprint}
        named = {row.submission: f"/{row.team}" for row in rows if row.team}
        teams = {name: named.get(name, name) for name in grades}
        compared = [(name, teams[name], one.receipt.fingerprint) for name, one in grades.items()]
        skeleton = self.folder.starter_sources()
        made_of = [__version__, compared, skeleton, self._rules_key]
        key = hashlib.sha256(repr(made_of).encode()).hexdigest()
        try:
            report = CopyReport.model_validate_json(self.folder.copies.read_bytes())
        except (OSError, ValidationError):
            report = CopyReport()
        if report.key != key and grades:
            from gemmladder.course.gradebook.copying import find_copies  # it loads Matplotlib

            sources = ((name, self.folder.sources(grade)) for name, grade in grades.items())
            given = [starter_code(self.assignment), skeleton]
            report = find_copies(sources, public_code(), given, teams)
            report.key = key
            update(self.folder.copies, report.model_dump_json().encode())
        self.warnings += [
            f"{name} is too large or too slow to look for copies in. Read it yourself."
            for name in report.too_large
        ]
        return report if grades else CopyReport()
