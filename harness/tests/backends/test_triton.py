"""Triton kernels through `check`, `profile`, `emulate`, the API and `grade`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from backends.test_gpu import FAKE_CUPY
from course import students
from gemmladder.kernels import triton_versions
from support import ROOT, line_of, run, run_json

needs_triton = pytest.mark.skipif(
    bool(triton_versions.why_unavailable()), reason="it needs [triton]"
)

IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"
DOUBLE = """
import torch
from jaxtyping import Float32

SIZES = {"n": (1, 300)}
PROFILE = {"n": 300}

def double(x: Float32[torch.Tensor, "n"]) -> Float32[torch.Tensor, "n"]:
    return 2 * x
"""
TUNED = """
CONFIGS = [triton.Config({"BLOCK": block}, num_warps=1) for block in (512, 32)]

@triton.autotune(CONFIGS, key=["n"])
@triton.jit
def kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.zeros_like(x)
        kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
        return out

double = Double.apply
"""


@pytest.fixture
def check(tmp_path):
    """Checks TUNED with one edit, against a reference in PyTorch."""

    def check(old="", new="", *flags, status=1):
        assert old in TUNED
        Path("reference.py").write_text(DOUBLE)
        Path("mine.py").write_text(IMPORTS + TUNED.replace(old, new))
        return run_json("check", "mine.py", "--seed", 0, *flags, status=status)[0]

    return check


@needs_triton
def test_an_autograd_function_passes_and_pytorchs_share_is_noted(check):
    assert not check(status=0)["notes"]
    (note,) = check("return out", "return out + 0", status=0)["notes"]
    assert "done by PyTorch" in note and "add" in note


@needs_triton
def test_a_configuration_that_would_lose_is_checked_too(check):
    failure = check('len(x), meta["BLOCK"]', "len(x), 512")["failure"]
    assert "BLOCK=32" in " ".join(failure["details"])


@needs_triton
@pytest.mark.both_tritons
def test_a_kernel_that_autotuning_would_add_up_twice_fails_until_it_is_reset(check):
    failure = check("tl.store(", "tl.atomic_add(")["failure"]
    assert "reset_to_zero" in " ".join(failure["details"])
    reset = TUNED.replace('key=["n"]', 'key=["n"], reset_to_zero=["out"]')
    check(TUNED, reset.replace("tl.store(", "tl.atomic_add("), status=0)


@needs_triton
@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ("x + at, mask=at < n", "x + at", "out-of-bounds", "of `x`"),
        ("x + at, mask=at < n", "x + at, mask=at < n.to(tl.int64)", "compile", "'to'"),  # at n = 1
        ("(x, out, len(x))", "(x.cpu(), out, len(x))", "launch", "CPU tensor"),
    ],
)  # fmt: skip
@pytest.mark.both_tritons
def test_a_fault_names_its_line_of_python(old, new, kind, words, check):
    failure = check(old, new)["failure"]
    assert (failure["kind"], failure["line"]) == (kind, line_of(Path("mine.py"), new))
    assert words in failure["message"]


@needs_triton
@pytest.mark.parametrize(
    ("result", "words"),
    [("out.double()", "in torch.float64, not float32"), ("out.cpu().numpy()", "on the CPU")],
)
def test_a_result_must_be_on_the_device_and_no_wider_than_the_references(result, words, check):
    failure = check("return out", f"return {result}")["failure"]
    assert failure["kind"] == "wrong" and words in failure["message"]


@needs_triton
def test_a_grid_that_is_too_tall_only_at_the_timed_shape_fails(check):
    """Only the second configuration's is, and no shape that long is run."""
    lists = f'ONE_TILE = MANY_TILES = RAGGED = ["300"]\nPROFILE = "{2**24}"\n'
    Path("long.py").write_text(f"{lists}def double(x):\n    return 2 * x")
    on_y = TUNED.replace("program_id(0)", "program_id(1)").replace("meta: (", "meta: (1, ")
    on_y = on_y.replace("(512, 32)", "(512, 256)")
    failure = check(TUNED, on_y, "--reference", "long.py")["failure"]
    assert failure["kind"] == "launch" and "(1, 65536, 1)" in failure["message"]


@needs_triton
def test_tf32_is_blamed_only_where_it_is_used(check):
    details = " ".join(check("2 * tl.load", "2.0002 * tl.load")["failure"]["details"])
    assert "less precision" in details and "TF32" not in details
    source = (ROOT / "gpu/triton/o1_dot.py").read_text()
    Path("dot.py").write_text(source.replace('DTYPE = "float16"', ""))
    failure = run_json("check", "dot.py", "--seed", 0, status=1)[0]["failure"]
    assert "Rounding to TF32" in " ".join(failure["details"])


@needs_triton
def test_a_profile_counts_by_line_the_configuration_that_wins_at_its_shape():
    path = ROOT / "gpu/triton/o5_autotuned.py"
    small, large = (
        run_json("profile", path, "--gpu", "a100", "--shape", size)[0] for size in (128, 4096)
    )
    assert "BLOCK_M=64" in small["notes"][0] and "BLOCK_M=128" in large["notes"][0]
    counters = large["counters"]
    (multiplying,) = (line for line in counters["lines"] if line["tensor_instructions"])
    assert multiplying["line"] == line_of(path, "tl.dot(")
    assert multiplying["fmas"] == counters["work"]
    assert counters["launches"][0]["grid"][0] <= 4  # of 256 × 256, in the large tiles


@needs_triton
def test_a_launcher_of_one_tuple_is_taken_and_its_files_benchmark_is_not_run(check):
    ending = """
def custom_kernel(data):
    x, out = data
    return out.copy_(Double.apply(x))

@triton.testing.perf_report(triton.testing.Benchmark(["n"], [1], "line", [1], ["a"], "", {}))
def benchmark(n, line):
    raise SystemExit

benchmark.run()
"""
    check("double = Double.apply", ending, "--function", "custom_kernel", status=0)


@needs_triton
def test_the_report_keeps_a_triton_ladder_in_a_part_of_its_own():
    ladder = Path("mine/triton")
    ladder.mkdir(parents=True)
    shutil.copy(ROOT / "gpu/triton/o1_dot.py", ladder)
    for suffix in ("py", "cu"):
        shutil.copy(ROOT / f"gpu/o2_shared_tiles.{suffix}", ladder.parent)
    run_json("all", "--kernels", "mine", "--sizes", 128, "--out", "out")
    page = Path("out/report.html").read_text()
    assert "GEMM on the GPU" in page and "GEMM in Triton on the GPU" in page
    tables = [Path(f"out/gpu_{part}ablation.csv") for part in ("", "triton_gemm_")]
    assert ["o1_dot" in table.read_text() for table in tables] == [False, True]


@needs_triton
def test_on_a_device_the_launcher_is_timed_on_tensors_too(tmp_path):
    """The device is a fake with a fixed clock, so this shows only that the path is whole."""
    site = tmp_path / "site"
    site.mkdir()
    (site / "cupy.py").write_text(FAKE_CUPY)
    (site / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0")
    (site / "nvidia-smi").chmod(0o755)
    level = (ROOT / "gpu/triton/o1_dot.py").read_text().replace(", c: torch.Tensor) -> None", ")")
    allocating = "    c = torch.empty(M, N, device=a.device)\n    product["
    Path("mine.py").write_text(level.replace("    product[", allocating) + "    return c\n")
    env = {"PYTHONPATH": str(site), "PATH": f"{site}:{os.environ['PATH']}"}
    timing, _ = run_json("bench", "mine.py", "--shape", 32, env=env)
    assert (timing["source"], timing["seconds"]) == ("measured", pytest.approx(0.008))


@needs_triton
def test_grading_replays_triton_and_gives_nothing_for_pytorchs_work():
    level = (ROOT / "gpu/triton/o1_dot.py").read_text().replace('DTYPE = "float16"', "")
    level = level.replace("right, sums)", 'right, sums, input_precision="ieee")')
    by_library = level[: level.index("    product[")] + "    c.copy_(a.float() @ b.float())\n"
    students.write(Path("class"), {"ann/gpu/o1_x.py": level, "bo/gpu/o1_x.py": by_library})
    Path("a.toml").write_text(students.assignment(("gpu", 1, "shared_tiles")))
    (right,), (wrong,) = (
        run_json("grade", f"class/{name}", "--assignment", "a.toml", "--jobs", 64)[0]["items"]
        for name in ("ann", "bo")
    )
    assert right["status"] == "passed", right
    assert wrong["status"] == "failed" and "leaves the work to PyTorch" in wrong["reason"], wrong


@needs_triton
def test_a_script_models_what_it_has_no_time_for_and_may_not_read_it():
    script = Path("large.py")
    timing = "print(triton.testing.do_bench(lambda: double(x)))\n"
    script.write_text(
        f"{IMPORTS}{TUNED}x = torch.rand(2**28, device='cuda')\n{timing}print(double(x).sum())\n"
    )
    done = run("emulate", "--timeout", 1, "--gpu", "a100", script)
    assert done.returncode == 2
    assert "not computed" in done.stderr and "--timeout" in done.stderr
    at_the_datasheets_speed = 3 * 2**30 / 1555e6  # a fill, a read and a write
    assert 1 < float(done.stdout) / at_the_datasheets_speed < 1.4


@needs_triton
@pytest.mark.both_tritons
def test_the_api_takes_a_live_launcher():
    script = Path("live.py")
    Path("reference.py").write_text(DOUBLE)
    launcher = "def twice(x):\n    return double(x)\n"
    check = "import gemmladder\nprint(bool(gemmladder.check(twice, reference='reference.py')))\n"
    script.write_text(IMPORTS + TUNED + launcher + check)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout.split() == ["True"], done.stderr


@needs_triton
@pytest.mark.both_tritons
def test_pytorch_and_triton_behave_as_on_a_gpu():
    cases = ROOT / "harness/tests/emulators/cuda/triton_cases.py"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        cases,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("installed", "words"),
    [
        ({"torch": "2.9.0"}, "needs Triton and PyTorch"),
        ({"torch": "2.4", "triton": "3.0.0"}, "not 3.0.0"),
    ],
)
def test_without_a_triton_that_it_knows_the_command_to_install_one_is_given(
    installed, words, monkeypatch
):
    monkeypatch.setattr(triton_versions, "versions", lambda: installed)
    _, text = run_json("check", ROOT / "gpu/triton/o1_dot.py", status=2)
    assert words in text and "pip install '.[triton]'" in text


def test_the_range_that_is_allowed_is_the_one_that_is_installed_and_tested():
    (oldest_major, oldest_minor), (major, minor) = triton_versions.VERSIONS
    oldest = f"{oldest_major}.{oldest_minor}"
    assert f"triton>={oldest},<{major}.{minor + 1};" in (ROOT / "pyproject.toml").read_text()
    assert f"triton=={oldest}.0" in (ROOT / ".ci/run").read_text()
    assert f"triton=={major}.{minor}." in (ROOT / ".ci/constraints.txt").read_text()
