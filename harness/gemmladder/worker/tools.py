"""Runs a compiler, or what it has built, for the harness. For a submission, it is confined."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from gemmladder.errors import KernelFailed
from gemmladder.results.outcomes import Failure
from gemmladder.units import gibibytes
from gemmladder.worker.clock import Stopwatch
from gemmladder.worker.options import Options
from gemmladder.worker.scratch import TOO_MUCH, is_overfull

MAX_FILE_BYTES = 2**26
MAX_OUTPUT = 2**20
USUAL_SECONDS = 600
POLL_SECONDS = 0.05
WEIGH_SECONDS = 0.25  # between two measurements of its memory


class Finished(NamedTuple):
    status: int
    output: str


class Stopped(KernelFailed):
    """A tool passed its limit of time, of memory or of disk."""

    def __init__(self, message: str) -> None:
        super().__init__(Failure(kind="compile", message=message))


def run_tool(
    command: Sequence[object],
    scratch: Path,
    options: Options | None = None,
    variables: Mapping[str, str] | None = None,
    folder: Path | None = None,
    seconds: float = USUAL_SECONDS,
    resident_bytes: float | None = None,
) -> Finished:
    """The tool writes only in `scratch`, and unless it is confined, starts in `folder`.

    A sanitizer reserves terabytes of addresses, so its memory is limited by `resident_bytes`.
    """
    words = list(map(str, command))
    environment = dict(os.environ)
    limited_folder = None
    if options and (confinement := options.confinement):
        limits = f"ulimit -f {MAX_FILE_BYTES // 512}"
        if not resident_bytes:
            limits += f"; ulimit -v {int(options.memory * 2**20)}"
        words = [*confinement.command(scratch), "sh", "-c", f'{limits}; exec "$@"', "sh", *words]
        environment = confinement.variables(scratch)
        seconds = min(seconds, confinement.seconds)
        folder = None
        limited_folder = scratch
    # The output goes through a pipe, since what it has to say may be that the disk is full.
    with subprocess.Popen(
        words,
        cwd=folder or scratch,
        env=environment | {"TMPDIR": str(scratch), "LC_ALL": "C", **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            return _finish(process, seconds, resident_bytes, limited_folder)
        finally:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def _finish(
    process: "subprocess.Popen[bytes]", seconds: float, memory: float | None, scratch: Path | None
) -> Finished:
    assert process.stdout
    stopwatch = Stopwatch(None)
    next_look = WEIGH_SECONDS
    output = b""
    while (elapsed := stopwatch.read()) < seconds:
        if memory and elapsed > next_look:
            next_look = elapsed + WEIGH_SECONDS
            if _resident_bytes(process.pid) > memory:
                raise Stopped(f"it used more than {gibibytes(memory)} of memory")
        if scratch and is_overfull(scratch, process.pid):
            raise Stopped(TOO_MUCH)
        if not select.select([process.stdout], [], [], POLL_SECONDS)[0]:
            continue
        if not (data := os.read(process.stdout.fileno(), 2**16)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return Finished(process.wait(POLL_SECONDS), output.decode(errors="replace"))
        elif len(output) < MAX_OUTPUT:
            output += data
    raise Stopped(f"it was still compiling after {seconds:g} s")


def _resident_bytes(pid: int) -> int:
    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(pid)
        return sum(one.memory_info().rss for one in [leader, *leader.children(recursive=True)])
    return 0
