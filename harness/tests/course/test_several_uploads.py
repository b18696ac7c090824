"""Each level is graded from the latest upload that holds it, however the uploads were packed.

No kernel runs: the real intake and the real marker choose the file, whose text says whose it is.
"""

import itertools
import re
from contextlib import nullcontext
from pathlib import Path

import pytest

from course import downloads as d
from course import students as s
from gemmladder.course import graders
from gemmladder.course.grades import Grade, Item
from gemmladder.course.marking import Marker
from gemmladder.errors import KernelFailed
from gemmladder.worker.confinement import Confinement

LEVELS = ("cpu", 1, "tiles"), ("cpu", 2, "tiles"), ("gpu", 1, "coalesced")


def kernel(label, library="numba"):
    return f"import {library}\ndef gemm(a, b, c):\n    c[0, 0] = 1  # <{label}>\n"


def in_cpp(label, function="gemm"):
    parameters = "float* A, float* B, float* C, int M, int N, int K"
    return f"void {function}({parameters}) {{ C[0] = 1; }} // <{label}>\n"


@pytest.fixture
def graded(grade_class, monkeypatch, tmp_path):
    """The labels in each level's file, and in any helper.py beside it."""
    numbers = itertools.count()

    def read_labels(job):
        files = {name: bytes.fromhex(content) for name, content in job.files.items()}
        root = d.save(files, tmp_path / f"job {next(numbers)}")
        marker = Marker(job.assignment, Confinement(root, (), (), 60, None), 1, (), job.order)
        items = []
        for track, ladder in job.assignment.tracks.items():
            for level in ladder.levels:
                try:
                    path = marker._read_kernel(track, level, []).path
                    used = [path, *path.parent.glob("helper.py")]
                except KernelFailed:
                    used = []
                labels = re.findall("<(.+)>", "".join(map(Path.read_text, used)))
                items.append(Item.of(track, level.level, level, "passed", [" ".join(labels)]))
        return Grade.of(job.name, items)

    monkeypatch.setattr(graders, "run_job", read_labels)
    monkeypatch.setattr("gemmladder.course.marking.deadly_limit", lambda *_: nullcontext())
    Path("a.toml").write_text(s.assignment(*LEVELS))

    def run(*paths):
        grades = grade_class(*paths, out="grades")
        grades = grades.get("grades", [grades])
        return [[item["feedback"][0] for item in grade["items"]] for grade in grades]

    return run


def in_canvas(*students):
    files = {
        d.canvas_name(number, name, upload): content
        for number, uploads in enumerate(students, start=1)
        for upload, (name, content) in enumerate(uploads.items())
    }
    return d.save(files, "class")


def packings(label, day):
    for name in ("o1_x.py", "o1_other.py"):
        yield name, kernel(label)
        for folder in ("", "cpu/", "mp1/", "mp1/CPU/"):
            yield f"{label}.zip", d.zipped({folder + name: kernel(label)}, day)
    yield "cpu.tgz", d.tarred({"o1_x.py": kernel(label)})


def test_the_later_upload_counts_however_either_is_packed(graded):
    students = []
    for (name, old), (later_name, new) in itertools.product(packings("old", 9), packings("new", 1)):
        if later_name == name:
            later_name = name.replace(".", "-1.")
        students.append({name: old, later_name: new})
    assert [levels[0] for levels in graded(in_canvas(*students))] == ["new"] * len(students)
    assert all("the later is graded" in note for note in d.column("notes").values())


WHOLE = {
    "cpu/o1_x.py": kernel("cpu 1"),
    "cpu/o2_x.py": kernel("cpu 2"),
    "gpu/o1_x.py": kernel("gpu 1", "cupy"),
}


@pytest.mark.parametrize(
    ("later", "levels"),
    [
        ({"o1_x.py": kernel("new")}, ["new", "cpu 2", "gpu 1"]),
        ({"o1_x.py": kernel("new", "cupy")}, ["cpu 1", "cpu 2", "new"]),
        ({"o1_x.py": kernel("a"), "o1_x-1.py": kernel("b", "cupy")}, ["a", "cpu 2", "b"]),
        ({"fix.zip": d.zipped({"cpu/o2_y.py": kernel("new")})}, ["cpu 1", "new", "gpu 1"]),
        ({"mp1-1.zip": d.zipped({"o2_x.py": kernel("new")})}, ["cpu 1", "new", "gpu 1"]),
        ({"o2_x.cpp": in_cpp("new")}, ["cpu 1", "new", "gpu 1"]),
        ({"gemm_cpu.cpp": in_cpp("new", "gemm_cpu_o1")}, ["new", "cpu 2", "gpu 1"]),
    ],
)
def test_an_upload_replaces_only_its_own_levels(graded, later, levels):
    assert graded(in_canvas({"mp1.zip": d.zipped(WHOLE)} | later)) == [levels]
    Path("a.toml").write_text(s.assignment(*LEVELS, call_seconds=5))
    assert graded() == [levels]  # from the stored sources


def test_the_starters_stub_replaces_no_work(graded):
    """As when each partner zips their own copy of the starter."""
    stub = "def gemm(a, b, c):\n    raise NotImplementedError\n"
    later = d.zipped(dict.fromkeys(WHOLE, stub) | {"gpu/o1_x.py": kernel("new", "cupy")})
    empty = in_cpp("", "gemm_cpu_o1").replace("C[0] = 1;", "")
    students = [
        {"ann.zip": d.zipped(WHOLE), "bo.zip": later},
        {"o1_x.py": kernel("cpu 1"), "o2_x.py": kernel("cpu 2"), "bo.zip": later},
        {
            "gemm_cpu.cpp": in_cpp("cpu 1", "gemm_cpu_o1"),
            "bo.zip": d.zipped({"cpu/gemm_cpu.cpp": empty}),
        },
    ]
    assert graded(in_canvas(*students)) == [["cpu 1", "cpu 2", "new"]] * 2 + [["cpu 1", "", ""]]


def test_an_untouched_starter_gives_way_to_the_work_inside_it(graded):
    starter = dict.fromkeys(WHOLE, "def gemm(a, b, c):\n    raise NotImplementedError\n")
    inside = d.under("solution", WHOLE), {"submission.zip": d.zipped(WHOLE)}
    students = [{"mp1.zip": d.zipped(starter | files)} for files in inside]
    assert graded(in_canvas(*students)) == [["cpu 1", "cpu 2", "gpu 1"]] * 2


def test_a_kernel_and_its_helper_meet_whichever_upload_has_the_later(graded):
    first = {"mp1.zip": d.zipped({"cpu/o1_x.py": kernel("old"), "cpu/helper.py": "# <old>"})}
    students = first | {"o1_x.py": kernel("new")}, first | {"helper.py": "# <new>"}
    assert [levels[0] for levels in graded(in_canvas(*students))] == ["new old", "old new"]


def test_where_uploads_have_no_numbers_their_dates_decide(graded):
    files = {}
    for number, day in ((1, 9), (2, 1)):
        files[f"{d.moodle_name(number)}/mp1.zip"] = d.zipped(WHOLE, day=5)
        files[f"{d.moodle_name(number)}/fix.zip"] = d.zipped({"o1_x.py": kernel("fix")}, day)
    files[f"{d.moodle_name(3)}/mp1.zip"] = d.zipped(WHOLE)
    files[f"{d.moodle_name(3)}/o1_x.py"] = kernel("fix")
    firsts = ("fix", "cpu 1", "fix")
    assert graded(d.save(files, "class")) == [[first, "cpu 2", "gpu 1"] for first in firsts]


def test_a_kernel_beside_the_tracks_folders_fills_only_a_gap(graded):
    files = {"cpu/o1_x.py": kernel("inside"), "o1_x.py": kernel("top"), "o2_x.py": kernel("top")}
    assert graded(d.save(files, "ann")) == [["inside", "top", ""]]
