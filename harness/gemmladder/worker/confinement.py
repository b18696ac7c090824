"""The sandbox around a worker or a compiler that is given a submission's code.

Both sandboxes show the same things: the system, Python, the compilers and that one submission,
with only a scratch folder to write in.
"""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import gemmladder
from gemmladder.emulators.cuda.cache import cache_home
from gemmladder.worker import landlock, restrictions
from gemmladder.worker.forking import python_running

Sandbox = Literal["bubblewrap", "Landlock"]

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", "/nix/store")
_SETTINGS = ("/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/alternatives")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_COMPILERS = ("g++", "clang++", "nvcc")
# These say where things are. Any other variable may hold a token, or change a kernel's speed.
_INHERITED = (
    *("PATH", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE", "CC", "CXX"),
    *("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
)
_PACKAGE = Path(gemmladder.__file__).resolve().parent
_APPARMOR = "On Ubuntu, load AppArmor's bwrap-userns-restrict profile"


@dataclass(frozen=True)
class Confinement:
    folder: Path  # the submission, which it may read
    solutions: tuple[Path, ...]  # which it may not
    private: tuple[Path, ...]  # other submissions, and the grades
    seconds: float  # for all of one worker's requests
    sandbox: Sandbox | None
    shares_cache: bool = False  # only for a worker that runs none of the submission's own code
    cached: tuple[Path, ...] = ()  # folders of the cache, of which it gets a copy of its own
    linked: tuple[Path, ...] = ()  # parts of the submission, which it may open by their names
    has_gpu: bool = False

    def command(self, scratch: Path) -> list[str]:
        """What goes before a compiler's command."""
        if self.sandbox == "Landlock":
            return python_running("restrictions")
        return self.wrapper(scratch)

    def wrapper(self, scratch: Path) -> list[str]:
        """What goes before a worker's command. Under Landlock a worker confines itself."""
        if self.sandbox != "bubblewrap":
            return []
        readable = _installed()
        words: list[object] = ["bwrap", "--unshare-all", "--cap-drop", "ALL"]
        words += ["--proc", "/proc", "--dev", "/dev"]
        for path in readable:
            words += ["--ro-bind-try", path, path]
        for path in self._gpus():
            words += ["--dev-bind", path, path]
        for path in self._hidden():
            if path.exists() and any(map(path.is_relative_to, readable)):
                words += ["--tmpfs", path] if path.is_dir() else ["--ro-bind", os.devnull, path]
        words += ["--ro-bind", self.folder, self.folder]
        for path in self._writable(scratch):
            words += ["--bind", path, path]
        return [*map(str, words), "--remount-ro", "/", "--chdir", str(scratch)]

    def furnish(self, scratch: Path) -> None:
        """Give a new worker its copies from the cache, and its links."""
        for name, path in {path.name: path for path in self.linked}.items():
            (scratch / name).symlink_to(path)
        for folder in self.cached:
            shutil.copytree(folder, scratch / folder.relative_to(cache_home().parent))

    def variables(self, scratch: Path | None) -> dict[str, str]:
        """The whole environment. A fork server has no `scratch`, and is not confined."""
        variables = inherited_variables()
        variables["PYTHONUSERBASE"] = site.getuserbase()
        variables["OPENBLAS_NUM_THREADS"] = "1"
        variables["XDG_CACHE_HOME"] = str(cache_home().parent)
        if scratch:
            variables["HOME"] = variables["TMPDIR"] = str(scratch)
            variables[restrictions.VARIABLE] = json.dumps(self._restrictions(scratch), default=str)
            if not self.shares_cache:
                variables["XDG_CACHE_HOME"] = str(scratch)
        return variables

    def _restrictions(self, scratch: Path) -> restrictions.Restrictions:
        writable = [*self._writable(scratch), *_DEVICES, *self._gpus()]
        if self._gpus():
            writable.append("/proc/self/task")  # where CUDA's driver names its threads
        return restrictions.Restrictions(
            solutions=list(map(str, self.solutions)),
            uses_seccomp=bool(self.sandbox) or not why_no_seccomp(),
            uses_landlock=self.sandbox == "Landlock",
            readable=list(map(str, [*_installed(), "/proc", self.folder])),
            hidden=list(map(str, self._hidden())),
            writable=list(map(str, writable)),
        )

    def _hidden(self) -> list[Path]:
        """What must not show even if it lies inside something installed."""
        others_work = [Path(tempfile.gettempdir()), cache_home()]
        return [path.resolve() for path in (*self.solutions, *self.private, *others_work)]

    def _writable(self, scratch: Path) -> list[Path]:
        return [scratch, cache_home()] if self.shares_cache else [scratch]

    def _gpus(self) -> list[Path]:
        return sorted(Path("/dev").glob("nvidia*")) if self.has_gpu else []


def inherited_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or name.startswith("LC_")
    }


def _installed() -> list[Path]:
    folders = [*_SYSTEM, *_SETTINGS, sys.prefix, sys.base_prefix]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    for variable in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        listed = filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep))
        folders += [path for path in listed if Path(path).resolve() != _PACKAGE.parent]
    executable = Path(sys.executable)
    while executable.is_symlink():  # a venv's can lead through several folders
        executable = executable.parent / executable.readlink()
        folders.append(str(executable.parent))
    folders += map(str, _compiler_folders())
    return [*(Path(folder).absolute() for folder in dict.fromkeys(folders)), _PACKAGE]


def _compiler_folders() -> list[Path]:
    """A cluster's module or conda keeps a compiler in a prefix of its own, outside /usr."""
    names = [*_COMPILERS, *filter(None, map(os.environ.get, ("CC", "CXX")))]
    folders = []
    for found in filter(None, map(shutil.which, names)):
        program = Path(found).resolve()
        prefix = program.parent.parent
        is_a_prefix = program.parent.name == "bin" and not Path.home().is_relative_to(prefix)
        folders.append(prefix if is_a_prefix else program)
    return folders


class Found(NamedTuple):
    sandbox: Sandbox | None
    why_none: str = ""


def find_sandbox() -> Found:
    """The first that can start Python here."""
    return _find_sandbox(shutil.which("bwrap"))


@cache
def _find_sandbox(bubblewrap: str | None) -> Found:
    if sys.platform != "linux":
        return Found(None, "Only Linux has a sandbox that gemmladder can use.")
    if reason := why_no_seccomp():
        return Found(None, f"A sandbox needs seccomp ({reason}): install libseccomp2.")
    if not bubblewrap:
        reasons = ["bubblewrap is not installed."]
    elif reason := _why_it_fails("bubblewrap"):
        reasons = [f"bubblewrap fails ({reason}). {_APPARMOR}."]
    else:
        return Found("bubblewrap")
    if not landlock.version():
        reasons.append("This kernel has no Landlock, which came with Linux 5.13.")
    elif reason := _why_it_fails("Landlock"):
        reasons.append(f"Landlock fails ({reason}).")
    else:
        return Found("Landlock")
    return Found(None, " ".join(reasons))


@cache
def why_no_seccomp() -> str:
    if sys.platform != "linux":
        return "it is only on Linux"
    only_seccomp = restrictions.Restrictions([], True, False, [], [], [])
    variables = os.environ | {restrictions.VARIABLE: json.dumps(only_seccomp)}
    return _complaint([*python_running("restrictions"), "true"], variables)


def _why_it_fails(sandbox: Sandbox) -> str:
    with tempfile.TemporaryDirectory(prefix="gemmladder-") as folder:
        scratch = Path(folder).resolve()
        trial = Confinement(scratch, (), (), 0, sandbox)
        command = [*trial.command(scratch), sys.executable, "-B", "-c", "import threadpoolctl"]
        return _complaint(command, trial.variables(scratch))


def _complaint(command: list[str], variables: dict[str, str]) -> str:
    """The last line that a command prints if it fails, and otherwise nothing."""
    done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
    if not done.returncode:
        return ""
    return done.stderr.strip().rpartition("\n")[2][:300] or f"exit status {done.returncode}"
