import csv
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from gemmladder.engine import rounds, scheduling
from support import MATMUL, ROOT, WRONG, run_json, write_kernel

QUICK = ("--kernels", "mine", "--sizes", "8,16", "--budget", 0.02)
# The command, in a process that overlooks the other tests as this one does.
UNDISTURBED = [
    sys.executable,
    "-c",
    "from gemmladder import cli; from gemmladder.engine import rounds;"
    "rounds.disturbance = lambda *_: None; cli.main()",
]


AT_77 = "b.shape == (0x4D, 0x4D)"  # in decimal, the check would find it and try it


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A folder in which a ladder has passed its checks, and has not been timed."""
    folder = tmp_path_factory.mktemp("checked")
    write_kernel(folder / "mine/o0_first.py", MATMUL)
    write_kernel(folder / "mine/helper.py", MATMUL)
    write_kernel(folder / "mine/o1_second.py", "from helper import gemm")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(rounds, "disturbance", lambda *_: None)
        points("ablation", "--sizes", 8)
        forget_timings()
        shutil.rmtree("report/out")
    return folder


@pytest.fixture
def ladder(checked):
    shutil.copytree(checked, ".", dirs_exist_ok=True)


def forget_timings():
    for path in Path("report/results").rglob("*.json"):
        if not path.name.startswith("check"):
            path.unlink()


def points(command, *flags, **options):
    document, _ = run_json(command, *QUICK, *flags, **options)
    found = document["studies"][0]["points"]
    return {(point["kernel"]["name"], point["shape"]["m"]): point for point in found}


def remeasured(before, after):
    return {name for (name, size) in after if after[name, size] != before[name, size]}


def table(name):
    with Path(f"report/out/cpu_{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def chart_text(name):
    return "".join(ElementTree.parse(f"report/out/cpu_{name}.svg").getroot().itertext())


def test_all_writes_charts_and_tables_that_match_the_results(ladder):
    timed = points("all")
    for name in ("ablation", "scaling", "threads"):
        assert Path(f"report/out/cpu_{name}.png").read_bytes().startswith(b"\x89PNG")
        assert "O1 second" in chart_text(name)
        assert "Measured" in chart_text(name)
        assert "o1_second" in Path(f"report/out/cpu_{name}.md").read_text()
    listing = Path("report/out/report.md").read_text().partition("Appendix C: the code")[2]
    assert "c[:] = a @ b" in listing and "from helper import gemm" in listing
    assert "The kernels are from mine/." in chart_text("ablation")
    assert (
        timed["o0_first", 8]["run"] == timed["o1_second", 8]["run"] != timed["o0_first", 16]["run"]
    )
    rows = table("ablation")
    assert len(rows) == 4
    for row in rows:
        base, own = (timed[name, int(row["size"])] for name in ("o0_first", row["kernel"]))
        expected = base["seconds"] / own["seconds"]
        assert float(row["speedup over O0"]) == pytest.approx(expected, rel=1e-5)


def test_a_rerun_measures_only_what_changed(ladder, kernel):
    kernel(MATMUL + "    SETTINGS = 'tile.txt'", "mine/o2_third.py")
    Path("mine/tile.txt").write_text("32")
    first = points("ablation")
    assert points("ablation") == first
    kernel(MATMUL + "    # edited", "mine/helper.py")
    Path("mine/tile.txt").write_text("64")
    edited = points("ablation")
    assert remeasured(first, edited) == {"o1_second", "o2_third"}
    for path in Path("mine").glob("o[12]_*"):
        path.unlink()
    assert remeasured(edited, points("ablation", "--fresh")) == {"o0_first"}


def test_a_stored_verdict_dies_with_an_edit_to_any_file_that_the_kernel_read(kernel):
    kernel(
        "from pathlib import Path\nGAIN = float(Path('gain.txt').read_text())", "shared/gains.py"
    )
    body = "sys.path.append('shared')\nfrom gains import GAIN\n"
    kernel(body + "def gemm(a, b, c):\n    c[:] = GAIN * (a @ b)", "mine/o0_scaled.py")
    for name, text, status in (
        ("gain.txt", "1", 0),
        ("gain.txt", "2", 1),
        ("shared/gains.py", "GAIN = 1", 0),
    ):
        Path(name).write_text(text)
        run_json(
            "ablation", "--kernels", "mine", "--sizes", 8 + status, "--budget", 0.05, status=status
        )
    Path("shared/gains.py").write_text("GAIN = 1.5")
    run_json("ablation", "--kernels", "mine", "--sizes", 8, status=1)


def test_bad_kernels_cost_only_their_own_points(ladder, kernel):
    kernel(WRONG, "mine/o2_wrong.py")
    kernel("def gemm(a, b, c):\n    os.abort()", "mine/o3_crashes.py")
    kernel("def gemm(a, b, c):\n    time.sleep(99)", "mine/o4_hangs.py")
    kernel(f"def gemm(a, b, c):\n    c[:] = a @ b + ({AT_77})", "mine/o5_at_77.py")
    kernel(MATMUL, "mine/o10_last.py")
    points("ablation", "--sizes", "8,77", "--timeout", 4, status=1)
    rows = [row for row in table("ablation") if row["size"] == "8"]
    assert [row["source"] for row in rows] == ["measured"] * 2 + ["failed"] * 4 + ["measured"]
    assert [bool(row["time (ms)"]) for row in rows] == [True] * 2 + [False] * 4 + [True]
    assert chart_text("ablation").count("failed") == 8


def test_the_report_is_written_when_everything_fails(kernel):
    kernel("T = 1\nSWEEP = {'T': [1, 2]}\ndef gemm(a, b, c): pass", "mine/o0_wrong.py")
    points("all", status=1)
    for name in ("ablation", "scaling", "threads", "sweep"):
        assert {row["source"] for row in table(name)} == {"failed"}
    assert "O0 wrong failed, so it has no time." in Path("report/out/report.md").read_text()
    assert not list(Path("report/out").glob("*.svg"))


def test_an_extrapolation_sees_the_cliff_and_holds_the_real_time(kernel, monkeypatch):
    """The kernel takes 2.5 times as long a flop once one operand has outgrown its "cache"."""
    kernel(
        """
        HALVINGS, WHOLE = (39, 78, 155), 310
        def gemm(a, b, c):
            c[:] = a @ b
            is_timed = {*a.shape, *b.shape} & {*HALVINGS, WHOLE} and min(c.shape) > 1
            pace = 0.4 + 0.6 * (locals()[os.environ["REREAD"]].size == WHOLE**2)
            time.sleep(bool(is_timed) * pace * a.size * c.shape[1] / WHOLE**3)
        """,
        "mine/o0_slow.py",
    )
    for reread in "abc":
        forget_timings()
        monkeypatch.setenv("REREAD", reread)
        point = points("ablation", "--sizes", 310, "--budget", 0.15)["o0_slow", 310]
        assert point["source"] == table("ablation")[0]["source"] == "extrapolated"
        assert point["interval"][0] < point["seconds"] < point["interval"][1]
        assert point["seconds"] >= 1
    assert "extrapolated" in chart_text("ablation")
    real = points("ablation", "--sizes", 310, "--budget", 0.7)["o0_slow", 310]
    assert real["source"] == "measured" and real["seconds"] >= 1


def test_a_kernel_is_timed_in_the_worker_that_checked_it_and_levels_take_turns(kernel):
    for name in ("o0_a", "o1_b"):
        kernel(
            f"""
            shapes = set()
            FALLBACK = {'"o0_a", 70' if name == "o1_b" else None}
            def gemm(a, b, c):
                c[:] = a @ b
                shapes.add(a.shape + b.shape)
                if {AT_77}:
                    open("shapes", "a").write(f"{{len(shapes)}} ")
                    open("calls", "a").write("{name[-1]}")
                    time.sleep(0.01)
            """,
            f"mine/{name}.py",
        )
    timed = points("ablation", "--sizes", "8,77", "--budget", 0.5)
    assert min(map(int, Path("shapes").read_text().split())) > 90  # a quick check has a third
    assert len(re.findall("a+b+", Path("calls").read_text())) >= 3
    assert [timed["o1_b", size]["same_code_as"] for size in (8, 77)] == ["o0_a", None]


def test_a_disturbed_time_is_tried_again_and_else_left_out(ladder, monkeypatch):
    causes = ["busy"] * 4  # asked twice for each level
    monkeypatch.setattr(rounds, "disturbance", lambda *_: causes.pop() if causes else None)
    monkeypatch.setattr(scheduling, "falls_quiet", lambda threads: True)
    _, text = run_json("ablation", *QUICK, "--sizes", 8)
    assert (text.count(": disturbed"), text.count(", again"), "warning" in text) == (2, 1, False)
    assert {row["source"] for row in table("ablation")} == {"measured"}

    monkeypatch.setattr(rounds, "disturbance", lambda *_: "busy")
    _, text = run_json("ablation", *QUICK, "--sizes", 9)
    assert "some times were disturbed" in text
    assert {(row["source"], row["time (ms)"]) for row in table("ablation")} == {("disturbed", "")}
    assert chart_text("ablation").count("disturbed") == 2
    assert "(stored)" not in run_json("ablation", *QUICK, "--sizes", 9)[1]


def test_the_kernels_here_come_before_ours_and_a_copy_of_ours_is_called_ours(kernel):
    kernel(MATMUL, "cpu/o0_mine.py")
    shutil.copy(ROOT / "cpu/o1_reordered.py", "cpu")
    run_json("ablation", "--sizes", 8, "--budget", 0.02)
    assert "from cpu/, except for gemmladder's own O1 reordered." in chart_text("ablation")


def test_a_slow_compilation_is_no_hang(kernel):
    path = kernel("""
        from numba.extending import overload
        def pause(): ...
        @overload(pause)
        def compile_pause():
            time.sleep(5)
            return lambda: None
        slow = njit(lambda: pause())
        def gemm(a, b, c):
            slow()
            c[:] = a @ b
    """)
    run_json("bench", path, "--shape", 8, "--budget", 0.02, "--timeout", 4)


def test_a_sweep_sets_each_candidate_and_fails_the_wrong_ones(kernel):
    path = kernel("""
        STEP: int = 2
        DOUBLE = 2 * STEP
        SWEEP = {"STEP": [2, 3, 4]}
        def gemm(a, b, c):
            c[:] = a @ b + (DOUBLE == 6)
    """)
    run_json("sweep", path, "--sizes", 8, "--budget", 0.1, status=1)
    outcomes = {row["kernel"]: row["source"] for row in table("sweep")}
    assert outcomes == {
        "mine STEP=2": "measured",
        "mine STEP=3": "failed",
        "mine STEP=4": "measured",
    }


def test_a_killed_study_resumes_and_leaves_no_process(ladder, kernel):
    kernel(
        f"""
        def gemm(a, b, c):
            while {AT_77} and os.path.exists("stall"):
                open("stalled", "w").close()
                time.sleep(0.1)
            c[:] = a @ b
        """,
        "mine/o2_stalls.py",
    )
    Path("stall").touch()
    for how in (signal.SIGINT, signal.SIGKILL):
        command = [*UNDISTURBED, "ablation", *map(str, QUICK), "--sizes", "8,77"]
        process = subprocess.Popen(command, stderr=subprocess.PIPE)
        while not Path("stalled").exists():
            assert process.poll() is None
            time.sleep(0.1)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert b"Traceback" not in process.communicate()[1]
        _, left = psutil.wait_procs(children, timeout=5)
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
        Path("stalled").unlink()

    run_json("report")
    assert [row["source"] for row in table("ablation")] == ["measured"] * 3 + ["not run"] * 3
    Path("stall").unlink()
    assert run_json("ablation", *QUICK, "--sizes", "8,77")[1].count("(stored)") == 3


def test_a_kernel_edited_during_its_run_is_not_credited(kernel):
    edit = "open(__file__, 'a').write('#')"
    kernel(f"{edit}\ndef gemm(a, b, c):\n    c[:] = a @ b\n", "mine/o0_restless.py")
    assert {point["status"] for point in points("ablation").values()} == {"skipped"}


def test_names_stay_text(kernel):
    name = "=1+1 $x_2$ <b>|é&"
    run_json("ablation", kernel(MATMUL, f"{name}.py"), "--sizes", 8, "--budget", 0.1)
    assert table("ablation")[0]["kernel"] == f"'{name}"
    assert name in chart_text("ablation")
    row = Path("report/out/cpu_ablation.md").read_text().splitlines()[-1]
    assert row.startswith(r"| =1+1 \$x_2\$ \<b\>\|é\& |")
