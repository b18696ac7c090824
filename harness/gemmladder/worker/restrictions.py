"""What a confined worker or compiler gives up before it meets a submission's code."""

import ctypes
import json
import os
import resource
import signal
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "GEMMLADDER_RESTRICTIONS"
MAX_FILE_BYTES = 2**30
CALLED_A_LIBRARY = 86  # an exit status

_SET_DUMPABLE = 4


class Restrictions(NamedTuple):
    """They reach the process as JSON, in `VARIABLE`. Each one is applied, or the process ends."""

    solutions: list[str]
    uses_seccomp: bool
    uses_landlock: bool
    readable: list[str]
    hidden: list[str]
    writable: list[str]


def restrict(is_tool: bool = False) -> None:
    """Apply those that the environment names, if it names any."""
    if VARIABLE not in os.environ:
        return
    from gemmladder.worker import landlock, seccomp

    wanted = Restrictions(*json.loads(os.environ.pop(VARIABLE)))
    allowed = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    if allowed == resource.RLIM_INFINITY or allowed > MAX_FILE_BYTES:
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    if wanted.uses_seccomp:
        seccomp.filter_system_calls(is_tool)
    if wanted.uses_landlock:
        landlock.confine(_paths(wanted.readable), _paths(wanted.hidden), _paths(wanted.writable))
        # Numba looks in /dev/shm for a lock that only matters between processes.
        warnings.filterwarnings("ignore", "Could not obtain multiprocessing lock")
    _explain_reads_of(_paths(wanted.solutions))


def _paths(names: list[str]) -> list[Path]:
    return list(map(Path, names))


def _explain_reads_of(solutions: list[Path]) -> None:
    """A sandbox hides them too, but its error would not say why."""

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        is_path = event in ("open", "os.listdir", "os.scandir") and arguments[0] is not None
        if is_path and not isinstance(arguments[0], int):
            path = Path(os.path.realpath(os.fsdecode(arguments[0])))
            if any(map(path.is_relative_to, solutions)):
                raise RuntimeError("it reads gemmladder's own ladders, which earns nothing")

    sys.addaudithook(refuse)


def hide_memory(hidden: bool = True) -> None:
    """Other processes of this user can no longer reach this one through /proc."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_DUMPABLE, int(not hidden), 0, 0, 0)


def main() -> None:
    """Run the command line's program under the restrictions."""
    os.umask(0o022)  # so that a linker asks for the one mode that it is allowed to set
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores, as its children would
        signal.signal(number, signal.SIG_DFL)
    restrict(is_tool=True)
    os.execvp(sys.argv[1], sys.argv[1:])
