"""Who is enrolled, from the CSV that an LMS exports or that staff keep."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gemmladder.course.gradebook.sheets import Line, Sheet, as_csv, column_key, read_sheet
from gemmladder.errors import HarnessError

# Headings are compared by their letters alone, so that Net ID, NetID and net_id are one.
# These are in the order in which one is chosen to stand for its student.
ID_COLUMNS = (
    *("sisloginid", "loginid", "login", "netid", "username", "githubusername"),
    *("emailaddress", "email"),
    *("sisuserid", "idnumber", "studentid", "sid", "uin", "id"),
    *("rosteridentifier", "identifier", "studentrepositoryname"),
)
NAME_COLUMNS = ("student", "fullname", "name", "studentname")
GIVEN_NAME_COLUMNS = ("firstname", "givenname", "forename", "first")
FAMILY_NAME_COLUMNS = ("lastname", "surname", "familyname", "last")
TEAM_COLUMNS = ("team", "teamname", "teamnumber", "teamid", "projectteam", "pair")
GROUP_COLUMNS = ("group", "groupname")
TIME_COLUMNS = ("lastmodifiedsubmission", "submissiontimestamp", "submitted", "submittedat")
# Each university has its own: Student Number, Andrew ID, UCINetID, Matrikelnummer, Student #.
_OTHER_ID = re.compile(
    r"(\b(?!paid|valid)\w*id|number|nummer|\bno|\bnr|#|login|username|e-?mail|\buni|unikey)\.?$"
)
_NOT_A_STUDENTS = re.compile(
    r"phone|mobile|section|group|team|course|class|lab|seat|row|line|attempt|submission|"
    r"assignment|partner|integration|advisor|tutor|\bta\b|^(no|nr|number|#)\.?$"
)
_SUMMARY = re.compile(
    r"(grand |class |sub ?)?(totals?|average|mean|median|sum|count|points possible)"
    r"( students| enrolled)?\W*(\d+( students)?\W*)?|\d+ students",
    re.IGNORECASE,
)
_UNIT = re.compile(r"\(.*\)|\[.*\]|\W*|text|string|number|points|pts|date|units?", re.IGNORECASE)
_ROUNDED_BY_EXCEL = re.compile(r"\d[.,]\d+E\+\d+")
_MOODLES_EXTENSION = re.compile(r"Extension granted until: *(.+?)(?: - |\n|$)")


@dataclass(eq=False)
class Student:
    key: str  # stands for them in grades.csv, and is one way to name them in the overrides
    name: str
    ids: list[str] = field(default_factory=list)
    canvas_id: str = ""
    moodle_id: str = ""
    group: str = ""
    submitted: str = ""
    extension: str = ""  # that the LMS has granted
    due: str = ""  # their own deadline in Moodle, where some users or groups have another
    has_handed_in: bool = False  # as far as the roster tells
    is_draft: bool = False  # they uploaded files to Moodle, but did not submit them
    cells: dict[str, str] = field(default_factory=dict)


@dataclass
class Roster:
    students: list[Student]
    lms: Literal["canvas", "moodle"] | None = None
    header: Sequence[str] = ()
    points_possible: dict[str, str] = field(default_factory=dict)  # Canvas's, by column
    id_columns: list[str] = field(default_factory=list)
    staffs_columns: dict[str, str] = field(default_factory=dict)  # of groups and of times
    names_teams: bool = False  # its column of groups is plainly one of teams
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Columns:
    """The sheet's own keys for each thing that is read from it."""

    ids: list[str]
    names: list[str]
    given_names: list[str]
    family_names: list[str]
    teams: list[str]
    groups: list[str]
    times: list[str]

    @classmethod
    def of(cls, columns: Sequence[str]) -> "_Columns":
        def among(wanted: Sequence[str]) -> list[str]:
            return [one for letters in wanted for one in columns if _letters(one) == letters]

        ids = among(ID_COLUMNS)
        for column in columns:
            if _OTHER_ID.search(column) and not _NOT_A_STUDENTS.search(column):
                ids.append(column)
        kinds = (NAME_COLUMNS, GIVEN_NAME_COLUMNS, FAMILY_NAME_COLUMNS)
        more_kinds = (TEAM_COLUMNS, GROUP_COLUMNS, TIME_COLUMNS)
        return cls(list(dict.fromkeys(ids)), *map(among, (*kinds, *more_kinds)))

    @property
    def naming(self) -> list[str]:
        return [*self.names, *self.family_names, *self.given_names, *self.ids]

    def name_students(self) -> bool:
        return bool(self.ids or self.names or self.family_names)


def read_roster(path: Path) -> Roster:
    sheet = read_sheet(
        path,
        lambda titles: _Columns.of(sorted(titles)).name_students(),
        "a column that names the students, such as Name, Email, SID or Username",
    )
    columns = _Columns.of(sheet.columns)
    sheet.require_one_of_each([*columns.naming, *columns.teams, *columns.groups, *columns.times])
    roster = Roster([], _lms_of(sheet), sheet.header)
    # Moodle's worksheet has the column only when the assignment is handed in by groups.
    roster.names_teams = bool(columns.teams) or roster.lms == "moodle"
    for kind, keys in (("groups", columns.teams or columns.groups), ("times", columns.times)):
        if keys and roster.lms != "moodle":
            roster.staffs_columns[kind] = sheet.header[sheet.columns.index(keys[0])]
    lines = [line for line in sheet.lines if _is_a_students(sheet, line, columns, roster)]
    columns.ids = [column for column in columns.ids if _may_hold_ids(column, lines)]
    roster.id_columns = columns.ids
    seen: dict[tuple[str, ...], Student] = {}
    for line in lines:
        student = _student(sheet, line, columns, roster)
        # Someone in two sections is listed twice. Two people of one name need ids.
        identity = (student.canvas_id, student.moodle_id, *student.ids)
        earlier = seen.setdefault(identity if any(identity) else (student.name,), student)
        if earlier is student:
            roster.students.append(student)
        elif earlier.name != student.name or not any(identity):
            raise sheet.mistake(line, f"{student.key} is listed twice. Give each their own id")
    if not roster.students:
        raise HarnessError(f"{path} lists no students")
    _tell_apart(roster.students)
    return roster


def lost_columns(roster: Roster, earlier: Roster) -> list[str]:
    """Those that staff had added, and that a new export therefore lacks."""
    if roster.lms == "moodle":
        return []
    added = earlier.staffs_columns
    return [title for kind, title in added.items() if kind not in roster.staffs_columns]


def with_columns_of(earlier: Roster, titles: Sequence[str], roster: Roster) -> bytes:
    """The roster as a file, with those columns as the earlier one had them."""
    before = {student.key: student for student in earlier.students}
    rows = [roster.points_possible] if roster.points_possible else []
    for student in roster.students:
        ids = (student.key, *student.ids, student.name)
        cells = next((before[one].cells for one in ids if one in before), {})
        rows.append(student.cells | {key: cells.get(key, "") for key in map(column_key, titles)})
    header = [*roster.header, *titles]
    return as_csv([header, *([row.get(column_key(one), "") for one in header] for row in rows)])


def _letters(column: str) -> str:
    return re.sub(r"[^\w#]", "", column)


def _lms_of(sheet: Sheet) -> Literal["canvas", "moodle"] | None:
    columns = set(sheet.columns)
    if {"id", "section"} <= columns and columns & {"student", "lastname"}:
        return "canvas"
    return "moodle" if {"identifier", "grade", "last modified (grade)"} <= columns else None


def _may_hold_ids(column: str, lines: list[Line]) -> bool:
    """A heading that only ends like an id's is believed if its cells tell students apart."""
    cells = [line.cells[column] for line in lines if column in line.cells]
    return _letters(column) in ID_COLUMNS or 2 * len(set(cells)) > len(cells)


def _is_a_students(sheet: Sheet, line: Line, columns: _Columns, roster: Roster) -> bool:
    naming = [line.cells[column] for column in columns.naming if column in line.cells]
    if roster.lms == "canvas" and "Points Possible" in line.first("student", "lastname"):
        roster.points_possible = line.cells
        return False
    if roster.lms == "canvas" and not naming:  # its row of posting policies
        return False
    words = [cell for cell in naming if not re.fullmatch(r"[\d.,%]+", cell)]
    label = next(iter(line.cells.values()))
    is_last = line in sheet.lines[-3:]
    is_summary = is_last and _SUMMARY.fullmatch(label) and words in ([], [label])
    if is_summary or all(map(_UNIT.fullmatch, naming)):
        place = f"The roster's line {line.number}, {label[:40]!r},"
        roster.warnings.append(f"{place} is no student, and was passed over.")
        return False
    return True


def _student(sheet: Sheet, line: Line, columns: _Columns, roster: Roster) -> Student:
    in_parts = f"{line.first(*columns.given_names)} {line.first(*columns.family_names)}".strip()
    ids = [line.cells[column] for column in columns.ids if column in line.cells]
    if rounded := next(filter(_ROUNDED_BY_EXCEL.fullmatch, ids), None):
        raise sheet.mistake(line, f"a spreadsheet has rounded the id {rounded}. Export it again")
    name = line.first(*columns.names) or in_parts or next(iter(ids), "")
    if not name:
        raise sheet.mistake(line, "it has no name and no id")
    student = Student(ids[0] if ids else name, name, ids, cells=line.cells)
    student.group = line.first(*(columns.teams or columns.groups))
    student.submitted = line.first(*columns.times).strip("-")
    student.has_handed_in = bool(re.search(r"\d", student.submitted))
    if roster.lms:
        column = "ID" if roster.lms == "canvas" else "Identifier"
        number = re.fullmatch(r"\D*(\d+)", line.first(column_key(column)))
        if not number:
            raise sheet.mistake(line, f"its {column} is not as {roster.lms.title()} wrote it")
        setattr(student, f"{roster.lms}_id", number[1])
    if roster.lms == "moodle":
        extension = _MOODLES_EXTENSION.search(line.first("status"))
        student.extension = extension[1] if extension else ""
        student.due = line.first("due date").strip("-")
        student.has_handed_in &= line.first("status").startswith("Submitted")
        student.is_draft = line.first("status").startswith("Draft")
    return student


def _tell_apart(students: list[Student]) -> None:
    counts = Counter(one for student in students for one in set(student.ids))
    for student in students:
        student.key = next((one for one in student.ids if counts[one] == 1), student.name)
