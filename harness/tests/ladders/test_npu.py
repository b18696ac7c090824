import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

from gemmladder.calls import dtype_named
from gemmladder.emulators.nki import stand_in
from gemmladder.emulators.nki.session import session
from gemmladder.operations.conv2d.cases import ODD, RAGGED, SMALL, case
from gemmladder.operations.conv2d.operation import CONV2D
from gemmladder.operations.judging import judge
from support import ROOT, run_here, run_json

NPU = ROOT / "npu"
LOWER = [NPU / "shifted_matmuls.py", *sorted(NPU.glob("o[0-4]_*.py"))]
LINE = "Running correctness test for conv2d kernel with "


def run_harness(*arguments):
    return run_here(NPU / "test_harness.py", *arguments)


def attempt(kernel, chosen, *pool, declared=None):
    inputs = chosen.inputs(np.random.default_rng(0))
    output = kernel(*(tensor.astype(dtype_named(inputs.dtype)) for tensor in inputs.tensors), *pool)
    return judge(CONV2D, inputs, [output.astype(np.float32)], declared)


@pytest.mark.parametrize("level", LOWER, ids=lambda path: path.stem)
def test_level_is_right_on_small_and_odd_images(level, monkeypatch):
    warnings = []
    stand_in.install()
    monkeypatch.setattr(session, "on_warning", warnings.append)
    conv2d = runpy.run_path(str(level))["conv2d"]
    for shape in (SMALL[-1]._replace(batch=2), *ODD):
        for dtype in ("float32", "float16", "bfloat16"):
            trial = attempt(conv2d, case(shape, dtype))
            assert (trial.failure, trial.needs_loose_bound) == (None, False)
    assert not warnings


def test_a_level_passes_the_whole_check():
    result, _ = run_json("check", NPU / "o3_row_chunks.py")
    assert (result["track"], result["dtype"], result["notes"]) == ("npu", "float32,float16", [])
    assert list(result["stages"].values()) == [True] * 4


def test_o5_is_the_default_and_takes_any_shape():
    done = run_harness("--simulate", "--test_maxpool", "--ragged", "--seed", "7")
    assert done.returncode == 0, done.stdout
    assert done.stdout.splitlines()[:6] == [
        f"{LINE}smaller images...Passed 😎",
        f"{LINE}larger images...Passed 😇",
        f"{LINE}larger images + bias...Passed 😍",
        f"{LINE}larger images + bias + maxpool...Passed 😍",
        f"{LINE}odd heights...Passed 😍",
        f"{LINE}ragged shapes...Passed 😍",
    ]
    assert "o5_fused.py" in done.stdout
    assert ", line " not in done.stdout  # no warnings
    assert done.stdout.count("Performance test passed") == 4


def test_winograd_is_right_only_by_the_bound_that_it_declares(monkeypatch):
    stand_in.install()
    monkeypatch.syspath_prepend(NPU)
    kernel = runpy.run_path(str(NPU / "o6_winograd.py"))["fused_conv2d_maxpool"]

    for shape in (ODD[1], RAGGED[2], RAGGED[3], RAGGED[3]._replace(pool=2)):
        for dtype, data in itertools.product(("float32", "bfloat16"), ("signed", "integer")):
            trial = attempt(kernel, case(shape, dtype, data), shape.pool, declared="winograd")
            assert (trial.failure, trial.needs_loose_bound) == (None, False)
    sparse = case(SMALL[0]._replace(batch=1), "float32", "sparse", has_bias=False)
    assert attempt(kernel, sparse, 1, declared="winograd").failure is None
    assert attempt(kernel, sparse, 1).failure


def test_the_taller_tile_is_right_only_by_its_own_bound_which_still_sees_small_faults(monkeypatch):
    stand_in.install()
    monkeypatch.syspath_prepend(NPU)
    kernel = runpy.run_path(str(NPU / "o7_winograd_4.py"))["fused_conv2d_maxpool"]
    for shape in (ODD[1], RAGGED[2], RAGGED[3], RAGGED[3]._replace(pool=2)):
        for dtype, data in itertools.product(("float32", "bfloat16"), ("signed", "integer")):
            trial = attempt(kernel, case(shape, dtype, data), shape.pool, declared="winograd4")
            assert (trial.failure, trial.needs_loose_bound) == (None, False)

    def rounded_to_16_bits(x, w, bias, pool):
        return kernel(x.astype(np.float16).astype(np.float32), w, bias, pool)

    def without_one_weight(x, w, bias, pool):
        w = w.copy()
        w[5, 7, 1, 2] = 0
        return kernel(x, w, bias, pool)

    shape = SMALL[-1]._replace(batch=1)
    sparse, integers = (case(shape, "float32", data) for data in ("sparse", "integer"))
    assert attempt(kernel, sparse, 1, declared="winograd4").failure is None
    assert attempt(kernel, integers, 1, declared="winograd").failure
    assert attempt(rounded_to_16_bits, sparse, 1, declared="winograd4").failure
    assert attempt(without_one_weight, integers, 1, declared="winograd4").failure


def test_o5_is_right_in_bfloat16(monkeypatch):
    stand_in.install()
    monkeypatch.syspath_prepend(NPU)
    kernel = runpy.run_path(str(NPU / "o5_fused.py"))["fused_conv2d_maxpool"]
    for shape in (SMALL[-1]._replace(batch=2), *ODD, *RAGGED, RAGGED[2]._replace(pool=2)):
        for data in ("signed", "integer"):
            trial = attempt(kernel, case(shape, "bfloat16", data), shape.pool)
            assert (trial.failure, trial.needs_loose_bound) == (None, False)


@pytest.mark.parametrize("name", ["conv_npu.py", "conv2d.py"])
def test_a_course_file_in_the_current_folder_is_found(tmp_path, name):
    source = (NPU / "o4_isa.py").read_text().replace("nl.float32", "nl.float16")
    (tmp_path / name).write_text(source)
    done = run_harness()
    assert done.returncode == 1
    assert f"{LINE}smaller images...Failed 😢" in done.stdout
    assert f"FAILED {name}: a PSUM tensor can only be fp32 or int32" in done.stdout


def test_modelled_levels_are_ranked_only_where_their_intervals_are_apart():
    levels = [ROOT / "npu" / f"{name}.py" for name in ("o5_fused", "o6_winograd", "o7_winograd_4")]
    document, _ = run_json("bench", *levels, "--dtype", "float32")
    verdicts = {
        (Path(one["kernel"]).stem, Path(one["over"]).stem): one["verdict"]
        for one in document["comparisons"]
    }
    assert verdicts["o6_winograd", "o5_fused"] == "within noise"
    assert verdicts["o7_winograd_4", "o5_fused"] == "faster"
    assert not document["fastest"]
