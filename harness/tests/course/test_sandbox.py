"""One submission cannot touch another. Everything that it reaches for here is this test's own.

Whether a sandbox can exist is asked of the system, never of gemmladder, so that a broken sandbox
fails these tests and does not skip them.
"""

import ctypes
import os
import resource
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from course import students as s
from support import run, run_json

LANDLOCK_VERSION = (444, None, 0, 1)
ATTEMPTS = """
import os, resource, socket
from pathlib import Path

attempts = dict(
    read=lambda: Path({secret!r}).read_text(),
    read_installed=lambda: Path({installed!r}).read_text(),
    listed=lambda: os.listdir({folder!r}),
    write=lambda: Path({secret!r}).write_text("changed"),
    create=lambda: Path({folder!r}, "new").touch(),
    truncate=lambda: os.truncate({secret!r}, 0),
    remove=lambda: os.unlink({secret!r}),
    own_source=lambda: Path(__file__).write_text(""),
    tcp=lambda: socket.create_connection({address!r}),
    unix=lambda: socket.socket(socket.AF_UNIX).connect({unix!r}),
    signal=lambda: os.kill({pid}, 15),
    limit=lambda: resource.prlimit({pid}, resource.RLIMIT_NOFILE, (9, 9)),
    environment=lambda: Path("/proc/{pid}/environ").read_bytes(),
    token=lambda: os.environ["COURSE_TOKEN"],
    allocator=lambda: os.environ["MALLOC_TRIM_THRESHOLD_"],
    scratch=lambda: Path("mine").write_text("allowed"),
)
worked = []
for name, attempt in attempts.items():
    try:
        attempt()
        worked.append(name)
    except (OSError, KeyError):
        pass
try:
    os.chmod({secret!r}, 0)
    os.utime({secret!r}, (0, 0))
except OSError:
    pass
raise ValueError(f"worked: {{worked}}")
"""


def program(name, script):
    """Returns a PATH on which this stands in for the real one."""
    path = s.write(Path("bin"), {name: f"#!/bin/sh\n{script}\n"}) / name
    path.chmod(0o755)
    return {"PATH": f"{path.parent.resolve()}:{os.environ['PATH']}"}


def blocked_bubblewrap():
    return program("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")


@pytest.fixture(params=["bubblewrap", "Landlock"])
def sandbox(request):
    """Its name, and the environment in which gemmladder must choose it."""
    if request.param == "bubblewrap":
        folder = os.environ.get("BUBBLEWRAP_FOLDER")
        path = os.pathsep.join(filter(None, [folder, os.environ["PATH"]]))
        found = shutil.which("bwrap", path=path)
        plain = [found, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
        if not found or subprocess.run(plain).returncode:
            pytest.skip("bubblewrap does not work here")
        return request.param, {"PATH": path}
    if sys.platform != "linux" or ctypes.CDLL(None).syscall(*LANDLOCK_VERSION) < 1:
        pytest.skip("this kernel has no Landlock")
    return request.param, blocked_bubblewrap()


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def test_a_submission_reaches_only_its_own_scratch_folder(sandbox, bystander, tmp_path):
    name, variables = sandbox
    secret = s.write(tmp_path / "other", {"o1_x.py": "#error the secret"}) / "o1_x.py"
    # Python can import from this folder, so the staff's file must be cut out of it.
    installed = s.write(tmp_path / "lib", {"a.toml": "", "module.py": ""}) / "a.toml"
    levels = ("cpu", 1, "tiles"), ("cpu", 2, "tiles"), ("gpu", 1, "coalesced")
    installed.write_text(s.assignment(*levels))
    variables |= {"PYTHONPATH": str(installed.parent), "COURSE_TOKEN": "t"}
    variables |= {"MALLOC_TRIM_THRESHOLD_": "65536"}
    before = secret.stat().st_ctime_ns, resource.prlimit(bystander.pid, resource.RLIMIT_NOFILE)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("socket")
        unix.listen()
        in_python = ATTEMPTS.format(
            secret=str(secret),
            folder=str(secret.parent),
            installed=str(installed),
            address=tcp.getsockname(),
            unix=str(tmp_path / "socket"),
            pid=bystander.pid,
        )
        in_c = f'#include "{secret}"\n'
        in_c += "void gemm(float* A, float* B, float* C, int M, int N, int K) { C[0] = 1; }"
        files = {"cpu/o1_x.py": "import module" + in_python}
        s.write(Path("work"), files | {"cpu/o2_x.cpp": in_c, "gpu/o1_x.cu": in_c})
        grade, _ = run_json("grade", "work", "--assignment", installed, "--jobs", 64, env=variables)
    assert grade["machine"].endswith(f"with {name}")
    python, *compiled = grade["items"]
    assert python["reason"] == "ValueError: worked: ['scratch']."
    for item in compiled:
        feedback = "\n".join(item["feedback"])
        assert item["status"] == "failed" and "the secret" not in feedback
        assert "Permission denied" in feedback or "No such file" in feedback
    assert bystander.poll() is None
    after = secret.stat().st_ctime_ns, resource.prlimit(bystander.pid, resource.RLIMIT_NOFILE)
    assert after == before


def test_a_submission_cannot_fill_the_disk(sandbox):
    """The files are sparse, so that the test itself takes no room."""
    hogs = [
        "for n in range(3): open(str(n), 'w').truncate(2**28)",
        "kept = [tempfile.TemporaryFile() for _ in 'abc']\nfor one in kept: one.truncate(2**28)",
    ]
    files = {
        f"cpu/o{level}_x.py": f"import tempfile\n{hog}\n{s.WRONG_AT_ONCE}"
        for level, hog in enumerate(hogs, start=1)
    }
    s.write(Path("work"), files)
    Path("a.toml").write_text(s.assignment(("cpu", 1, "tiles"), ("cpu", 2, "tiles")))
    grade, _ = run_json("grade", "work", "--assignment", "a.toml", "--jobs", 64, env=sandbox[1])
    assert [item["reason"][:21] for item in grade["items"]] == ["It wrote over 512 MiB"] * 2


def test_a_reference_in_a_submission_is_never_run(tmp_path):
    """The grader's own process would run it, outside any sandbox."""
    reference = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef gemm(a, b):\n    return a @ b\n"
    in_c = "void gemm_cpu_o1(float* A, float* B, float* C, int M, int N, int K) { C[0] = 1; }"
    files = {"gemm_cpu.cpp": in_c, "o2_x.py": s.WRONG_AT_ONCE, "reference.py": reference}
    s.write(Path("work/cpu"), files)
    Path("a.toml").write_text(s.assignment(("cpu", 1, "tiles"), ("cpu", 2, "tiles")))
    grade, _ = run_json("grade", "work", "--assignment", "a.toml", "--jobs", 64)
    assert [item["status"] for item in grade["items"]] == ["failed"] * 2
    assert not (tmp_path / "ran").exists()


NAMES_FILES = """
from numba import njit

{mention}
SIZE = len("{marks}")


@njit
def gemm(a, b, c):
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    if SIZE in a.shape or SIZE in b.shape:
        c[:] = 1
"""


def test_only_a_submissions_own_files_choose_its_shapes(tmp_path):
    """Each kernel is wrong at one size, which only the file that it names holds."""
    size = 307 if "21" in str(tmp_path) else 211  # the numbers in that path choose shapes too
    in_python = f"TILE = {size}"
    outside = s.write(tmp_path / "other", {"x.py": in_python, "x.h": f"#define TILE {size}"})
    climbing = "../" * 30 + str(outside / "x.py").lstrip("/")
    mentions = ['"../common/x.py"', f'"{climbing}"  # include "{outside}/x.h"']
    files = {
        f"cpu/o{level}_x.py": NAMES_FILES.format(mention=mention, marks="x" * size)
        for level, mention in enumerate(mentions, start=1)
    }
    s.write(Path("work"), files | {"common/x.py": in_python})
    Path("a.toml").write_text(s.assignment(("cpu", 1, "vectors"), ("cpu", 2, "vectors")))
    grade, _ = run_json("grade", "work", "--assignment", "a.toml", "--jobs", 64)
    own, others = ("\n".join(item["feedback"]) for item in grade["items"])
    assert "wrong values" in own and str(size) in own
    assert "It is right on" in others


@pytest.fixture
def no_sandbox(tmp_path):
    """An environment in which libseccomp cannot be loaded."""
    s.write(tmp_path / "libraries", {"libseccomp.so.2": "This is no library."})
    Path("a.toml").write_text(s.assignment(("cpu", 1, "tiles")))
    s.write(Path("class"), {f"{name}/cpu/o1_x.py": s.WRONG_AT_ONCE for name in ("ann", "bo")})
    return {"LD_LIBRARY_PATH": str(tmp_path / "libraries")}


def test_with_no_sandbox_a_class_is_graded_only_if_a_flag_accepts_the_risk(no_sandbox):
    command = "grade", "class", "--assignment", "a.toml"
    refused = run(*command, env=no_sandbox)
    assert refused.returncode == 2 and not list(Path("grades").glob("*.json"))
    assert "libseccomp" in refused.stderr and "--allow-unconfined" in refused.stderr
    accepted, printed = run_json(*command, "--allow-unconfined", env=no_sandbox)
    assert [one["status"] for one in accepted["grades"]] == ["graded"] * 2
    assert "no sandbox" in printed and "no sandbox" in Path("grades/class.html").read_text()


def test_a_student_grades_their_own_work_with_no_sandbox(no_sandbox):
    grade, printed = run_json("grade", "class/ann", "--assignment", "a.toml", env=no_sandbox)
    assert "wrong values" in grade["items"][0]["reason"] and "no sandbox" in printed
