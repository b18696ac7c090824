"""npu/patterns and its harness: right kernels pass and gain, and wrong ones do not pass."""

import csv
import itertools
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gemmladder.operations.reference.cases import STAGES
from support import NKI, ROOT, line_of, run_here, run_json

PATTERNS = ROOT / "npu/patterns"
# What the model gives AWS's fully optimised kernel. docs/students/patterns.md says where that is.
AWS_MODELLED_US = 7274
LEAST_GAINS = {
    "activation/o1_folded": 1.5,
    "attention/o1_fused": 1.4,
    "attention/o3_pipelined": 1.4,
    "fusion/o1_one_pass": 1.5,
    "indexing/strided/o1_on_chip": 10,
    "indexing/transpose/o1_on_chip": 10,
    "matmul/o5_hoisted": 1.2,
    "matmul/o6_blocked": 1.5,
    "pipelining/direct/o1_outside": 1.3,
    "pipelining/overlap/o1_small_tiles": 1.2,
    "pipelining/ranges/o1_affine": 1.3,
    "reduce/sum/o1_all_partitions": 1.8,
    "softmax/o1_folded": 1.3,
    "stationary/o1_matrix": 1.8,
    "trn2/dma_transpose/o1_on_load": 1.3,
    "trn2/double_row/o1_double": 1.7,
    "trn2/two_cores/o1_split": 1.7,
}
REFERENCE = """
ONE_TILE, MANY_TILES, RAGGED = ["2x4 by=3.0"], ["4x8 by=3.0"], ["1x3 by=0.5"]
PROFILE = "128x64 by=2.0"
def scaled(x, by):
    return x * by
"""
KERNEL = f"""{NKI}
from _helper import SIGN
@nki.jit
def scaled(x, by):
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    nl.store(out, nl.load(x) * by * SIGN)
    return out
"""


def run_patterns(*flags, status, env=None):
    """Each kernel's outcome by its name, and the text that was printed."""
    command = [sys.executable, ROOT / "npu/test_harness.py", "--patterns", "--json", *flags]
    if env:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    else:
        done = run_here(*command[1:])
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    kernels = json.loads(done.stdout).get("kernels", [])
    return {
        f"{one['pattern']}/{one['check']['kernel']['name']}": one for one in kernels
    }, done.stderr


def write_pattern(folder, **files):
    Path(folder).mkdir(parents=True)
    for name, source in files.items():
        Path(folder, f"{name}.py").write_text(source)


def test_every_pattern_passes_and_shows_its_gain():
    found, text = run_patterns(status=0)
    files = {path for path in PATTERNS.rglob("*.py") if path.name != "reference.py"}
    assert {PATTERNS / f"{name}.py" for name in found} == files
    assert text.count("latency") == 1
    short = {name for name, one in found.items() if tuple(one["check"]["stages"]) != STAGES}
    assert short == {"matmul/o1_one_tile", "matmul/o2_isa", "matmul/o3_tiled"}
    assert not [
        one["check"]["notes"] for one in found.values() if one["layer"] and one["check"]["notes"]
    ]

    assert not {name for name, least in LEAST_GAINS.items() if found[name]["gain"] < least}
    assert found["pipelining/declaration/o1_inside"]["caveat"] in text
    blocked = found["matmul/o6_blocked"]["layer"]
    assert blocked["model_flops"] == 2 * 4096 * 8192 * 8192
    assert blocked["latency_us"] <= AWS_MODELLED_US
    tensor = 2048 * 4096 * 4
    for name, reads, writes in (("o0_two_passes", 3, 2), ("o1_one_pass", 2, 1)):
        layer = found[f"fusion/{name}"]["layer"]
        assert (layer["hbm_read_bytes"], layer["hbm_write_bytes"]) == (
            reads * tensor,
            writes * tensor,
        )


# The kernel, an edit, and then the kind of failure and a phrase that it must print.
FAULTS = [
    ("matmul/o4_masked", "moving[b_k < K]", "moving", "undefined", "1x1"),
    ("matmul/o6_blocked", "CK_N), nl.float32)", "CK_N), nl.float16)", "precision", "8:float32"),
    ("matmul/o0_numpy", "E_N], np.float32)", "E_N], b.dtype)", "precision", "384x256:float16"),
    ("maxpool/masked", "-math.inf", "0", "wrong", "in the last two axes"),
    ("softmax/o1_folded", "bias=bias, ", "", "not-finite", "from 1000 to 1040"),
    ("reduce/sum/o1_all_partitions", "total += ", "total[...] = ", "compile", "256x4096"),
    ("trilinear/spmd", "(other < depth)", "(other < depth - 1)", "wrong", "256x2x16x4"),
    ("fusion/o1_one_pass", "x.shape, x.dtype", "x.shape, nl.float32", "wrong", "not float16"),
    ("pipelining/direct/o1_outside", "copies * TILE_BYTES", "2**20", "compile", "out of bound"),
    ("indexing/transpose/o1_on_chip", "def transpose", "def _turn", "error", "no function"),
]  # fmt: skip


def test_wrong_kernels_fail_and_a_new_pattern_passes_beside_them():
    for number, (name, old, new, _, _) in enumerate(FAULTS):
        source = (PATTERNS / f"{name}.py").read_text()
        assert old in source
        write_pattern(f"mine/{number}", edited=source.replace(old, new))
        shutil.copy((PATTERNS / name).with_name("reference.py"), f"mine/{number}")
    # They differ only in a helper of the same name, and the first ends its worker.
    for name, sign in (("dies", "__import__('os')._exit(3)"), ("minus", -1), ("plus", 1)):
        write_pattern(f"mine/{name}", reference=REFERENCE, new=KERNEL, _helper=f"SIGN = {sign}")

    found, text = run_patterns("--kernel", "mine", status=1)
    for number, (name, _, _, kind, phrase) in enumerate(FAULTS):
        outcome = found[f"{number}/edited"]
        failure = outcome["check"]["failure"]
        assert (name, failure["kind"], outcome["layer"]) == (name, kind, None)
        assert phrase in " ".join([failure["message"], *failure["details"]]), name
    line = line_of(Path("mine/5/edited.py"), "total[...]")
    assert f"mine/5/edited.py, line {line}" in text
    assert found["dies/new"]["check"]["failure"]["kind"] == "exit"
    assert found["minus/new"]["check"]["failure"]["kind"] == "wrong"
    assert found["plus/new"]["layer"]["hbm_read_bytes"] == 128 * 64 * 4
    assert "1 of 13 kernels passed" in text


def test_the_report_has_the_matmul_ladder_and_reuses_its_results():
    write_pattern("mine", o0_empty="def conv2d(X, W, bias):\n    raise NotImplementedError")
    names = ("reference", "o0_numpy", "o2_isa", "o3_tiled")
    files = {name: (PATTERNS / f"matmul/{name}.py").read_text() for name in names}
    files["reference"] += 'PROFILE = "256x128:bfloat16 256x1024:bfloat16"'
    files["o4_wrong"] = files["o3_tiled"].replace("K // TILE_K", "1")
    write_pattern("mine/patterns/matmul", **files)
    run_json("all", "--kernels", "mine", "--sizes", 16, status=1)
    with Path("report/out/npu_matmul.csv").open(encoding="utf-8") as file:
        right, wrong = csv.DictReader(file)
    assert (right["kernel"], right["source"], wrong["source"]) == ("o3_tiled", "modelled", "failed")
    assert right["size"] == "128×1024×256"
    flops = 1e6 * float(right["GFLOP/s"]) * float(right["time (ms)"])
    assert flops == pytest.approx(2 * 128 * 1024 * 256, rel=1e-4)
    assert "The matmul ladder" in Path("report/out/report.md").read_text(encoding="utf-8")

    stored = set(Path("report/results").rglob("*.json"))
    run_json("all", "--kernels", "mine", "--sizes", 16, status=1)
    assert set(Path("report/results").rglob("*.json")) == stored


def test_the_sdk_simulates_a_kernel_on_its_grid():
    write_pattern("site/neuronxcc", __init__="")
    simulate = "def simulate_kernel(kernel, x, by):\n    raise OSError(f'{kernel} {x.shape} {by}')"
    write_pattern("site/neuronxcc/nki", __init__=simulate)
    write_pattern("site/neuronx_cc-2.21.0.dist-info")
    Path("site/neuronx_cc-2.21.0.dist-info/METADATA").write_text(
        "Name: neuronx-cc\nVersion: 2.21.0"
    )
    kernel = """import neuronxcc.nki
def launch_grid(x, by):
    return len(x), 5
class scaled:
    def __class_getitem__(cls, grid):
        return f"grid {grid}"
"""
    write_pattern("mine", reference=REFERENCE, kernel=kernel)
    path = os.pathsep.join([str(Path("site").resolve()), os.environ.get("PYTHONPATH", "")])
    _, text = run_patterns("--kernel", "mine", "--simulate", status=1, env={"PYTHONPATH": path})
    assert "OSError: grid (2, 5) (2, 4) 3.0" in text


def test_the_references_that_are_not_one_line_agree_with_plain_loops():
    x = np.random.default_rng(0).standard_normal((2, 3, 4, 5))
    pooled = runpy.run_path(str(PATTERNS / "maxpool/reference.py"))["maxpool"](x[0])
    assert pooled.shape == (3, 2, 3)
    for c, i, j in np.ndindex(pooled.shape):
        window = x[0, c, max(0, 2 * i - 1) : 2 * i + 2, max(0, 2 * j - 1) : 2 * j + 2]
        assert pooled[c, i, j] == window.max()

    doubled = runpy.run_path(str(PATTERNS / "trilinear/reference.py"))["upsample"](x)
    assert doubled.shape == (2, 6, 8, 10)
    for place in np.ndindex(doubled.shape[1:]):
        neighbours = [
            [(n // 2, 0.75), (min(max(n // 2 + (1 if n % 2 else -1), 0), size - 1), 0.25)]
            for n, size in zip(place, x.shape[1:], strict=True)
        ]
        corners = itertools.product(*neighbours)
        wanted = sum(x[:, d, h, w] * a * b * c for (d, a), (h, b), (w, c) in corners)
        assert doubled[(slice(None), *place)] == pytest.approx(wanted)


def test_results_are_stored_until_the_reference_changes():
    write_pattern("mine", reference=REFERENCE, new=KERNEL, _helper="SIGN = 1")
    first, _ = run_patterns("--kernel", "mine", status=0)
    assert len(list(Path("report/results/npu").glob("*.json"))) == 2
    assert run_patterns("--kernel", "mine", status=0)[0] == first
    Path("mine/reference.py").write_text(REFERENCE.replace("x * by", "x * -by"))
    run_patterns("--kernel", "mine", status=1)


def test_what_is_not_a_pattern_is_refused():
    write_pattern("empty")
    write_pattern("unjudged", kernel="")
    write_pattern("alone", reference=REFERENCE)
    write_pattern("odd", reference=REFERENCE, kernel="HANDLES = 'most'")
    for place, phrase in {
        "absent": "cannot read absent",
        "empty": "holds no patterns",
        "unjudged/kernel.py": "holds no reference.py",
        "alone": "no kernel file beside it",
        "alone/reference.py": "is a reference",
        "odd": "HANDLES must be",
    }.items():
        assert phrase in run_patterns("--kernel", place, status=2)[1]
    assert "do not go with --patterns" in run_patterns("--only-perf", status=2)[1]
