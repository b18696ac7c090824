"""The autograder's zip, and the program in it that writes Gradescope's results.json."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from gemmladder.course.assignment import Assignment
from gemmladder.course.assignment_file import assignment_path, load_assignment
from gemmladder.course.classroom import Classroom
from gemmladder.course.grades import Grade, Item
from gemmladder.course.job import run_job
from gemmladder.course.starter import render
from gemmladder.course.submissions import Refused
from gemmladder.course.wheel import WHEEL_NAME, student_wheel, zipped
from gemmladder.emulators.cuda.cache import cache_home
from gemmladder.errors import HarnessError
from gemmladder.files import read_text, write_atomically

NOBODY = 65534
UNFINISHED = {"score": 0, "output": "The autograder stopped early. Please tell the course staff."}


def write_autograder(path: Path, assignment_name: str) -> None:
    load_assignment(assignment_name)
    if path.suffix.lower() != ".zip":
        raise HarnessError(f"{path} must end in .zip")
    files = {name: render(name) for name in ("setup.sh", "run_autograder")}
    files["assignment.toml"] = read_text(assignment_path(assignment_name)).encode()
    write_atomically(path, zipped(files | {WHEEL_NAME: student_wheel()}))


def results_of(grade: Grade) -> dict[str, Any]:
    summary = [f"{grade.score:g} of {grade.max_score:g}.", *grade.notes]
    if grade.pending:
        summary.append(f"{grade.pending:g} more points are pending: neither given nor lost.")
    return {
        "score": grade.score,
        "output": "\n".join(summary),
        "output_format": "text",
        "test_output_format": "text",
        "test_name_format": "text",
        "tests": [_test(number, item) for number, item in enumerate(grade.items, start=1)],
        "leaderboard": list(_leaderboard(grade).values()),
        "extra_data": {"pending": grade.pending, "machine": grade.machine},
    }


def _test(number: int, item: Item) -> dict[str, Any]:
    is_pending = item.status == "pending"
    return {
        "name": item.name + f" ({item.points:g} points pending)" * is_pending,
        "number": str(number),
        "score": item.score,
        "max_score": 0 if is_pending or item.extra_credit else item.points,
        "output": "\n".join(item.feedback),
        **({} if is_pending else {"status": item.status}),
    }


def _leaderboard(grade: Grade) -> dict[str, dict[str, Any]]:
    """A column for each thing that is measured, however many thresholds it has."""
    columns: dict[str, dict[str, Any]] = {"": {"name": "Score", "value": grade.score}}
    for item in grade.items:
        if item.value is not None and item.measures:
            order = "asc" if item.track == "npu" else "desc"
            value = round(item.value, 2)
            columns[item.measures] = {"name": item.measures, "value": value, "order": order}
    return columns


def main(home: Path) -> None:
    """`home` is /autograder."""
    results, start = home / "results/results.json", time.monotonic()
    write_atomically(results, json.dumps(UNFINISHED).encode())
    assignment = load_assignment(str(home / "source/assignment.toml"))
    try:
        job = Classroom(assignment, None).job("submission", home / "submission", [results.parent])
        _compile_emulator(assignment)
        grade = run_job(job, **_without_root())
    except Refused as refusal:
        grade = Grade.ungraded("submission", assignment, "refused", str(refusal))
    document = results_of(grade) | {"execution_time": round(time.monotonic() - start)}
    write_atomically(results, json.dumps(document, indent=1).encode())
    print("\n".join(grade.feedback()))


def _compile_emulator(assignment: Assignment) -> None:
    """As root, so that a submission cannot replace it. Numba wants a folder that it can write."""
    if assignment.gpu:
        from gemmladder.emulators.cuda.launch import warm_up

        warm_up()
        for path in (cache_home(), *cache_home().rglob("*")):
            path.chmod(0o1777 if path.is_dir() else 0o644)


def _without_root() -> dict[str, Any]:
    """Gradescope runs us as root, who could rewrite the grader and its results."""
    nobody: dict[str, Any] = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}
    with contextlib.suppress(OSError):
        trial = [sys.executable, "-c", "import gemmladder.course.job"]
        if os.getuid() == 0 and subprocess.run(trial, **nobody).returncode == 0:
            return nobody
    return {}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
