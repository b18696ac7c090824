"""The grading machine's faults are never stored as a student's."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from course import downloads as d
from course import students as s
from gemmladder.backends.cpu import backend
from gemmladder.backends.cpu.protocol import ProbeRequests
from gemmladder.course import graders
from gemmladder.course.grades import Grade
from gemmladder.worker.options import Options
from support import COMMAND, run, run_json

RIGHT_CPP = """
#include <iostream>
void gemm(float* A, float* B, float* C, int M, int N, int K) {
    for (int i = 0; i < M; i++)
        for (int k = 0; k < K; k++)
            for (int j = 0; j < N; j++) C[i * N + j] += A[i * K + k] * B[k * N + j];
}
"""
GRADE = "grade work --assignment a.toml --out grades --jobs 64 --allow-unconfined".split()  # noqa: SIM905


def hand_in(files, *levels, **limits):
    Path("a.toml").write_text(s.assignment(*levels, **limits))
    s.write(Path("work"), files)


def stored():
    return json.loads(Path("grades/work.json").read_text())


@pytest.mark.parametrize(
    ("options", "outcome", "cause"),
    [
        ("size=16k", (2, "error", 1), "The grading machine is at fault"),
        ("size=200m,noexec", (2, "graded", 1), "Name another temporary folder in TMPDIR"),
    ],
    ids=["full", "noexec"],
)
def test_a_temporary_folder_that_cannot_be_used_leaves_the_level_pending(options, outcome, cause):
    Path("tmp").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} none tmp && "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("a private mount cannot be made here")
    hand_in({"cpu/o1_x.cpp": RIGHT_CPP}, ("cpu", 1, "vectors"))
    variables = os.environ | {"TMPDIR": str(Path("tmp").resolve())}
    done = subprocess.run([*mounted, *COMMAND, *GRADE], env=variables, capture_output=True)
    assert (done.returncode, stored()["status"], stored()["pending"]) == outcome, stored()
    assert cause in json.dumps(stored())
    assert run_json(*GRADE)[0]["score"] == 1


def test_a_broken_compiler_is_an_error_and_a_rerun_mends_it_whatever_the_folder_is_called():
    hand_in({"cpu/o1_x.cpp": RIGHT_CPP}, ("cpu", 1, "vectors"))
    # It builds an empty file, so only a kernel that is known to be right shows it up.
    working = f'#!/bin/sh\nexec {shlex.quote(shutil.which("g++"))} "$@"'
    compiler = s.write(Path("tools"), {"c++": f"{working} -Dfor=broken"})
    compiler = (compiler / "c++").resolve()
    compiler.chmod(0o755)
    Path("my temporary files").mkdir()
    variables = {"CXX": str(compiler), "TMPDIR": str(Path("my temporary files").resolve())}
    assert run(*GRADE, env=variables).returncode == 2
    assert "known to be right fails too" in stored()["notes"][0]
    compiler.write_text(working)
    assert run_json(*GRADE, env=variables)[0]["score"] == 1


def test_a_missing_compiler_is_pending_and_only_that_level_is_tried_again():
    random_error = "import secrets\nraise ValueError(secrets.token_hex())"
    files = {"cpu/o1_x.py": random_error, "cpu/o2_x.cpp": RIGHT_CPP.replace("+=", "-=")}
    hand_in(files, ("cpu", 1, "tiles"), ("cpu", 2, "tiles"))
    Path("roster.csv").write_text("Username\nwork\n")
    flags = "--roster", "roster.csv"
    result, printed = run_json(*GRADE, *flags, status=2, env={"CXX": "no-such-compiler"})
    assert "no-such-compiler" in printed
    assert d.column("t", "grades/gradebook.csv") == {"work": ""}
    before = result["grades"][0]["items"]
    assert [item["status"] for item in before] == ["failed", "pending"]
    after = run_json(*GRADE, env={"CXX": "g++"})[0]["items"]
    assert after[0] == before[0] and "wrong values" in after[1]["reason"]
    assert d.column("t", "grades/gradebook.csv") == {"work": "0"}


def test_a_package_that_this_machine_lacks_is_no_zero():
    hand_in({"cpu/o1_x.py": "import at_home_only\n" + s.WRONG_AT_ONCE}, ("cpu", 1, "tiles"))
    Path("roster.csv").write_text("Username\nwork\n")
    _, printed = run_json(*GRADE, "--roster", "roster.csv", status=2)
    assert "at_home_only" in printed
    assert d.column("t", "grades/gradebook.csv") == {"work": ""}


def test_a_suspension_is_no_time_out():
    waits = """
import ctypes, time
ctypes.CDLL(None).prctl(15, b"under way")  # names the process
time.sleep(0.5)
raise ValueError("it ended")
"""
    hand_in({"cpu/o1_x.py": waits}, ("cpu", 1, "tiles"), call_seconds=2.5)
    with subprocess.Popen([*COMMAND, *GRADE], start_new_session=True) as grader:
        while "under way" not in names_below(grader):
            assert grader.poll() is None
            time.sleep(0.02)
        os.killpg(grader.pid, signal.SIGSTOP)
        time.sleep(3)
        os.killpg(grader.pid, signal.SIGCONT)
    assert stored()["items"][0]["reason"] == "ValueError: it ended."


def names_below(process):
    try:
        return [child.name() for child in psutil.Process(process.pid).children(recursive=True)]
    except psutil.Error:
        return []


@pytest.mark.skipif(sys.platform != "linux", reason="it pins processes")
def test_a_busy_core_is_no_time_out_and_leaves_a_speed_for_the_next_run():
    works = """
import time
start = time.process_time()
while time.process_time() < start + 1.2:
    pass
raise ValueError("it ended")
"""
    speed = 'speed = [{ over = "blas", at_least = 1000, size = 64, points = 1 }]'
    levels = ("cpu", 1, "tiles"), ("cpu", 2, "vectors", speed)
    hand_in({"cpu/o1_x.py": works, "cpu/o2_x.py": s.K_I_J}, *levels, call_seconds=2)
    pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    with subprocess.Popen([*pinned, "sh", "-c", "while :; do :; done"]) as rival:
        try:
            subprocess.run([*pinned, *COMMAND, *GRADE], check=True)
        finally:
            rival.kill()
    slow, right, speed = stored()["items"]
    assert slow["reason"] == "ValueError: it ended."
    assert (right["status"], speed["status"], speed["retry"]) == ("passed", "pending", True)


def test_a_damaged_cache_is_compiled_again():
    """A small function stands for the interpreter, which takes a minute to compile."""
    program = """
from gemmladder.emulators.cuda.machine.interpreter.native import entry_point

@entry_point
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_hits))
"""
    s.write(Path(), {"program.py": program})

    def result_and_hits():
        variables = os.environ | {"XDG_CACHE_HOME": str(Path("cache").resolve())}
        return subprocess.check_output([sys.executable, "program.py"], env=variables).split()

    result_and_hits()
    for pattern in ("*.nbi", "*.nbc"):
        (file,) = Path("cache").rglob(pattern)
        file.write_bytes(file.read_bytes()[:-40] + bytes(40))
        assert result_and_hits() == [b"42", b"0"]
    assert result_and_hits() == [b"42", b"1"]


def test_a_damaged_cache_of_the_cpus_probes_is_compiled_again(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))

    def peak_in_a_new_worker():
        monkeypatch.setattr(backend, "_PROBES", {})
        with closing(backend.CpuBackend(Options())) as cpu:
            peak = cpu.ask(ProbeRequests.peak_gflops, 1)
        for probes in backend._PROBES.values():
            probes.worker.close()
        return peak

    peak_in_a_new_worker()
    (file,) = Path("cache").rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:1000])
    assert peak_in_a_new_worker() > 0
    assert file.stat().st_size > 1000


def test_whoever_met_a_full_disk_is_graded_again_in_the_same_run(grade_class, monkeypatch):
    mark, names = graders.run_job, []

    def full_at_first(job):
        names.append(job.name)
        if len(names) > 1:
            return mark(job)
        return Grade.ungraded(job.name, job.assignment, "error", "No space left on device")

    monkeypatch.setattr(graders, "run_job", full_at_first)
    grade_class(d.save(d.under("ann", d.work("ann")) | d.under("bo", d.work("bo")), "class"))
    assert (names, d.column("score")) == (["ann", "bo", "ann"], {"ann": "60", "bo": "60"})


def test_a_kernel_that_sleeps_for_ever_still_times_out():
    sleeps = "import time\nwhile True: time.sleep(0.01)"
    hand_in({"cpu/o1_x.py": sleeps}, ("cpu", 1, "tiles"), call_seconds=2)
    assert "timed out" in run_json(*GRADE)[0]["items"][0]["reason"]


def test_a_source_that_stalls_the_parser_costs_only_its_own_level():
    files = {"cpu/o1_x.cpp": RIGHT_CPP + "/* " * 300_000, "cpu/o2_x.py": s.WRONG_AT_ONCE}
    hand_in(files, ("cpu", 1, "tiles"), ("cpu", 2, "tiles"))
    Path("a.toml").write_text("limits.level_seconds = 1.5\n" + Path("a.toml").read_text())
    stalls, other = run_json(*GRADE[:4])[0]["items"]
    assert stalls["reason"] == "Reading its source took over 1.5 s."
    assert "wrong values" in other["reason"]
