"""The autograder's zip, and the program in it that writes Gradescope's results.json."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gemmladder.course.assignment import Assignment, Gradescope, Npu
from gemmladder.course.assignment_file import load_assignment, travelling_files
from gemmladder.course.classroom import make_job
from gemmladder.course.cores import CPU_SHARE, usable_cores
from gemmladder.course.grades import Grade, Item
from gemmladder.course.intake.contents import read_contents
from gemmladder.course.intake.exports import Upload
from gemmladder.course.intake.tree import Refused, on_disk
from gemmladder.course.job import run_job
from gemmladder.course.starter import render
from gemmladder.course.wheel import WHEEL_NAME, student_wheel, zipped
from gemmladder.emulators.cuda.cache import cache_home
from gemmladder.errors import HarnessError
from gemmladder.files import write_atomically

NOBODY = 65534
SHARE_OF_THE_TIMEOUT = 0.9
OUT_OF_TIME = "The autograder ran out of time before it had judged every level."
PENDING = "This was not judged, so its points are neither given nor lost yet."
UNFINISHED = {"score": 0, "output": "The autograder stopped early. Please tell the course staff."}


def write_autograder(path: Path, assignment_name: str) -> Gradescope:
    """Returns the settings that it counts on."""
    assignment = load_assignment(assignment_name)
    if path.suffix.lower() != ".zip":
        raise HarnessError(f"{path} must end in .zip")
    files = {name: render(name, assignment=assignment) for name in ("setup.sh", "run_autograder")}
    files |= travelling_files(assignment_name)
    write_atomically(path, zipped(files | {WHEEL_NAME: student_wheel()}))
    return assignment.gradescope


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
    """Gradescope has only two statuses, and shows 0 of 0 as passed unless it is told otherwise."""
    test = {
        "name": item.name,
        "number": str(number),
        "score": item.score,
        "max_score": 0 if item.extra_credit else item.points,
        "output": "\n".join(item.feedback),
        "status": item.status,
    }
    if item.status == "pending":
        test["name"] = f"{item.name} ({item.points:g} points pending)"
        test["max_score"] = 0
        test["output"] = "\n".join([PENDING, *item.feedback])
        test["status"] = "failed"
    return test


def _leaderboard(grade: Grade) -> dict[str, dict[str, Any]]:
    """A column for each thing that is measured, however many thresholds it has."""
    columns: dict[str, dict[str, Any]] = {"": {"name": "Score", "value": grade.score}}
    for item in grade.items:
        if item.value is not None and item.measures:
            order = "asc" if item.is_a_time else "desc"
            value = round(item.value, 2)
            columns[item.measures] = {"name": item.measures, "value": value, "order": order}
    return columns


def main(home: Path) -> None:
    """`home` is /autograder. Its results are rewritten after every level."""
    results, start = home / "results/results.json", time.monotonic()
    write_atomically(results, json.dumps(UNFINISHED).encode())
    assignment = load_assignment(str(home / "source/assignment.toml"))
    os.environ[CPU_SHARE] = str(assignment.gradescope.cpus)
    deadline = start + assignment.gradescope.minutes * 60 * SHARE_OF_THE_TIMEOUT
    for grade in _grades_so_far(assignment, home, deadline):
        document = results_of(grade) | {"execution_time": round(time.monotonic() - start)}
        write_atomically(results, json.dumps(document, indent=1).encode())
    print("\n".join(grade.feedback()))


def _grades_so_far(assignment: Assignment, home: Path, deadline: float) -> Iterator[Grade]:
    """Gradescope gives 0 to a run that it kills, whatever that wrote. So this one stops first."""
    try:
        contents = read_contents([Upload(on_disk((home / "submission").resolve()))])
    except Refused as refusal:
        yield Grade.ungraded("submission", assignment, "refused", str(refusal))
        return
    parts, done = list(_parts(assignment)), queue.SimpleQueue[Grade]()

    def grade_each() -> None:
        cores, user = len(usable_cores()), _without_root()
        for part in parts:
            try:
                _compile_emulator(part)
                job = make_job("submission", contents.files, part, cores, [home / "results"])
                job.order = contents.order
                done.put(run_job(job, **user))
            except Exception as error:
                reason = f"The autograder itself failed: {error!r:.300}"
                done.put(Grade.ungraded("submission", part, "error", reason))

    grades = [Grade.ungraded("submission", part, "error", OUT_OF_TIME) for part in parts]
    yield _joined(grades, contents.left_out)
    threading.Thread(target=grade_each, daemon=True).start()  # its job ends when we do
    for index in range(len(parts)):
        try:
            grades[index] = done.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            return
        yield _joined(grades, contents.left_out)


def _parts(assignment: Assignment) -> Iterator[Assignment]:
    """One for each level. The NPU's stay together, since its last one is found differently."""
    without_tracks = dict.fromkeys(assignment.tracks)
    for name, track in assignment.tracks.items():
        for levels in [track.levels] if isinstance(track, Npu) else [[one] for one in track.levels]:
            own = {name: track.model_copy(update={"levels": levels})}
            yield assignment.model_copy(update=without_tracks | own)


def _joined(grades: list[Grade], notes: list[str]) -> Grade:
    items = [item for grade in grades for item in grade.items]
    every_note = dict.fromkeys([*notes, *(note for grade in grades for note in grade.notes)])
    joined = Grade.of("submission", items, list(every_note))
    return joined.model_copy(update={"machine": grades[0].machine})


def _compile_emulator(assignment: Assignment) -> None:
    """As root, so that a submission cannot replace it. Numba wants a folder that it can write."""
    if assignment.gpu:
        from gemmladder.emulators.cuda.emulator import warm_up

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
