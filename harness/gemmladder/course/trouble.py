"""Tells the grading machine's faults from a submission's."""

import shutil
import tempfile

from gemmladder.course.grades import Grade
from gemmladder.results.outcomes import Failure

LEAST_FREE_BYTES = 2**26  # as much as a compiler may write to one file
_FULL_DISK = ("No space left on device", "Disk quota exceeded")
_MAKE_ROOM = "Make room, or set TMPDIR."
# The machine can cause these. No fault of its own gives a wrong value, a race or an overrun.
_KINDS = ("compile", "error", "crash", "exit", "hang", "memory")


class OurTrouble(Exception):
    """Nothing can be said of the submission. Its grade is an error, which a rerun tries again."""


def may_be_ours(failure: Failure) -> bool:
    return failure.kind in _KINDS


def tells_of_a_full_disk(failure: Failure) -> bool:
    """Which may have been emptied since, as when another submission filled it."""
    text = "\n".join([failure.message, *failure.details, failure.output])
    return any(complaint in text for complaint in _FULL_DISK)


def tells_of_a_missing_module(failure: Failure) -> bool:
    """Which may be a package that the student's machine has, and this one lacks."""
    return failure.message.startswith("ModuleNotFoundError")


def tells_of_no_room(grade: Grade) -> bool:
    """Whether the machine's trouble with it was a full disk."""
    lines = [line for item in grade.items if item.is_unjudged for line in item.feedback]
    text = "\n".join([grade.trouble, *lines])
    return any(complaint in text for complaint in (*_FULL_DISK, _MAKE_ROOM))


def require_room() -> None:
    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    if free < LEAST_FREE_BYTES:
        raise OurTrouble(f"{folder} has only {free // 1024} KiB free. {_MAKE_ROOM}")
