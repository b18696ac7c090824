"""Grades submissions in a process apart, here or on a cluster. It needs no shared disk.

That process runs none of a submission's code, so it serves one job after another, and its workers
are forked from servers that have their libraries loaded.
"""

import contextlib
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel, Field, ValidationError

import gemmladder
from gemmladder.course import reading
from gemmladder.course.assignment import Assignment
from gemmladder.course.cores import CPU_SHARE
from gemmladder.course.grades import Grade, Item
from gemmladder.course.trouble import OurTrouble
from gemmladder.worker import host
from gemmladder.worker.confinement import Confinement, find_sandbox, inherited_variables
from gemmladder.worker.restrictions import hide_memory

MOST_JOBS = 50  # for one process, so that no cache in it grows with the class
# Besides a worker's. Nothing else is passed on, so that Dask or a shell cannot change a time.
_PASSED_ON = ("HOME", "TMPDIR", "XDG_CACHE_HOME", CPU_SHARE)
_BOOT = (
    "import sys; sys.path = [*filter(None, sys.path), sys.argv.pop(1)];"
    "from gemmladder.course.job import main; main()"
)


class Job(BaseModel):
    name: str
    files: dict[str, str]  # in hexadecimal
    order: dict[str, int] = {}  # as `Receipt.order`
    assignment: Assignment
    cores: int  # for its work that is not timed
    private: list[str]  # paths to hide from it
    needs_sandbox: bool = False
    judge: str = Field(default_factory=host.judge_version)  # that of the machine that asks
    unreadable: list[str] = []  # levels whose source took too long to parse
    earlier: list[Item] = []  # of the same work. Only those that ask for a retry are judged again


class _Grader:
    """The caller's end. Its process ends with the last reference to it, or with the caller."""

    def __init__(self, options: dict[str, Any]) -> None:
        command = [sys.executable, "-c", _BOOT, str(Path(gemmladder.__file__).parents[1])]
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._complaints}
        self.process = subprocess.Popen(command, **pipes, **options)  # type: ignore[call-overload]
        self.jobs = 0
        weakref.finalize(self, _stop, self.process, self._complaints)

    def grade(self, job: Job) -> Grade | reading.Reading:
        """Return the grade, or else the level whose reading ended the process."""
        self.jobs += 1
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(job.model_dump_json().encode() + b"\n")
            self.process.stdin.flush()
        in_hand = None
        line = self.process.stdout.readline()
        while announced := reading.announced(line):
            in_hand = announced
            line = self.process.stdout.readline()
        try:
            return Grade.model_validate_json(line)
        except ValidationError:
            _stop(self.process)
            if in_hand:
                shutil.rmtree(in_hand.folder, ignore_errors=True)
            if in_hand and self.process.returncode == reading.STATUS:
                return in_hand
            self._complaints.seek(0)
            last = self._complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
            status = self.process.returncode
            reason = f"The grader itself stopped, with status {status}. {last[:300]}"
            return Grade.ungraded(job.name, job.assignment, "error", reason)


_idle: defaultdict[str, queue.SimpleQueue[_Grader]] = defaultdict(queue.SimpleQueue)


def run_job(job: Job, **process_options: Any) -> Grade:
    passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    process_options["env"] = inherited_variables() | passed_on
    idle = _idle[repr(process_options)]
    try:
        grader = idle.get_nowait()
    except queue.Empty:
        grader = _Grader(process_options)
    grade = grader.grade(job)
    while isinstance(grade, reading.Reading):
        job = job.model_copy(update={"unreadable": [*job.unreadable, grade.level]})
        grader = _Grader(process_options)
        grade = grader.grade(job)
    if grader.process.poll() is None and grader.jobs < MOST_JOBS:
        idle.put(grader)
    return grade


def _stop(process: subprocess.Popen, *files: IO[bytes]) -> None:
    for file in (process.stdin, *files):
        with contextlib.suppress(BrokenPipeError):
            file.close()  # type: ignore[union-attr]
    process.wait()


def main() -> None:
    hide_memory()
    jobs = queue.SimpleQueue[bytes | None]()
    roots: list[Path] = []  # that of the job in hand
    threading.Thread(target=_take_jobs, args=[jobs, roots], daemon=True).start()
    for line in iter(jobs.get, None):
        job = Job.model_validate_json(line)
        try:
            roots.append(Path(tempfile.mkdtemp(prefix="gemmladder-")).resolve())
            grade = _graded(job, roots[-1])
            grade.machine = f"{host.environment().machine}, with {_sandbox_name()}"
        except (OSError, OurTrouble) as trouble:
            reason = f"The grading machine is at fault, so grade it again: {trouble}"
            grade = Grade.ungraded(job.name, job.assignment, "error", reason)
        finally:
            while roots:
                shutil.rmtree(roots.pop(), ignore_errors=True)
        print(grade.model_dump_json(), flush=True)


def _sandbox_name() -> str:
    return find_sandbox().sandbox or "no sandbox"


def _take_jobs(jobs: "queue.SimpleQueue[bytes | None]", roots: list[Path]) -> None:
    """The caller's pipe closes however it ends, and then our workers' reapers see ours close."""
    for line in os.fdopen(os.dup(sys.stdin.fileno()), "rb"):
        jobs.put(line)
    for root in roots.copy():
        shutil.rmtree(root, ignore_errors=True)
        os._exit(1)
    jobs.put(None)


def _graded(job: Job, root: Path) -> Grade:
    from gemmladder.course.marking import Marker

    if job.judge != host.judge_version():
        raise OurTrouble(f"it has gemmladder {host.judge_version()}, and not {job.judge}.")
    sandbox, why_none = find_sandbox()
    if job.needs_sandbox and not sandbox:
        raise OurTrouble(f"it has no sandbox. {why_none}")
    try:
        for name, content in job.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(bytes.fromhex(content))
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        reason = f"It has both a file and a folder called {Path(error.filename).name}."
        return Grade.ungraded(job.name, job.assignment, "refused", reason)
    private = tuple(map(Path, job.private))
    seconds = job.assignment.limits.level_seconds
    confinement = Confinement(root, _solutions(), private, seconds, sandbox, linked=_linked(root))
    marker = Marker(job.assignment, confinement, job.cores, job.unreadable, job.order)
    return Grade.of(job.name, list(marker.items(job.earlier)))


def _linked(root: Path) -> tuple[Path, ...]:
    """A launcher may read its CUDA by a path that starts at the project's top, or at gpu/."""
    sources = [*root.glob("*.cu*"), *root.glob("gpu/*.cu*")]
    return (*sources, root / "gpu")


def _solutions() -> tuple[Path, ...]:
    """An editable install has the folders of its checkout, and a copy."""
    from gemmladder.kernels.kernel import built_in_ladders
    from gemmladder.tracks import TRACKS

    copies = (Path(folder, "gemmladder", "ladders") for folder in sys.path)
    folders = {built_in_ladders(), *filter(Path.is_dir, copies)}
    return tuple((folder / track).resolve() for folder in folders for track in TRACKS)
