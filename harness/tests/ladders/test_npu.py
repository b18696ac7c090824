import subprocess
import sys

import pytest

from support import ROOT, run_json

NPU = ROOT / "npu"
LOWER = [NPU / "shifted_matmuls.py", *sorted(NPU.glob("o[0-4]_*.py"))]
LINE = "Running correctness test for conv2d kernel with "


def run_harness(*arguments):
    command = [sys.executable, NPU / "test_harness.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("level", LOWER, ids=lambda path: path.stem)
def test_level_is_right(level):
    result, _ = run_json("check", level)
    assert (result["track"], result["dtype"]) == ("npu", "float32,float16")
    assert len(result["notes"]) == (level.stem == "shifted_matmuls")


def test_o5_is_the_default_and_takes_any_shape():
    done = run_harness("--simulate", "--test_maxpool", "--ragged", "--bfloat16", "--seed", "7")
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


@pytest.mark.parametrize("name", ["conv_npu.py", "conv2d.py"])
def test_a_course_file_in_the_current_folder_is_found(tmp_path, name):
    source = (NPU / "o4_isa.py").read_text().replace("nl.float32", "nl.float16")
    (tmp_path / name).write_text(source)
    done = run_harness()
    assert done.returncode == 1
    assert f"{LINE}smaller images...Failed 😢" in done.stdout
    assert f"FAILED {name}: a PSUM tensor can only be fp32 or int32" in done.stdout
