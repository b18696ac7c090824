"""The timing model, against arithmetic on AWS's documented costs and one published example."""

import json
import pickle
import runpy
from importlib import import_module
from itertools import pairwise

import numpy as np
import pytest

from gemmladder.backends.nki.layer import modelled_layer
from gemmladder.emulators.nki import transport
from gemmladder.emulators.nki.session import session
from gemmladder.emulators.nki.timing.constants import CONSTANTS, SEMAPHORE_US, Engine
from gemmladder.emulators.nki.timing.estimate import Workload, estimate
from gemmladder.emulators.nki.timing.perfetto import trace_events
from gemmladder.operations.conv2d.cases import COURSE_SHAPE
from support import ROOT

TRN1 = CONSTANTS["trn1"]


@pytest.fixture
def model(monkeypatch):
    """Traces a kernel on shapes, sends the trace as a worker would, and schedules it."""

    def run(kernel, *shapes, dtype="float32"):
        programs = []
        monkeypatch.setattr(session, "compile_only", True)
        monkeypatch.setattr(session, "on_compile", programs.append)
        kernel(*(np.zeros(shape, dtype) for shape in shapes))
        return estimate(Workload(transport.from_bytes(transport.to_bytes(programs))))

    return run


@pytest.fixture
def layer(model, build):
    return lambda body, shape, **dtype: modelled_layer(model(build(body), shape, **dtype))


@pytest.fixture
def level(model, monkeypatch):
    def run(name, dtype):
        monkeypatch.syspath_prepend(ROOT / "npu")
        names = runpy.run_path(str(next((ROOT / "npu").glob(f"{name}_*.py"))))
        kernel = names.get("conv2d") or names["fused_conv2d_maxpool"]
        return modelled_layer(model(kernel, *COURSE_SHAPE.operands, dtype=dtype))

    return run


@pytest.mark.parametrize(
    ("dtype", "passes", "measured"), [("float16", 1, 1049), ("float32", 2, 3771)]
)
def test_the_published_example_that_was_left_out_of_the_fit(level, dtype, passes, measured):
    o3 = level("o3", dtype)
    products, transposes = 3996 * 2 * 128 * 128 * 444, 3996 * 2 * 128**3
    assert (o3.model_flops, o3.hardware_flops) == (
        passes * products,
        passes * (products + transposes),
    )
    assert o3.tensor_instructions == passes * 15984
    assert o3.latency_us == pytest.approx(measured, rel=0.15)
    assert o3.mfu == pytest.approx(o3.model_flops / 91.75e6 / o3.latency_us, rel=1e-4)
    assert "nl.matmul inserts 3,996 transposes" in o3.findings[1]
    assert "reloads `X` 4.0 times" in o3.findings[2]


def test_only_winograd_passes_the_direct_floor(level):
    assert level("o6", "float32").latency_us < 2535 < level("o5", "float32").latency_us


def test_masks_cut_what_is_counted(layer):
    counted = layer(
        """
        p, f = nl.mgrid[0:128, 0:512]
        for i in nl.affine_range(4):
            for j in nl.affine_range(2):
                inside = (128 * i + p < 300) & (512 * j + f < 700)
                tile = nl.load(x[128 * i + p, 512 * j + f], mask=inside)
                nl.store(out[128 * i + p, 512 * j + f], tile, mask=inside)
        """,
        (300, 700),
    )
    assert counted.hbm_read_bytes == counted.hbm_write_bytes == 300 * 700 * 4
    assert counted.instructions == 2 * 3 * 2


def test_a_chain_takes_the_sum_of_its_steps(model, build):
    schedule = model(build("t = nl.load(x)\nnl.store(out, nl.exp(t * t))"), (128, 4096))
    transfer = 128 * 4096 * 4 / (1e3 * TRN1.dma_gb_s)
    vector, scalar = (2 * 4096 + TRN1.start_cycles) / 1120, (4096 + TRN1.activation_cycles) / 1400
    assert schedule.busy_us(Engine.Vector) == pytest.approx(vector)
    waits = TRN1.launch_us + 1.3 + 2 * (TRN1.drain_us + SEMAPHORE_US)
    assert schedule.latency_us == pytest.approx(2 * transfer + vector + scalar + waits, abs=0.01)


STREAM = """
    tiles = nl.ndarray((32, nl.par_dim(128), 2048), x.dtype, buffer={})
    for i in nl.affine_range(32):
        tiles[i] = nl.load(x[i])
        tiles[i] = nisa.reciprocal(tiles[i])
        nl.store(out[i], tiles[i])
"""


def test_engines_overlap_unless_tiles_share_an_address(model, build):
    one, two = (
        model(build(STREAM.format(f"ncc.sbuf.mod_alloc(num_free_tiles=({n},))")), (32, 128, 2048))
        for n in (1, 4)
    )
    load, compute = two.busy_us(Engine.DMA) / 2, two.busy_us(Engine.Vector)
    assert one.latency_us > load + compute
    # Two engines that are both busy throughout overlap less than perfectly.
    busiest = max(2 * load, compute)
    assert 1.05 * busiest < two.latency_us - TRN1.launch_us < 1.2 * busiest


@pytest.mark.parametrize(("tiles", "spills"), [(10, False), (16, True)])
def test_what_does_not_fit_in_sbuf_is_spilled(layer, tiles, spills):
    result = layer(
        """
        held = nl.ndarray((len(x), nl.par_dim(128), 4096), x.dtype)
        for i in nl.affine_range(len(x)):
            held[i] = nl.exp(nl.load(x[i]))
        for i in nl.affine_range(len(x)):
            nl.store(out[i], held[i])
        """,
        (tiles, 128, 4096),
    )
    assert result.peak_sbuf_bytes == (tiles + 1) * 128 * 4096 * 4
    assert (result.spill_bytes >= 2 * 5 * 128 * 4096 * 4) == spills
    assert any("SBUF overflows" in finding for finding in result.findings) == spills


@pytest.mark.parametrize(("loop", "kept"), [("affine", 7), ("sequential", 0)])
def test_a_repeated_load_is_kept_only_across_an_affine_range(layer, loop, kept):
    body = f"for i in nl.{loop}_range(8):\n  nl.store(out[i], nl.load(x[i]) + nl.load(x[0]))"
    assert layer(body, (8, 128, 512)).kept_bytes == kept * 128 * 512 * 4


PRODUCTS = """
    t = nl.load(x)
    total = nl.zeros(({m}, 512), nl.float32, buffer=nl.psum)
    for i in nl.affine_range(400):
        total += nisa.nc_matmul(t[0:{k}, 0:{m}], t[0:{k}, :])
    nl.store(out[0:{m}], nl.copy(total))
"""
COLUMNS = "for j in nl.affine_range(512 // {0}):\n  s = nl.ds(j * {0}, {0})\n  nl.store(out[:, s], nl.load(x[:, s]))"  # noqa: E501


@pytest.mark.parametrize(
    ("phrase", "wasteful", "twin"),
    [
        ("small DMAs", COLUMNS.format(2), COLUMNS.format(512)),
        ("uses 32 of 128", PRODUCTS.format(k=32, m=128), PRODUCTS.format(k=128, m=128)),
        ("stationary operand", PRODUCTS.format(k=128, m=4), PRODUCTS.format(k=128, m=128)),
    ],
)
def test_waste_is_named_with_its_line(layer, phrase, wasteful, twin):
    found = [text for text in layer(wasteful, (128, 512)).findings if phrase in text]
    assert found
    assert all(".py, line " in text for text in found)
    assert not any(phrase in text for text in layer(twin, (128, 512)).findings)


def test_the_perfetto_trace_has_each_instruction_once_with_its_source(model, build):
    schedule = model(build(STREAM.format("nl.sbuf")), (32, 128, 2048))
    events = [e for e in json.loads(trace_events(schedule, '"'))["traceEvents"] if e["ph"] == "X"]
    assert len(events) == 3 * 32
    assert sum("nl.load" in event["args"]["source"] for event in events) == 32
    transfers = [event for event in events if event["name"].startswith("dma")]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for a, b in pairwise(transfers))


def test_benchmark_says_that_it_is_modelled_and_writes_no_neff(build, capsys, tmp_path):
    nki = import_module("neuronxcc.nki")
    timed = nki.benchmark(warmup=5, save_neff_name="k.neff")(build("nl.store(out, nl.load(x))"))
    timed(np.zeros((128, 8192), np.float32))
    latency = timed.benchmark_result.nc_latency.get_latency_percentile(99)
    assert latency == pytest.approx(
        TRN1.launch_us + 1.3 + 2 * 2**22 / (1e3 * TRN1.dma_gb_s), abs=0.05
    )
    assert "modelled" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.neff"))


def test_a_trace_cannot_name_other_code():
    with pytest.raises(ValueError, match="not a trace"):
        transport.from_bytes(pickle.dumps([print]))
