"""Kernels in today's NKI, through each command that takes one."""

import json
import shutil
from pathlib import Path

import pytest

import gemmladder
from course import students
from support import ROOT, line_of, run, run_json

CURRENT = ROOT / "npu/current"
DOUBLE = """
import nki
import nki.language as nl

@nki.jit
def double(x):
    out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    rows = nl.ds(128 * nl.program_id(0), 128)
    nl.store(out[rows], nl.multiply(nl.load(x[rows]), 2.0))
    return out
"""


def test_a_wrong_kernel_fails_on_its_line():
    source = (CURRENT / "o4_transpose_once.py").read_text()
    Path("mine.py").write_text(source.replace("min(chunk, out_height - top)", "chunk"))
    failure = gemmladder.check("mine.py").failure
    assert (failure.kind, failure.line) == ("compile", line_of(Path("mine.py"), "nisa.nc_matmul"))
    assert "must have 128 partitions of" in failure.message


def test_a_profile_is_of_trn2_and_both_of_its_cores():
    Path("mine.py").write_text(DOUBLE)
    found = gemmladder.profile("mine.py", function="double", inputs="256x512")
    assert (found.chip, found.cores, found.hbm_read_bytes) == ("trn2", 2, 256 * 512 * 4)


def test_a_kernel_that_does_not_tell_the_cores_apart_gets_one():
    unused = "\ndef never_called():\n    return nl.program_id(0)\n"
    Path("mine.py").write_text(DOUBLE.replace("nl.program_id(0)", "0") + unused)
    assert gemmladder.profile("mine.py", function="double", inputs="128x512").cores == 1


def test_a_study_takes_the_ladder_of_the_api_and_the_chip_that_it_is_asked_for():
    for level in ("o4_isa.py", "current/o4_transpose_once.py"):
        Path("ladder/npu", level).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "npu" / level, Path("ladder/npu", level))
    flags = "--api", "current", "--chip", "trn1", "--sizes", 8
    point = run_json("ablation", "--kernels", "ladder", *flags)[0]["studies"][0]["points"][0]
    assert (point["kernel"]["name"], point["status"]) == ("o4_transpose_once", "passed")
    assert point["environment"]["device"] == "trn1, modelled"


def test_the_starter_is_in_the_assignments_api_and_grading_takes_it():
    text = students.assignment(("npu", 1, "psum"))
    Path("a.toml").write_text(text.replace("npu.dtypes", 'npu.api = "current"\nnpu.dtypes'))
    assert run("starter", "repo", "--assignment", "a.toml").returncode == 0
    for path in Path("repo/npu").glob("o*.py"):
        assert "import nki\n" in path.read_text()
    shutil.copy(CURRENT / "o4_transpose_once.py", "repo/npu/o1_x.py")
    result, _ = run_json("grade", "repo", "--assignment", "a.toml", "--jobs", 64)
    assert result["score"] == result["max_score"] == 1


FAKE_NKI = """
import os, pathlib
def simulate(kernel):
    raise OSError("simulating for " + os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"])
def jit(function):
    def launch(x):
        cores = os.environ["NEURON_LOGICAL_NC_CONFIG"]
        if folder := os.environ.get("NKI_ARTIFACTS_DIR"):
            pathlib.Path(folder).mkdir()
            pathlib.Path(folder, "kernel.neff").write_text(f"{x.shape} on {cores}")
        return x
    return launch
"""
SUMMARY = dict.fromkeys(["hbm_read_bytes", "hbm_write_bytes", "hardware_flops"], 8)
SUMMARY |= {"transpose_flops": 0, "hfu_estimated_percent": 0, "total_time": 42e-6}
FAKE_EXPLORER = f"""#!/bin/sh
[ "$1" = capture ] && echo "on $NEURON_LOGICAL_NC_CONFIG" > "${{5%.ntff}}_exec_2.ntff"
echo '{json.dumps({"model": SUMMARY})}'
"""


@pytest.fixture
def fake_sdk(tmp_path, monkeypatch):
    """A package and a profiler where the SDK's would be. They show how they are called."""
    for name, text in {
        "nki/__init__.py": FAKE_NKI,
        "nki/isa/__init__.py": "",
        "nki/language.py": "",
        "nki-0.7.0.dist-info/METADATA": "Name: nki\nVersion: 0.7.0\n",
        "neuron-explorer": FAKE_EXPLORER,
        "neuron0": "",
    }.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(text)
    (tmp_path / "site/neuron-explorer").chmod(0o755)
    for variable in ("PYTHONPATH", "PATH"):
        monkeypatch.setenv(variable, str(tmp_path / "site"), prepend=":")
    return tmp_path / "site"


def test_the_sdk_simulates_and_times_where_it_is_installed(fake_sdk, monkeypatch):
    Path("conv.py").write_text("import nki\ndef conv2d(X, W, bias): pass")
    result, text = run_json("check", "conv.py", "--simulate", status=1, env={"APART": "1"})
    assert "simulating for trn2" in text
    assert result["environment"]["libraries"]["nki"] == "0.7.0"

    monkeypatch.setattr("gemmladder.backends.nki.sdk.DEVICES", fake_sdk)
    monkeypatch.setattr("gemmladder.backends.nki.sdk.sdk_version", lambda api: "0.7.0")
    Path("mine.py").write_text(DOUBLE)
    layer = gemmladder.profile("mine.py", function="double", inputs="256x512", out="out")
    assert (layer.source, layer.latency_us) == ("measured", pytest.approx(42))
    assert Path("out/double_float32.neff").read_text() == "(256, 512) on 2"
    assert (Path("out/double_float32.ntff").read_text(), layer.cores) == ("on 2\n", 2)
