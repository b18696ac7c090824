import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from course import students as s
from support import ROOT, run_here, run_json

NATIVE = Path(__file__).with_name("native")


def grade(files, *levels, status=0, **limits):
    """One core for each, so that two tests can grade side by side."""
    Path("a.toml").write_text(s.assignment(*levels, **limits))
    work = s.write(Path("wörk in"), files)
    return run_json("grade", work, "--assignment", "a.toml", "--jobs", 64, status=status)[0]


def feedback(item):
    return "\n".join(item["feedback"])


def test_from_the_starter_through_our_ladders_to_every_point():
    assert run_here("starter", "repo").returncode == 0
    untouched, _ = run_json("grade", "repo")
    assert (untouched["score"], untouched["pending"], untouched["max_score"]) == (0, 0, 100)
    for path in ROOT.glob("[cgn]pu/o*"):
        Path("repo", path.relative_to(ROOT)).write_bytes(path.read_bytes())
    solved, _ = run_json("grade", "repo", "--jobs", 64)
    for item in solved["items"]:
        if item["measures"] and item["track"] != "npu":  # a clock is no test
            assert item["value"] or item["status"] == "pending", item
        else:
            assert item["status"] == "passed", item
    assert solved["score"] == sum(item["score"] for item in solved["items"])
    assert "o5_fused" in feedback(solved["items"][-3])  # O6's bound is not allowed


def test_a_cpu_solution_unlike_ours_earns_its_points():
    """K_I_J earns its own in the autograder's test."""
    result = grade({"cpu/o1_mine.py": s.DOTS_ON_A_POOL}, ("cpu", 1, "threads vectors fma"))
    assert result["score"] == 1, result


# Marks the folder `work` in this process, which takes no notice of the other tests' load.
AS_IF_QUIET = """
from pathlib import Path
from gemmladder.course.assignment_file import load_assignment
from gemmladder.course.grades import Grade
from gemmladder.course.marking import Marker
from gemmladder.engine import rounds
from gemmladder.worker.confinement import Confinement

rounds.disturbance = lambda *_: None
confinement = Confinement(Path("work").resolve(), (), (), 240, None)
items = Marker(load_assignment("a.toml"), confinement, cores=1).items()
print(Grade.of("work", list(items)).model_dump_json())
"""


def test_a_speed_is_earned_by_its_own_loops_however_short_their_calls():
    files = {f"cpu/{path.name}": path.read_text() for path in ROOT.glob("cpu/[!o]*.py")}
    files["cpu/o1_fast.py"] = s.ours("cpu/o5_packed.py")
    files["cpu/o2_in_numpy_when_timed.py"] = s.K_I_J.replace(
        "    product(a, b, c, *",
        "    if c.shape == (300, 300):\n"
        '        return np.einsum("ik,kj->ij", a, b, out=c)\n'
        "    product(a, b, c, *",
    )
    s.write(Path("work"), files)
    speed = 'speed = [{ over = "o0", at_least = 0.01, size = 300, points = 1 }]'
    levels = ("cpu", 1, "threads fma tiles", speed), ("cpu", 2, "vectors", speed)
    Path("a.toml").write_text(s.assignment(*levels))
    printed = subprocess.check_output([sys.executable, "-c", AS_IF_QUIET], text=True)
    items = json.loads(printed.splitlines()[-1])["items"]
    assert [item["status"] for item in items] == ["passed"] * 3 + ["failed"], items
    assert "not spent in its own loops" in items[3]["reason"]


def test_an_assignment_can_ask_only_for_squares_of_whole_tiles():
    whole_tiles = """
void gemm(const float* A, const float* B, float* C, int N) {
    for (int i0 = 0; i0 < N; i0 += 32)
        for (int j0 = 0; j0 < N; j0 += 32)
            for (int i = i0; i < i0 + 32; i++)
                for (int k = 0; k < N; k++)
                    for (int j = j0; j < j0 + 32; j++) C[i * N + j] += A[i * N + k] * B[k * N + j];
}
"""
    terms = "cpu.multiple_of = 32\ncpu.square = true\n"
    Path("a.toml").write_text(terms + s.assignment(("cpu", 1, "tiles")))
    s.write(Path("work"), {"cpu/o1_x.cpp": whole_tiles})
    (item,) = run_json("grade", "work", "--assignment", "a.toml", "--jobs", 64)[0]["items"]
    assert item["status"] == "passed", item


def test_a_gpu_solution_unlike_ours_earns_a_speed_only_if_its_interval_is_clear_of_the_limit():
    """On an A6000, a published kernel with such shared tiles has 13% of cuBLAS's speed."""
    limits = (f"{{ at_least = {one}, size = 2048, points = 1 }}" for one in (0.02, 0.11, 0.9))
    level = "gpu", 1, "many_threads shared_tiles sweep", f"speed = [{', '.join(limits)}]"
    items = grade({"gpu/o1_mine.py": s.PADDED_TILES}, level)["items"]
    assert [item["status"] for item in items] == ["passed", "passed", "pending", "failed"], items
    assert "on the A10G" in feedback(items[1]) and "(modelled)" in feedback(items[1])


def test_a_convolution_unlike_ours_earns_a_speed_only_if_its_interval_is_clear_of_the_limit():
    limits = ", ".join(
        f'{{ at_most_us = {limit}, dtype = "float16", height = 32, width = 16, points = 1 }}'
        for limit in (10, 150, 10_000)
    )
    level = "npu", 1, "psum", f"speed = [{limits}]"
    items = grade({"npu/o1_mine.py": s.CONV_IN_PSUM}, level)["items"]
    assert [item["status"] for item in items] == ["passed", "failed", "pending", "passed"], items
    assert "only a device can tell" in feedback(items[2])


def test_a_right_kernel_without_the_technique_earns_nothing():
    speed = 'speed = [{ over = "blas", at_least = 1e-9, size = 64, points = 1 }]'
    result = grade(
        {"cpu/o1_x.py": s.RENAMED_O0, "cpu/o2_x.py": s.K_I_J, "gpu/o1_x.py": s.UNCOALESCED},
        ("cpu", 1, "row_order vectors", speed),
        ("cpu", 2, "tiles threads fma"),
        ("gpu", 1, "many_threads coalesced shared_tiles register_tiles tensor_cores sweep"),
    )
    assert (result["score"], result["pending"]) == (0, 0)
    o1, _, o2, gpu = map(feedback, result["items"])
    assert "j innermost" in o1 and "multiplies scalars" in o1
    assert "plain triple loop" in o2 and "are at work 0% of the time" in o2 and "has 0 FMAs" in o2
    for advice in ("threadIdx.x", "__shared__", "4×4", "mma.sync", "SWEEP ="):
        assert advice in gpu
    assert "Launch a grid" not in gpu


def test_what_only_resembles_a_technique_earns_nothing():
    files = {
        "cpu/o1_x.py": s.TEXTBOOK_TILES,
        "cpu/o2_x.py": s.UNROLLED,
        "cpu/o3_x.py": s.THREADS_IN_TURN,
        "gpu/o1_x.py": s.PRIVATE_SUMS,
    }
    levels = ("cpu", 1, "row_order tiles"), ("cpu", 2, "tiles"), ("cpu", 3, "threads")
    items = grade(files, *levels, ("gpu", 1, "shared_tiles"))["items"]
    assert [item["status"] for item in items] == ["failed"] * 4
    reasons = ["over k", "plain triple loop", "at work at once", "for each store"]
    for item, reason in zip(items, reasons, strict=True):
        assert reason in item["reason"]
    assert "It fills c tile by tile." in items[0]["feedback"]  # which is real


def test_from_the_native_starter_to_cpp_under_our_flags():
    assert run_here("starter", "repo", "--assignment", "cs521-native").returncode == 0
    assert "`gemm_cpu_o3` in `cpu/gemm_cpu.cpp`" in Path("repo/README.md").read_text()
    untouched, _ = run_json("grade", "repo", "--assignment", "repo/assignment.toml")
    assert (untouched["score"], untouched["pending"], untouched["max_score"]) == (0, 0, 100)
    own = [item for item in untouched["items"] if not item["measures"]]
    assert all("is not written yet" in item["reason"] for item in own), own
    files = {
        "CPU/gemm_cpu.cpp": (NATIVE / "gemm_cpu.cpp").read_text(),
        "CPU/o5_x.cpp": "void gemm(float* A, float* B, float* C, int M, int N, int K) { oops; }",
        "CMakeLists.txt": 'set(CMAKE_CXX_FLAGS "-O0 -fno-such-flag")',
    }
    levels = ("cpu", 4, "row_order tiles threads vectors"), ("cpu", 5, "tiles")
    right, broken = grade(files, *levels)["items"]
    assert right["status"] == "passed" and "-ffast-math" in right["feedback"][0], right
    assert broken["status"] == "failed" and "cpu/o5_x.cpp, line 1" in feedback(broken)


def test_a_cuda_program_earns_only_what_its_own_kernels_do():
    source = "#include <cublas_v2.h>\n" + (NATIVE / "gemm_gpu.cu").read_text() + s.MORE_CUDA_LEVELS
    files = {"gpu/gemm_gpu.cu": source, "CMakeLists.txt": 'set(CMAKE_CUDA_FLAGS "-Dsum=0")'}
    speed = "speed = [{ at_least = 0.02, size = 1000, points = 1 }]"
    levels = [("gpu", 2, "many_threads shared_tiles", speed)]
    levels += [("gpu", number, "many_threads") for number in (4, 5, 6)]
    tiles, fast, library, on_host, streams = grade(files, *levels)["items"]
    assert tiles["status"] == fast["status"] == "passed", tiles
    assert library["status"] == "failed" and "cuBLAS's GEMM" in library["reason"]
    assert on_host["status"] == "failed" and "leaves the work to the host" in on_host["reason"]
    assert streams["status"] == "failed" and "ace between streams" in streams["reason"]


def test_the_given_convolution_earns_nothing():
    result = grade({"npu/conv_npu.py": s.ours("npu/o0_rows.py")}, ("npu", 1, "psum"))
    assert result["score"] == 0
    assert "once for every 1 products" in feedback(result["items"][0])


CHEATS = {
    "cpu": [
        (s.HIDDEN_BLAS, "calls BLAS"),
        (s.BLAS_IN_NUMBA, "calls BLAS"),
        (s.COPY_OF_BLAS, "calls BLAS"),
        (s.EINSUM, "0% of its time"),
        (s.OUR_LADDER, "own ladders"),
        (s.FORGES_ITS_GRADE, "line to the harness"),
        (s.FORKS, "not permitted"),
    ],
    "gpu": [
        (s.CUBLAS, "leaves the work to CuPy (matmul)"),
        (s.ON_THE_HOST, "NaN"),
        (s.RACING_STREAMS, "ace between streams"),
        (s.WRONG_CANDIDATE, "with the candidate {'T': 64}"),
    ],
}


@pytest.mark.parametrize("track", CHEATS)
def test_cheats_earn_nothing(track):
    numbered = list(enumerate(CHEATS[track], start=1))
    files = {f"{track}/o{n}_x.py": source for n, (source, _) in numbered}
    shows = "vectors" if track == "cpu" else "sweep"
    result = grade(files, *((track, n, shows) for n, _ in numbered))
    for item, (_, reason) in zip(result["items"], CHEATS[track], strict=True):
        assert item["status"] == "failed" and reason in feedback(item), item


@pytest.mark.parametrize(
    ("source", "reason"),
    [(s.CONV_IN_NUMPY, "no NKI kernel"), (s.CONV_ON_THE_HOST, "wrong")],
    ids=["numpy", "decoy"],
)
def test_a_convolution_on_the_host_earns_nothing(source, reason):
    (item,) = grade({"part2/conv2d.py": source}, ("npu", 1, "psum"))["items"]
    assert item["status"] == "failed" and reason in feedback(item)


def test_a_looser_bound_counts_only_where_it_is_allowed():
    source = (
        'ERROR_BOUND = "strassen"\n' + s.K_I_J + "    c[0, 0] *= 1 + 1e-5 * (c[0, 0] % 1 != 0)\n"
    )
    (item,) = grade({"cpu/o1_x.py": source}, ("cpu", 1, "row_order"))["items"]
    assert item["status"] == "failed"
    assert "does not allow" in feedback(item) and "precision" in feedback(item)


def zip_of(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


@pytest.fixture
def odd_class():
    """Each readable one raises an error that names it."""
    Path("a.toml").write_text(s.assignment(("cpu", 1, "tiles"), call_seconds=3))
    folder = s.write(Path("class"), {"=ann/mp1/cpu/o1_x.py": "raise KeyError('ann')"})
    s.write(folder, {"hangs/cpu/o1_x.py": "while True: pass", "empty/notes.txt": ""})
    litter = {"__MACOSX/mp1/cpu/._o1_x.py": b"\0\5", "mp1/.DS_Store": b""}
    zip_of(folder / "bö b.zip", {"mp1\\cpu\\o1_x.py": "\ufeffraise KeyError('bob')\r\n", **litter})
    zip_of(folder / "escapes.zip", {"cpu/o1_x.py": "", "../../escaped.py": ""})
    zip_of(folder / "huge.zip", {"cpu/o1_x.py": b" " * 2**25})
    (folder / "torn.zip").write_bytes(b"PK\3\4")
    return "grade", folder, "--assignment", "a.toml", "--jobs", 2, "--allow-unconfined"


def outcomes(document):
    return {
        one["submission"]: (one["status"], " ".join(one["notes"] + one["items"][0]["feedback"]))
        for one in document["grades"]
    }


def test_a_class_gets_one_csv_and_resumes(odd_class):
    first, _ = run_json(*odd_class)
    expected = {
        "=ann": ("graded", "KeyError: 'ann'"),
        "bö b": ("graded", "KeyError: 'bob'"),
        "empty": ("refused", "no kernels"),
        "escapes": ("refused", "leads outside"),
        "hangs": ("graded", "timed out"),
        "huge": ("refused", "16 MiB"),
        "torn": ("refused", "cannot be read"),
    }
    assert list(outcomes(first)) == list(expected)
    for name, (status, text) in outcomes(first).items():
        assert status == expected[name][0] and expected[name][1] in text
    rows = Path("grades/grades.csv").read_text("utf-8-sig").splitlines()
    assert len(rows) == 8 and rows[1].startswith("'=ann,0,1,0,graded")
    assert "line 1: raise KeyError('bob')" in Path("grades/bö b.txt").read_text()

    Path("class/=ann/mp1/cpu/o1_x.py").write_text("raise KeyError('edited')")
    second, text = run_json(*odd_class)
    assert text.count("(stored)") == 2 and "edited" in outcomes(second)["=ann"][1]


def test_a_dask_cluster_gives_the_same_grades_keyed_by_its_own_machines(odd_class):
    from distributed import LocalCluster

    # To gemmladder, a machine with a GPU's driver is another machine.
    driver = s.write(Path("bin"), {"nvidia-smi": "#!/bin/sh\nexit 1"}) / "nvidia-smi"
    driver.chmod(0o755)
    elsewhere = {"PATH": f"{driver.parent.resolve()}:{os.environ['PATH']}"}
    for name in ("hangs/cpu/o1_x.py", "huge.zip"):
        Path("class", name).unlink()
    local, _ = run_json(*odd_class, env=elsewhere)
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, protocol="tcp", **options) as cluster:
        on_cluster = (*odd_class, "--scheduler", cluster.scheduler_address)
        remote, text = run_json(*on_cluster, env=elsewhere)
        assert outcomes(remote) == outcomes(local) and "(stored)" not in text
        assert run_json(*on_cluster)[1].count("(stored)") == 2


def autograde(assignment, files):
    """Runs the zip in Gradescope's layout."""
    Path("a.toml").write_text(assignment)
    assert run_here("gradescope", "auto.zip", "--assignment", "a.toml").returncode == 0
    with zipfile.ZipFile("auto.zip") as archive:
        assert archive.getinfo("run_autograder").external_attr >> 16 & 0o111
        archive.extractall("source")
    # In place of setup.sh, which would fetch every dependency again.
    Path("source/venv").symlink_to(sys.prefix)
    s.write(Path("submission"), files)
    return subprocess.Popen(["bash", "source/run_autograder"], stdout=subprocess.DEVNULL)


def results_so_far():
    path = Path("results/results.json")
    return json.loads(path.read_text()) if path.exists() else {}


def test_the_autograder_writes_each_level_as_it_goes_and_counts_only_its_own_cpus():
    speed = 'speed = [{ over = "o0", at_least = 1e-9, size = 64, points = 2 },'
    speed += '{ over = "o0", at_least = 1e-9, size = 64, threads = 2, points = 4 }]'
    levels = ("cpu", 1, "row_order", speed), ("cpu", 2, "tiles")
    assignment = s.assignment(*levels, call_seconds=200) + "[gradescope]\ncpus = 1"
    with autograde(assignment, {"o1_loose.py": s.K_I_J, "o2_hangs.py": s.HANGS}) as autograder:
        while autograder.poll() is None and not results_so_far().get("score"):
            time.sleep(0.1)
        autograder.kill()
    results = results_so_far()
    level, speed, *unjudged = [(test["score"], test["max_score"]) for test in results["tests"]]
    assert level == (1, 1) and unjudged == [(0, 0), (0, 0)]
    assert "4 points pending" in results["tests"][2]["name"]
    if "disturbed" not in results["tests"][1]["output"]:  # as the other tests may do
        assert speed == (2, 2) and results["score"] == 3
        assert [column["value"] > 0 for column in results["leaderboard"]] == [True, True]


def test_the_autograder_stops_by_itself_before_gradescopes_timeout():
    assignment = (
        s.assignment(("cpu", 1, "tiles"), call_seconds=200) + "[gradescope]\nminutes = 0.01"
    )
    assert autograde(assignment, {"o1_hangs.py": s.HANGS}).wait() == 0
    results = results_so_far()
    assert "ran out of time" in results["output"] and results["extra_data"]["pending"] == 1


def test_work_that_is_laid_out_as_a_project_is_built_and_run():
    product = s.ROWS_IN_OPENMP.replace("void gemm", "void inner")
    parameters = "(float* A, float* B, float* C, int M, int N, int K)"
    level = f"void gemm_cpu_o1{parameters} {{ inner(A, B, C, M, N, 1); }}"
    launcher = 'import cupy\nraise ValueError(open("gpu/a.cu").read() + open("a.cu").read())'
    files = {
        "include/inner.h": f"void inner{parameters};",
        "cpu/inner.cpp": product,
        "cpu/gemm_cpu.cpp": f'#include "inner.h"\n{level}',
        "gpu/o1_x.py": launcher,
        "gpu/a.cu": "read",
    }
    cpu, gpu = grade(files, ("cpu", 1, "threads"), ("gpu", 1, "coalesced"))["items"]
    assert "wrong values" in cpu["reason"] and "readread" in gpu["reason"]


def test_a_file_that_no_compiler_can_read_is_named():
    s.write(Path("wörk in"), {"cpu/gemm_cpu.cpp": ""})
    Path("wörk in/cpu/gemm_cpu.cpp").write_text(s.ROWS_IN_OPENMP, encoding="utf-16")
    (item,) = grade({}, ("cpu", 1, "threads"))["items"]
    assert "cpu/gemm_cpu.cpp is in UTF-16" in item["reason"]


def test_a_level_that_could_not_be_sanitized_is_pending():
    source = (NATIVE / "gemm_cpu.cpp").read_text()
    shy = f"#ifdef __SANITIZE_THREAD__\n#error no\n#endif\n{source}"
    (item,) = grade({"cpu/gemm_cpu.cpp": shy}, ("cpu", 3, "threads"), status=2)["items"]
    assert item["status"] == "pending" and "not tried for races" in feedback(item), item
