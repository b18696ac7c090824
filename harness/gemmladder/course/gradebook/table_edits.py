"""Finds what a marker has typed into grades.csv, however old their copy of it was.

A row is compared with the version of it that its stamp names, and not with today's. So a cell that
is merely out of date is never taken for an edit.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gemmladder.course.assignment import Assignment
from gemmladder.course.gradebook.matching import id_key
from gemmladder.course.gradebook.overrides import all_items
from gemmladder.course.gradebook.sheets import Line, Sheet, as_number, column_key, read_sheet
from gemmladder.course.gradebook.table import STAMP, WrittenRow
from gemmladder.results.figures import Model

_NAMING = ("student", "submission", STAMP)
# These columns follow from the others, and each has the overrides that change it.
_WORKED_OUT = {
    "days late": "due or submitted",
    "late penalty": "due or submitted",
    "adjustment": "adjust",
    "pending": "the pending items",
    "status": "score or submission",
}


class History(Model):
    format_version: Literal[1] = 1
    rows: dict[str, WrittenRow] = {}  # every version of each, by stamp. The latest is last

    def add(self, rows: dict[str, WrittenRow]) -> None:
        for stamp, row in rows.items():
            self.rows.pop(stamp, None)
            self.rows[stamp] = row


@dataclass
class Edit:
    """A line for the overrides."""

    student: str
    item: str
    value: str
    comment: str
    fingerprint: str  # of the work that the marker's row showed


@dataclass
class Edits:
    edits: list[Edit] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def unstamped_rows(path: Path) -> dict[str, WrittenRow]:
    """Of a table that an earlier release wrote."""
    lines = _sheet(path).lines
    return {
        f"unstamped {line.number}": WrittenRow(student=_student(line), cells=line.cells)
        for line in lines
    }


def find_edits(assignment: Assignment, history: History, path: Path) -> Edits:
    """It notes in `history` what it has found, so that saving the file again adds nothing."""
    sheet = _sheet(path)
    versions = defaultdict(list)
    for row in history.rows.values():
        versions[row.student].append(row)
    finder = _Finder(assignment, sheet, Edits())
    spellings = defaultdict(list)
    for student in versions:
        spellings[id_key(student)].append(student)
    for line in sheet.lines:
        stamped = history.rows.get(line.first(STAMP))
        named = spellings[id_key(_student(line))]
        if _student(line) in versions:
            named = [_student(line)]
        if stamped and (stamped.student in named or not named or "student" not in line.cells):
            finder.compare(line, [stamped], versions[stamped.student][-1])
        elif len(named) == 1:
            finder.compare(line, versions[named[0]], versions[named[0]][-1])
        else:
            finder.found.warnings.append(f"Its line {line.number} is new, and only in the copy.")
    return finder.found


class _Finder:
    def __init__(self, assignment: Assignment, sheet: Sheet, found: Edits) -> None:
        self.found = found
        self._titles = dict(zip(sheet.columns, sheet.header, strict=True))
        self._items = {column_key(one.name): (k, one) for k, one in all_items(assignment).items()}

    def compare(self, line: Line, originals: list[WrittenRow], latest: WrittenRow) -> None:
        """Without a stamp the line may be any version of its row, so an edit differs from all."""
        original = min(reversed(originals), key=lambda one: len(_changed(line, one)))
        typed = {}
        for column, text in _changed(line, original).items():
            if any(_is_same(text, one.cells.get(column, "")) for one in originals):
                self._warn(original, column, text, "may only be out of date, as it has no stamp")
            elif not _is_same(text, original.taken.get(column, "")):
                typed[column] = text
        for column, text in original.taken.items():
            cell = line.first(column)
            if column in self._items and cell and column not in _changed(line, original):
                self._warn(original, column, cell, f"does not undo the {text} typed there before")
        original.taken |= typed
        if "score" in typed and self._is_only_the_sum(line, original):
            del typed["score"]
        for column, text in typed.items():
            self.found.edits.append(self._edit(original, latest, column, text))

    def _is_only_the_sum(self, line: Line, original: WrittenRow) -> bool:
        """A marker who changes an item may change the total to match, without meaning to fix it."""
        gained = sum(
            (as_number(text) or 0) - (as_number(original.cells.get(column, "")) or 0)
            for column, text in _changed(line, original).items()
            if column in self._items
        )
        expected = (as_number(original.cells.get("score", "")) or 0) + gained
        return _is_same(line.first("score"), f"{expected:.4f}")

    def _edit(self, original: WrittenRow, latest: WrittenRow, column: str, text: str) -> Edit:
        """What is not a valid score becomes a note, which students do not see."""
        number = as_number(text)
        key, item = self._items.get(column, ("score", None))
        most = item.points if item else float("inf")
        is_points = (item or column == "score") and number is not None and 0 <= number <= most
        if is_points and not _was_regraded(original, latest, column):
            return Edit(original.student, key, text, "", original.fingerprint)
        comment = f"{self._titles.get(column, column)}: {text}"
        if is_points:
            self._warn(original, column, text, "was typed over a mark that has since been regraded")
        elif item or column == "score":
            self._warn(original, column, text, "is not a score that it can have")
        elif column in _WORKED_OUT:
            self.found.warnings.append(
                f"The {text[:20]} for {original.student}'s {self._titles[column]} changes nothing. "
                f"Set {_WORKED_OUT[column]} in the overrides."
            )
        elif column == "notes":
            comment = text.replace(original.cells.get(column, ""), "", 1).strip()
        return Edit(original.student, "note", "", comment, original.fingerprint)

    def _warn(self, row: WrittenRow, column: str, text: str, why: str) -> None:
        title = self._items[column][0] if column in self._items else column
        if column in self._items or column == "score":
            self.found.warnings.append(
                f"The {text[:20]} for {row.student}'s {title} {why}. To count, it must be in the "
                "overrides."
            )


def _was_regraded(original: WrittenRow, latest: WrittenRow, column: str) -> bool:
    before = original.automatic.get(column)
    return before is not None and before != latest.automatic.get(column, before)


def _changed(line: Line, original: WrittenRow) -> dict[str, str]:
    return {
        column: text
        for column, text in line.cells.items()
        if column not in _NAMING and not _is_same(text, original.cells.get(column, ""))
    }


def _is_same(text: str, written: str) -> bool:
    """A spreadsheet may show 7.3333 as 7,33, and 0101 as 101."""
    number = as_number(text)
    exact = as_number(written)
    if number is None or exact is None:
        return text.split() == written.split() or text == written.lstrip("0")
    decimals = len(text.replace(",", ".").partition(".")[2])
    return number == exact or (decimals >= 2 and abs(number - exact) <= 0.5001 * 10**-decimals)


def _student(line: Line) -> str:
    return line.first("student", "submission")


def _sheet(path: Path) -> Sheet:
    sheet = read_sheet(path, {"submission", "score"}.issubset, "submission and score")
    sheet.require_one_of_each(sheet.columns)
    return sheet
