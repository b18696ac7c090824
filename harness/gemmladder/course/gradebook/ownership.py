"""An output folder belongs to one assignment, or one's marks would stand in for another's."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from gemmladder.course.assignment import Assignment
from gemmladder.course.assignment_file import PRESETS
from gemmladder.course.folder import GradeFolder, Memory
from gemmladder.course.gradebook.sheets import column_key
from gemmladder.errors import HarnessError


def claim_folder(
    folder: GradeFolder, name: str, assignment: Assignment, paths: Sequence[Path], is_same: bool
) -> None:
    """`name` is a preset's or a file's. `is_same` is the staff's word that it was only renamed."""
    memory = folder.recall()
    source = str(Path(name).resolve()) if Path(name).is_file() else name
    given = list(map(_download, paths))
    if not is_same and any(folder.path.glob("*.json")):
        title = memory.title or _title_on_the_page(folder)
        if title and column_key(title) != column_key(assignment.title):
            raise _refusal(folder, f"{title!r}, not of {assignment.title!r}")
        if _is_another_file(memory, source) and not set(given) <= set(memory.given):
            raise _refusal(folder, f"{memory.assignment}, and this is new work under {name}")
    memory.assignment = source
    memory.title = assignment.title
    memory.given = sorted({*memory.given, *given})
    folder.remember(memory)


def require_the_same_column(folder: GradeFolder, before: str | None, now: str | None) -> None:
    """Each is the gradebook's heading for the assignment, if that is known."""
    if before and now and column_key(before) != column_key(now):
        raise _refusal(folder, f"{before!r}, not of {now!r}")


def _download(path: Path) -> str:
    """Canvas calls every assignment's submissions.zip."""
    return f"{path.resolve()}, {path.stat().st_size}" if path.is_file() else str(path.resolve())


def _is_another_file(memory: Memory, source: str) -> bool:
    """A copy for the next assignment may keep the title. A file that is gone was only moved."""
    is_still_there = memory.assignment in PRESETS or Path(memory.assignment).is_file()
    return is_still_there and memory.assignment != source and bool(memory.given)


def _title_on_the_page(folder: GradeFolder) -> str:
    """Version 0.1.0 kept the title nowhere else."""
    page = folder.page.read_text("utf-8", "replace") if folder.page.is_file() else ""
    found = re.search(r"<title>([^<]*): the class</title>", page)
    return html.unescape(found[1]) if found else ""


def _refusal(folder: GradeFolder, whose: str) -> HarnessError:
    return HarnessError(
        f"{folder.path} holds the grades of {whose}. Give each assignment its own --out. If it "
        "is the same one under a new name, add --same-assignment"
    )
