"""The README, both tutorials and other pages' opening examples, followed as a reader would.

Each test takes its page's commands in order, so one that is added there fails until it is run here.
"""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support import MATMUL, ROOT, run, run_here

# These install packages or run the tests, and CI does each on its way to this file.
SET_UP = {"make test", "pip install '.[nvcc]'", "source .venv/bin/activate"}


class Page:
    def __init__(self, name):
        self.text = (ROOT / name).read_text(encoding="utf-8")
        self.fenced = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", self.text)
        self.commands = []
        for language, block in self.fenced:
            lines = block.splitlines() if language == "sh" else re.findall(r"(?m)^\$ (.*)", block)
            commands = (line.partition("#")[0].strip() for line in lines)
            self.commands += [command for command in commands if command not in SET_UP]

    def blocks(self, language):
        return [block for kind, block in self.fenced if kind == language]

    def take(self, start):
        command = self.commands.pop(0)
        assert command.startswith(start)
        return command

    def run(self, start, *shown, status=0):
        """Runs the next command. Both its output and the page must have each phrase of `shown`."""
        done = run_command(self.take(start))
        assert done.returncode == status, done.stdout + done.stderr
        printed = " ".join((done.stdout + done.stderr).split())
        for phrase in shown:
            assert phrase in printed
            assert phrase in self.text
        return printed


def run_command(command):
    program, *arguments = shlex.split(command)
    if program == "gemmladder":
        return (run if arguments[0] == "emulate" else run_here)(*arguments)
    if program == "make":
        arguments = ["--old-file=setup", *arguments]  # .venv is the one that runs the tests
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    return subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def scores(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [float(row["score"]) for row in csv.DictReader(file)]


WHOLE_TILES_ONLY = """
    def gemm(a, b, c):
        n = b.shape[1] // 16 * 16
        c[:, :n] = a @ b[:, :n]
"""
CPP_LEVEL = """
void gemm_cpu_o1(const float* A, const float* B, float* C, int M, int N, int K) {
    for (int i = 0; i < M; i++)
        for (int k = 0; k < K; k++)
            for (int j = 0; j < N; j++) C[i * N + j] += A[i * K + k] * B[k * N + j];
}
"""


def test_the_readme(kernel):
    page = Page("README.md")
    # It takes minutes. engine/test_studies.py runs `all`, and the tutorial's test a small report.
    recipe = run_command(f"{page.take('make report')} --dry-run -C {shlex.quote(str(ROOT))}")
    assert "gemmladder all" in recipe.stdout

    kernel(WHOLE_TILES_ONLY)
    shown = ("elements of c are unwritten", "Smallest shape seen to fail: 1x1x1 (MxNxK)")
    page.run("gemmladder check mine.py", *shown, status=1)
    kernel(MATMUL)
    assert "GFLOP/s" in page.run("gemmladder bench")
    assert "time spent" in page.run("gemmladder profile")

    write("cpu/gemm_cpu.cpp", CPP_LEVEL)
    assert "PASSED cpu/gemm_cpu.cpp" in page.run("gemmladder check cpu/")
    shutil.copy(ROOT / "harness/tests/operations/catalogue/softmax.cu", ".")
    assert "PASSED softmax.cu" in page.run("gemmladder check softmax.cu")
    write("script.py", "import neuronxcc.nki.language as nl\nprint(nl.tile_size.pmax)")
    assert page.run("gemmladder emulate") == "128"

    page.run("gemmladder starter")
    with zipfile.ZipFile("submissions.zip", "w") as download:
        download.write("mp1/cpu/o0_naive.py", "s01/cpu/o0_naive.py")
        download.write("mp1/cpu/o0_naive.py", "s02/cpu/o0_naive.py")
    write("gradebook.csv", "Username\ns01\ns02\n")
    page.run("gemmladder grade")
    assert scores("grades/grades.csv") == [0, 0]
    page.run("gemmladder gradescope")
    assert "run_autograder" in zipfile.ZipFile("autograder.zip").namelist()
    assert not page.commands


def test_the_students_tutorial(monkeypatch):
    page = Page("docs/students/tutorial.md")
    page.run("gemmladder starter")
    monkeypatch.chdir(page.take("cd").split()[1])
    page.take("make setup")  # cli/test_laptops.py runs it
    Path(".venv").symlink_to(sys.prefix)

    source, inner_loops = page.blocks("python")
    write("cpu/o2_tiled.py", source)
    shown = ("elements of c are unwritten", "Check that the loops reach the end of every axis")
    page.run("gemmladder check", *shown, status=1)

    for old, new in re.findall(r"(?m)^-(.*)\n\+(.*)", *page.blocks("diff")):
        assert old in source
        source = source.replace(old, new)
    write("cpu/o2_tiled.py", source)
    page.run("gemmladder check", "PASSED cpu/o2_tiled.py")
    page.run("gemmladder profile", "The inner loop has no SIMD", "The inner loop has no FMAs")

    page.run("cp")
    outer_loops = source.partition("for i in")[0]
    write("cpu/o2_tiled.py", outer_loops + inner_loops.replace("\n", "\n" + 12 * " "))
    page.run("gemmladder bench", "before.py, 500x500x500 on 1 thread", "cpu/o2_tiled.py, 500x")
    page.run("make grade", "CPU O2: right, and uses its technique [7 of 7]")

    with monkeypatch.context() as patch:
        patch.setenv("ARGS", "--track cpu --sizes 64 --budget 0.1")  # the whole takes minutes
        page.run("make report")
    write("report/notes/title.md", next(one for one in page.blocks("text") if "NetID" in one))
    write("report/notes/cpu_ablation.md", *page.blocks("markdown"))
    page.run("make charts")
    report = Path("report/out/report.md").read_text(encoding="utf-8")
    assert "Your Name" in report and "stays in the L2 cache" in report
    assert "{{cpu" not in report
    page.run("make submission")
    packed = set(zipfile.ZipFile("submission.zip").namelist())
    assert {"cpu/o2_tiled.py", "notes/title.md", "report.pdf"} < packed
    assert not page.commands


def test_the_staffs_tutorial():
    page = Page("docs/staff/tutorial.md")
    page.run("gemmladder starter", "The starter is in mp1. Its README.md is the handout.")
    page.run("cp")
    write("ours.toml", Path("ours.toml").read_text().replace('"parallel"', '"all_cores"'))
    page.run("gemmladder starter")
    assert Path("mp1-ours/cpu/o3_all_cores.py").exists()

    ours = (ROOT / "cpu/o2_tiled.py").read_text(encoding="utf-8")
    write("submissions/s01/cpu/o2_tiled.py", ours)
    write("submissions/s02/cpu/o2_tiled.py", ours.replace("range(0, N,", "range(0, N - 1,"))
    write("roster.csv", "Username\ns01\ns02\ns03\n")
    page.run("gemmladder grade", "s01: 7 of 100", "s02: 0 of 100", "3 rows: 2 graded, 1 missing.")
    assert all(map(Path.exists, map(Path, re.findall(r"\bgrades/\w+\.\w+", page.text))))

    write("grades/overrides.csv", *page.blocks("csv"))
    page.run("gemmladder grade")
    assert scores("grades/grades.csv") == [7, 4, 0]
    page.run("gemmladder gradescope")
    assert "run_autograder" in zipfile.ZipFile("autograder.zip").namelist()
    assert not page.commands


def test_the_race_that_opens_the_page_on_c():
    page = Page("docs/students/cpp.md")
    (source,) = page.blocks("c")
    write("rows.c", source)
    page.run("gemmladder check rows.c", "there is a race", status=1)

    clause = re.search(r"Add\s+`(.+?)`\s+to\s+the\s+pragma", page.text)[1]
    write("rows.c", source.replace("parallel for", f"parallel for {clause}"))
    assert run_command("gemmladder check rows.c").returncode == 0


def test_the_reference_that_opens_the_page_on_operations():
    page = Page("docs/students/operations.md")
    for source in page.blocks("python")[:2]:
        write(re.match(r"# (\S+)", source)[1], source)
    assert "PASSED top/mine.py" in page.run("gemmladder check")


def test_the_launcher_on_the_gpu_page():
    write("mine.py", *Page("docs/students/gpu.md").blocks("python"))
    assert "PASSED mine.py" in run_command("gemmladder check mine.py").stdout
