"""Brings an output folder that an earlier release wrote up to date, without losing a mark."""

from collections.abc import Sequence

from gemmladder.course.assignment import Assignment
from gemmladder.course.folder import Export, GradeFolder, Memory
from gemmladder.course.gradebook.matching import match
from gemmladder.course.gradebook.overrides import add_overrides, read_overrides
from gemmladder.course.gradebook.roster import read_roster
from gemmladder.course.gradebook.sheets import as_number, read_sheet
from gemmladder.course.gradebook.table import first_releases_table
from gemmladder.course.gradebook.table_edits import History, unstamped_rows
from gemmladder.course.grades import Grade
from gemmladder.course.rules import has_the_same_items, is_of_0_1_under, rules_key
from gemmladder.files import write_atomically


def first_history(
    folder: GradeFolder, assignment: Assignment, grades: Sequence[Grade], memory: Memory
) -> History:
    """For a folder whose table has no stamps. Each step can safely be done twice."""
    for grade in grades:
        folder.file_sources_by_fingerprint(grade)
    _note_what_was_exported(folder, memory)
    if not folder.table.exists():
        return History()
    written = folder.as_written(folder.table)
    if not written.exists():
        write_atomically(written, first_releases_table(grades))
    history = History(rows=unstamped_rows(written))
    fingerprints = {grade.submission: grade.receipt.fingerprint for grade in grades}
    for row in history.rows.values():
        row.fingerprint = fingerprints.get(row.cells.get("submission", ""), "")
    _keep_partners(folder, assignment, grades, history)
    return history


def note_inherited_rules(
    folder: GradeFolder, assignment: Assignment, grades: Sequence[Grade], memory: Memory
) -> None:
    """An earlier release's grade does not name its rules, so they are recognised once."""
    for grade in grades:
        if grade.rules_key or grade.submission in memory.inherited_rules:
            continue
        if sources := folder.sources(grade):
            is_current = is_of_0_1_under(grade, sources, assignment)
        else:  # the first release kept no sources, so its items are all there is to go by
            is_current = has_the_same_items(grade, assignment)
        if is_current:
            memory.inherited_rules[grade.submission] = rules_key(assignment)


def _note_what_was_exported(folder: GradeFolder, memory: Memory) -> None:
    """So that those scores, once imported, are not taken for marks that were entered by hand."""
    for name, id_column in (("canvas.csv", "id"), ("moodle.csv", "identifier")):
        path = folder.as_written(folder.path / name)
        if not path.exists():
            continue
        sheet = read_sheet(path, {id_column}.issubset, id_column)
        score_column = "grade" if name == "moodle.csv" else sheet.columns[-1]
        for line in sheet.lines:
            score = as_number(line.first(score_column))
            if line.first(id_column) and score is not None:
                lms_id = line.first(id_column).split()[-1]
                memory.exports[lms_id] = Export(scores=[score], runs=[0], latest=score)


def _keep_partners(
    folder: GradeFolder, assignment: Assignment, grades: Sequence[Grade], history: History
) -> None:
    """A column called Group used to make partners. Overrides now say so for those that it made."""
    if not folder.roster.exists():
        return
    shared = {row.student: row.cells.get("submission") for row in history.rows.values()}
    overrides = read_overrides(folder.overrides, assignment)
    additions = [
        (one.student.key, "submission", submission, f"Partners in {one.student.group}")
        for one in match(grades, read_roster(folder.roster), overrides)
        if one.is_unsettled and (submission := shared.get(one.student.key))
    ]
    if additions:
        add_overrides(folder.overrides, additions)
        folder.warnings.append(
            f"A Group column no longer makes partners, so {folder.overrides} now names those who "
            "shared a submission by it. Delete the lines of any who are not partners."
        )
