"""The gradebook that an LMS takes back. It leaves out every row that the LMS knows better."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone

from gemmladder.course.assignment import Assignment
from gemmladder.course.folder import Export
from gemmladder.course.gradebook.roster import Roster
from gemmladder.course.gradebook.rows import Row
from gemmladder.course.gradebook.sheets import Cell, as_csv, as_number, column_key
from gemmladder.errors import HarnessError

GRADEBOOK_FILES = ("canvas.csv", "moodle.csv", "gradebook.csv")
_CANVAS_COLUMNS = ("SIS User ID", "SIS Login ID", "Section")
_CANVAS_ASSIGNMENT = re.compile(r"(?P<title>.+) \((?P<id>\d+)\)")
_EXCUSED = ("ex", "excused", "n/a")  # N/A is Canvas's for someone who was not set the assignment
# Moodle's comments are left out, so that importing cannot undo a marker's.
_MOODLE_COLUMNS = ("identifier", "full name", "email address", "grade", "maximum grade")
_MOODLE_GRADED_AT = "last modified (grade)"
_CANVAS_ADVICE = (
    "If marks were entered in Canvas since the roster was exported, first give --roster a new "
    "export, so that they are kept."
)
_MOODLE_ADVICE = (
    "Moodle skips a row whose grade changed there after the worksheet was downloaded. For a later "
    "import, give --roster a new worksheet. Without one, the scores that have changed here are "
    "dated anew, and so replace Moodle's."
)
_ON_A_SCALE = (
    "Moodle grades this assignment on a scale, and would skip every score, so moodle.csv has none. "
    "Set its grade type to Point, and give --roster a new worksheet."
)


@dataclass
class Gradebook:
    name: str
    content: bytes
    warnings: list[str] = field(default_factory=list)
    advice: str = ""


@dataclass
class GradebookWriter:
    """It adds a doubt to each row that it leaves out, and notes in `exports` what it gives."""

    assignment: Assignment
    roster: Roster | None
    column: str
    exports: dict[str, Export]
    _run: int = field(default=0, init=False)

    def write(self, rows: Sequence[Row]) -> Gradebook | None:
        """Canvas's download names its students by itself. The others need the roster."""
        rows = [row for row in rows if row.status != "unmatched"]
        self._run = 1 + max((run for one in self.exports.values() for run in one.runs), default=0)
        if self.roster and self.roster.lms == "moodle":
            return self._for_moodle(self.roster, rows)
        if known_to_canvas := [row for row in rows if row.student.canvas_id]:
            return self._for_canvas(self.roster or Roster([]), known_to_canvas)
        return self._for_any(self.roster, rows) if self.roster else None

    def _for_canvas(self, roster: Roster, rows: list[Row]) -> Gradebook:
        title = self.assignment.title
        heading = canvas_column(roster, title, self.column)
        warnings = []
        guarded = [heading] if heading else _columns_like(title, roster)
        if not heading:
            heading = " ".join((self.column or title).split())
            warnings.append(
                f"Unless Canvas has an assignment called {heading}, it will ask which one is "
                "meant, and the import may replace marks in it. To keep them, give Canvas's "
                "export as --roster, and the assignment's name as --column."
            )
        possible = roster.points_possible.get(column_key(heading), "")
        out_of = as_number(possible) or self.assignment.max_score
        lines: list[Sequence[Cell]] = [
            ["Student", "ID", *_CANVAS_COLUMNS, heading],
            ["    Points Possible", "", "", "", "", out_of],
        ]
        if heading in guarded:
            self._forget_what_was_replaced(rows, heading)
        for row in rows:
            student = row.student
            score = _scaled(row, out_of)
            theirs = [student.cells.get(column_key(one), "") for one in guarded]
            if score is not None and self._may_replace(row, "Canvas", theirs, score):
                known = [student.cells.get(column_key(one), "") for one in _CANVAS_COLUMNS]
                lines.append([student.name, student.canvas_id, *known, score])
                self._note(student.canvas_id, score)
        warnings += self._scaling(out_of, "Canvas")
        return Gradebook("canvas.csv", as_csv(lines), warnings, _CANVAS_ADVICE)

    def _for_moodle(self, roster: Roster, rows: list[Row]) -> Gradebook:
        kept = (*_MOODLE_COLUMNS, _MOODLE_GRADED_AT)
        header = [title for title in roster.header if column_key(title) in kept]
        if "scale" in map(column_key, roster.header):
            return Gradebook("moodle.csv", as_csv([header]), [_ON_A_SCALE])
        maximum = rows[0].student.cells.get("maximum grade", "")
        out_of = as_number(maximum) or self.assignment.max_score
        warnings = self._scaling(out_of, "Moodle")
        lines: list[Sequence[Cell]] = [header]
        self._forget_what_was_replaced(rows, "grade")
        for row in rows:
            student = row.student
            score = _scaled(row, out_of)
            if score and score > out_of:  # Moodle would skip the row without a word
                warnings.append(f"{student.key} has {score:g}, cut to Moodle's most, {out_of:g}.")
                score = out_of
            theirs = [student.cells.get("grade", "")]
            if score is not None and self._may_replace(row, "Moodle", theirs, score):
                cells: dict[str, Cell] = {**student.cells, "grade": score}
                if changed_at := self._note(student.moodle_id, score).changed_at:
                    cells[_MOODLE_GRADED_AT] = changed_at
                lines.append([cells.get(column_key(title), "") for title in header])
        return Gradebook("moodle.csv", as_csv(lines), warnings, _MOODLE_ADVICE)

    def _for_any(self, roster: Roster, rows: list[Row]) -> Gradebook:
        ids = [title for title in roster.header if column_key(title) in roster.id_columns]
        lines: list[Sequence[Cell]] = [["Name", *ids, self.column or self.assignment.title]]
        for row in rows:
            own = [row.student.cells.get(column_key(title), "") for title in ids]
            lines.append([row.student.name, *own, _scaled(row, row.max_score)])
        return Gradebook("gradebook.csv", as_csv(lines))

    def _may_replace(self, row: Row, lms: str, cells: list[str], score: float) -> bool:
        """A mark in the LMS's export that we never gave it was entered by hand.

        No override replaces an excusal, and `*,lms-mark,keep` holds back only such marks.
        """
        for cell in cells:
            if cell.casefold() in _EXCUSED:
                row.notes.append(f"{lms} has them as {cell}, so they are left out of the import.")
                return False
        if row.lms_mark == "replace" or row.lms_mark_is_own:
            return row.lms_mark == "replace"
        export = self._export_of(row)
        for cell in filter(None, cells):
            if cell == "-" or any(_is_shown(cell, one) for one in (score, *export.scores)):
                continue
            if row.lms_mark != "keep":
                row.doubts.append(
                    f"{lms} already has {cell[:20]}, which did not come from here, so they are "
                    "left out of the import. Set their lms-mark to keep or replace."
                )
            return False
        return True

    def _export_of(self, row: Row) -> Export:
        return self.exports.get(row.student.canvas_id or row.student.moodle_id, Export())

    def _forget_what_was_replaced(self, rows: list[Row], heading: str) -> None:
        """The roster shows which of our files was imported. An older score there was typed in."""
        imported = 0
        for row in rows:
            export = self._export_of(row)
            cell = row.student.cells.get(column_key(heading), "")
            exported = zip(export.scores, export.runs, strict=True)
            first = next((run for score, run in exported if _is_shown(cell, score)), 0)
            imported = max(imported, first)
        for export in self.exports.values():
            while len(export.runs) > 1 and export.runs[1] <= imported:
                del export.scores[0], export.runs[0]

    def _note(self, lms_id: str, score: float) -> Export:
        export = self.exports.setdefault(lms_id, Export())
        if export.latest not in (None, score):
            export.changed_at = f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
        export.latest = score
        if export.scores[-1:] != [score]:
            export.scores.append(score)
            export.runs.append(self._run)
        return export

    def _scaling(self, out_of: float, lms: str) -> list[str]:
        ours = self.assignment.max_score
        if out_of == ours:
            return []
        return [f"Scores are scaled from {ours:g} to {lms}'s {out_of:g} points."]


def canvas_column(roster: Roster, title: str, asked_for: str) -> str | None:
    """The export's heading for the assignment, which holds Canvas's id of it."""
    headings = [found for found in map(_CANVAS_ASSIGNMENT.fullmatch, roster.header) if found]
    wanted = column_key(asked_for or title)
    fitting = [one[0] for one in headings if wanted in map(column_key, (one[0], *one.groups()))]
    if len(fitting) > 1 or (asked_for and not fitting and roster.lms == "canvas"):
        choices = ", ".join(fitting or [one[0] for one in headings]) or "the roster has none"
        raise HarnessError(f"--column must name one of Canvas's assignments: {choices}")
    return fitting[0] if fitting else None


def _columns_like(title: str, roster: Roster) -> list[str]:
    """Those that staff may choose when Canvas asks: `MP 1: GEMM (77)` for MP1, or the only one."""
    headings = [found for found in map(_CANVAS_ASSIGNMENT.fullmatch, roster.header) if found]
    ours = _words_and_numbers(title)
    alike = []
    for heading in headings:
        theirs = _words_and_numbers(heading["title"])
        if ours <= theirs or theirs <= ours or len(headings) == 1:
            alike.append(heading[0])
    return alike


def _is_shown(cell: str, score: float) -> bool:
    number = as_number(cell)
    return number is not None and abs(number - score) < 0.006


def _words_and_numbers(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def _scaled(row: Row, out_of: float) -> float | None:
    if not row.has_a_score:
        return None
    return round(row.score * out_of / row.max_score, 2) if row.max_score else row.score
