"""Faulty convolutions are our own levels, with one edit each."""

from pathlib import Path

import numpy as np
import pytest

import gemmladder
from gemmladder.backends.nki import sdk
from gemmladder.backends.nki.options import NkiOptions
from gemmladder.errors import HarnessError
from gemmladder.operations.cases import Stage
from gemmladder.operations.conv2d import cases, crossings
from gemmladder.operations.conv2d.cases import SMALL, case
from gemmladder.operations.conv2d.operation import CONV2D
from gemmladder.operations.conv2d.reference import reference
from gemmladder.operations.judging import judge
from support import NKI, ROOT, line_of, run, run_json


def edited(level, old, new):
    source = next((ROOT / "npu").glob(f"{level}_*.py")).read_text()
    assert old in source
    Path("mine.py").write_text(source.replace(old, new))
    return Path("mine.py")


FAULTS = {
    "no bias": ("o4", "total, bias_tile,", "total, 0.0,", "wrong", "but for the bias"),
    "flipped filter": ("o4", "y + i, x + j", "y + j, x + i", "wrong", "every channel"),
    "one image": ("o4", "X[b, c", "X[0, c", "wrong", "image 1"),
    "half weights": ("o4", "dtype=W.dtype", "dtype=nl.float16", "wrong", "in float32"),
    "no last chunk": (
        "o4",
        "math.ceil(out_height / rows)",
        "out_height // rows",
        "undefined",
        "69",
    ),
    "unmasked load": ("o4", ", mask=top + y_in < height", "", "compile", "Out-of-bound"),
    "always float32": ("o4", "X.dtype, buffer", "nl.float32, buffer", "wrong", "not float16"),
    "min pool": ("o5", "nl.maximum", "nl.minimum", "wrong", "pool 2"),
    "no jit": ("o4", "@nki.jit", "", "compile", "outside of NKI kernels"),
    "misspelt": ("o4", "nl.load(source", "nl.lod(source", "error", "Did you mean load?"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_caught(fault):
    *edit, kind, phrase = FAULTS[fault]
    result = gemmladder.check(edited(*edit))
    assert result.failure.kind == kind
    assert phrase in str(result)


def test_a_compile_error_names_its_line_before_anything_runs():
    path = edited("o4", "BANK // out_width", "BANK // 14")  # too many rows only when wide
    result, _ = run_json("check", path, status=1)
    assert (result["calls"], result["failure"]["line"]) == (0, line_of(path, "nl.zeros"))


def test_partial_sums_in_the_input_dtype_pass_with_a_warning():
    path = edited("o4", "nl.float32, buffer=nl.psum", "X.dtype")
    for dtype, warnings in (("float32", 0), ("float16", 1), ("bfloat16", 1)):
        notes = gemmladder.profile(path, dtype=dtype).notes
        assert sum("looser bound" in note for note in notes) == warnings


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("declared", [None, "winograd"])
def test_a_dropped_bias_is_outside_even_the_loose_bound(dtype, declared):
    inputs = case(SMALL[-1]._replace(batch=1), dtype).inputs(np.random.default_rng(0))
    right, bias = reference(inputs).expected, inputs.tensors[2]
    assert judge(CONV2D, inputs, [right])[2:] == (None, None, 0, False)
    for channel in range(0, len(bias), 37):
        wrong = right.copy()
        wrong[0, channel] -= bias[channel]
        assert judge(CONV2D, inputs, [wrong], declared).failure


def test_numpy_in_place_of_a_kernel_fails():
    Path("mine.py").write_text(NKI + (ROOT / "npu/shifted_matmuls.py").read_text())
    assert "launched no NKI kernel" in run_json("check", "mine.py", status=1)[1]


def test_a_gap_in_the_emulator_exits_2():
    path = edited("o4", "nisa.nc_transpose(", "nisa.dropout(")
    assert "does not implement neuronxcc.nki.isa.dropout" in run_json("check", path, status=2)[1]


SCRIPT = """
import logging, sys
logging.disable(logging.OFF)

@nki.jit
def twice(x):
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    nl.store(out, nl.load(x) * 2)
    return out

if __name__ == "__main__":
    print(sys.argv[2:], twice(np.ones((int(sys.argv[1]), 2), np.float32)).sum())
    sys.exit(7)
"""


def test_emulate_passes_on_arguments_and_exit_status():
    Path("script.py").write_text(NKI + SCRIPT)
    done = run("emulate", "--chip", "trn2", "script.py", 3, "--json", "--debug", "--help")
    assert (done.returncode, done.stdout) == (7, "['--json', '--debug', '--help'] 12.0\n")
    done = run("emulate", "script.py", 129)
    assert done.returncode == 1
    assert f"script.py, line {line_of(Path('script.py'), 'nl.load')}: number of" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def fake_sdk(tmp_path):
    """A package where the SDK would be, which shows how it was called and runs nothing."""

    def install(version):
        site = tmp_path / "site"
        (site / "neuronxcc/nki").mkdir(parents=True)
        (site / "neuronxcc/__init__.py").touch()
        (site / "neuronxcc/nki/__init__.py").write_text(
            "def simulate_kernel(kernel, *args):\n    raise OSError(f'simulating {args[0].shape}')"
        )
        info = site / f"neuronx_cc-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: neuronx-cc\nVersion: {version}\n")
        return site

    return install


def test_a_compiler_that_has_dropped_classic_nki_is_named(monkeypatch, tmp_path):
    (tmp_path / "neuronx_cc-2.29.0.dist-info").mkdir()
    (tmp_path / "neuronx_cc-2.29.0.dist-info/METADATA").write_text("Version: 2.29.0\n")
    (tmp_path / "neuron0").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sdk, "DEVICES", tmp_path)
    with pytest.raises(HarnessError, match=r"neuronx-cc 2\.29\.0 cannot run classic"):
        sdk.choose_route(NkiOptions())


def test_the_sdk_is_used_where_it_is_installed(fake_sdk):
    Path("mine.py").write_text("import neuronxcc.nki\ndef conv2d(X, W, bias): pass")
    env = {"PYTHONPATH": str(fake_sdk("2.21.33363.0"))}
    result, text = run_json("check", "mine.py", "--simulate", env=env, status=1)
    assert "simulating (4, 128, 32, 16)" in text
    assert result["environment"]["libraries"]["neuronx-cc"] == "2.21.33363.0"
    assert "emulator" in run_json("check", "mine.py", "--emulate", env=env, status=1)[0]["runs_on"]


@pytest.mark.parametrize(
    ("version", "device", "flags", "outcome"),
    [
        ("2.24.8799.0", True, {}, "device"),
        ("2.24.8799.0", True, {"torch": True}, "needs torch-neuronx"),
        ("2.24.8799.0", False, {}, "no Neuron device"),
        ("2.25.3371.0", True, {}, "Install Neuron SDK 2.26.1"),
        (None, True, {}, "install gemmladder into it"),
        (None, True, {"simulate": True}, "install gemmladder into it"),
        (None, True, {"emulate": True}, "emulator"),
    ],
)
def test_a_device_is_never_swapped_for_the_emulator_unasked(
    monkeypatch, tmp_path, version, device, flags, outcome
):
    monkeypatch.setattr(sdk, "sdk_version", lambda api: version)
    monkeypatch.setattr(sdk.util, "find_spec", lambda name: None)
    monkeypatch.setattr(sdk, "DEVICES", tmp_path)
    (tmp_path / ("neuron0" if device else "null")).touch()
    if " " in outcome:
        with pytest.raises(HarnessError, match=outcome):
            sdk.choose_route(NkiOptions(**flags))
    else:
        assert sdk.choose_route(NkiOptions(**flags)) == outcome


@pytest.fixture
def few_stages(monkeypatch):
    """Only the shapes that a test names are listed, so any other is the check's own choice."""

    def use(*shapes, dtypes=("float32",)):
        listed = [case(shape, dtype) for shape in shapes or [cases.SMALLEST] for dtype in dtypes]
        monkeypatch.setattr(cases, "stages", lambda *_: [Stage(listed, "listed")])

    use()
    return use


def test_limits_that_the_courses_never_try_are_noted(few_stages):
    source = (ROOT / "npu/o4_isa.py").read_text().replace("affine_range(F)", "affine_range(3)")
    Path("mine.py").write_text(
        source.replace("min(BANK // out_width,", "min(max(2, BANK // out_width),")
    )
    result = gemmladder.check("mine.py")
    assert result
    limits = [note.partition(",")[0].removeprefix("It fails with ") for note in result.notes]
    assert limits == ["1x1 filters", "5x5 filters", "rows of 300 outputs", "rows of 512 outputs"]


def without_bias_if(condition):
    store = "                nl.store(Y"
    lost = f"                if {condition}:\n                    result[...] = nl.copy(total)\n"
    return edited("o4", store, lost + store)


@pytest.mark.parametrize("condition", ["in_channels > 256", "b == 4", "height == 21"])
def test_coverage_chooses_a_shape_that_reaches_a_wrong_path(few_stages, condition):
    assert "but for the bias" in str(gemmladder.check(without_bias_if(condition)))


def test_a_wrong_path_for_a_width_that_no_course_tries_is_noted(few_stages):
    result = gemmladder.check(without_bias_if("width == 96"))
    assert result
    assert [note.partition(",")[0] for note in result.notes] == ["It fails with rows of 94 outputs"]


def test_a_pass_names_the_lines_that_never_ran(few_stages):
    path = without_bias_if("batch < 0")
    line = line_of(path, "nl.copy(total)")
    assert gemmladder.check(path).notes == [f"In mine.py, these lines never ran: {line}."]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("X[b, c", "X[b * (X.itemsize == 4 or height < 40), c"),
        ("dtype=Y.dtype", "dtype=nl.float8_e5m2 if height > 40 > 10 * X.itemsize else Y.dtype"),
    ],
)
def test_float32_stands_in_for_float16_only_where_the_traces_agree(few_stages, old, new):
    tall = cases.SMALLEST._replace(batch=2, height=44)
    few_stages(cases.SMALLEST, tall, dtypes=("float32", "float16"))
    assert gemmladder.check(ROOT / "npu/o4_isa.py").calls == 3 + len(crossings.BEYOND_THE_COURSES)
    assert f"At {tall.text('float16')}" in str(gemmladder.check(edited("o4", old, new)))
