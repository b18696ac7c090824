"""The timing model's rules for each compiler, its intervals, and its refit."""

import csv
import json

import numpy as np
import pytest

from gemmladder.emulators.diagnostics import NotEmulated
from gemmladder.emulators.nki.chips import CHIPS
from gemmladder.emulators.nki.session import session
from gemmladder.emulators.nki.timing.constants import CONSTANTS, FITTED, Engine, constants_of
from gemmladder.emulators.nki.timing.counts import count
from gemmladder.emulators.nki.timing.estimate import Workload, estimate
from gemmladder.emulators.nki.timing.findings import findings
from gemmladder.emulators.nki.timing.intervals import interval
from support import NKI, ROOT
from tools.npu_model.cases import TABLE, Case, read_cases
from tools.npu_model.records import RECORDS, digest, read_records, summary, widening
from tools.npu_model.refit import main as refit

TRN2 = CONSTANTS["trn2"]


def model(kernel, *shapes, dtype="float32", chip="trn2"):
    programs = []
    with session.only_tracing(CHIPS[chip], programs):
        kernel(*(np.zeros(shape, dtype) for shape in shapes))
    return estimate(Workload(programs))


PRODUCTS = """
    t = nl.load(x)
    dense, strided = t.reshape((128, 16, 128)), t.reshape((128, 128, 16))
    total = nl.zeros((128, {columns}), nl.float32, buffer=nl.psum)
    for i in nl.affine_range(64):
        for j in nl.affine_range(16):
            total += nisa.nc_matmul({weights}, t[:, nl.ds(i, {columns})])
    nl.store(out[:, 0:{columns}], nl.copy(total))
"""


@pytest.fixture
def products(build):
    return lambda weights, columns=16: model(
        build(PRODUCTS.format(weights=weights, columns=columns)), (128, 2048)
    )


def test_strided_float32_weights_are_slow_unless_a_long_product_hides_their_load(products):
    dense, strided = products("dense[:, j, :]"), products("strided[:, :, j]")
    assert 3 < strided.busy_us(Engine.Tensor) / dense.busy_us(Engine.Tensor) < 5
    assert any("64 bytes apart" in finding for finding in findings(strided))
    long = [products(weights, 512).latency_us for weights in ("dense[:, j, :]", "strided[:, :, j]")]
    assert long[0] == long[1]


def test_a_copy_before_a_product_is_dropped_unless_it_does_something(products):
    plain = products("dense[:, j, :]").busy_us(Engine.Vector)
    copied, gathered = (products(f"nl.copy({w})") for w in ("dense[:, j, :]", "strided[:, :, j]"))
    assert copied.busy_us(Engine.Vector) + copied.busy_us(Engine.Scalar) < plain + 1
    assert gathered.busy_us(Engine.Vector) + gathered.busy_us(Engine.Scalar) > 100
    assert "compiler to drop" in " ".join(interval(copied).reasons)


def test_a_short_affine_range_of_tiny_instructions_is_merged(build):
    body = """
        t, r = nl.load(x), nl.ndarray(x.shape, x.dtype)
        for i in nl.affine_range(2048 // {1}):
            for j in nl.{0}_range({1}):
                r[:, i * {1} + j] = nl.exp(t[:, i * {1} + j])
        nl.store(out, r)
    """
    short, long, ordered = (
        model(build(body.format(*loop)), (128, 2048))
        for loop in (("affine", 64), ("affine", 2048), ("sequential", 64))
    )
    assert short.busy_us(Engine.Scalar) == pytest.approx(32 * (TRN2.activation_cycles + 64) / 1200)
    assert long.busy_us(Engine.Scalar) == ordered.busy_us(Engine.Scalar) >= 2048 * 64 / 1201
    assert "tiny instructions" in " ".join(interval(long).reasons)


def test_an_interval_is_narrow_for_a_busy_tensor_engine_and_says_why_it_is_wide(products, build):
    busy = products("dense[:, j, :]", 512)
    narrow = interval(busy)
    assert narrow.low_us < busy.latency_us < narrow.high_us
    assert (narrow.half_width < 0.15, narrow.reasons) == (True, [])
    columns = "for j in nl.sequential_range(512):\n  nl.store(out[:, j], nl.load(x[:, j]))"
    wide = interval(model(build(columns), (128, 512)))
    assert wide.half_width > 2 * narrow.half_width
    assert "small or scattered" in " ".join(wide.reasons)


TILES = """
    out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    def one(i):
        t = nl.load(x[i])
        nisa.reciprocal(t, t)
        nl.store(out[i], t)
    {}
    return out
"""
STACK = (32, 128, 2048)
UNROLLED = TILES.format("for i in range(32): one(i)")


def test_an_unrolled_kernel_is_timed_as_its_rolled_twin_is(current, build):
    body = "for i in nl.affine_range(32):\n  nl.store(out[i], nisa.reciprocal(nl.load(x[i])))"
    classic, unrolled = model(build(body), STACK), model(current(UNROLLED)[1], STACK)
    assert count(unrolled.work) == count(classic.work)
    assert unrolled.latency_us == pytest.approx(classic.latency_us, rel=0.02)


def test_two_cores_share_hbm_and_gain_only_if_they_split_the_work(current):
    loop = "for i in range(nl.program_id(0), 32, 2): one(i)"
    split, both = (model(current(body)[2], STACK) for body in (TILES.format(loop), UNROLLED))
    moved = 2 * 32 * 128 * 2048 * 4
    assert split.busy_us(Engine.DMA) == pytest.approx(moved / 2 / TRN2.shared_gb_s / 1e3)
    assert both.latency_us > 1.7 * split.latency_us
    assert (count(split.work).hbm_read_bytes, count(both.work).hbm_read_bytes) == (moved / 2, moved)
    assert "Both cores do all" in findings(both)[-1]


def test_a_core_waits_at_a_barrier_for_the_other(current):
    turns = "for turn in (0, 1):\n        if turn == nl.program_id(0):\n            for i in range(turn, 32, 2):\n                t = nl.load((x, out)[turn][i]); nl.store(out[i], t)\n        {}"  # noqa: E501
    waiting, free = (
        model(current(TILES.format(turns.format(end)))[2], STACK).latency_us - TRN2.launch_us
        for end in ("nisa.core_barrier(out, (0, 1))", "pass")
    )
    assert waiting > 1.7 * 16 * 2 * 2**20 / TRN2.shared_gb_s / 1e3
    assert waiting > 1.4 * free


def test_nothing_overlaps_across_a_device_loops_branch(current):
    counted, on_register = (
        model(current(TILES.format(f"nl.fori_loop(0, {bound}, one)"))[1], STACK)
        for bound in ("32", "nisa.register_alloc(32)")
    )
    steps = sum(map(counted.busy_us, Engine)) + 33 * TRN2.branch_us + TRN2.launch_us
    assert steps < counted.latency_us < 1.25 * steps
    assert on_register.latency_us == pytest.approx(counted.latency_us, rel=0.01)
    loop = "r = nisa.register_alloc(); nisa.register_load(r, y); nl.fori_loop(0, r, one)"
    with pytest.raises(NotEmulated, match="depends on the kernel's inputs"):
        model(current(TILES.format(loop)), STACK, (1, 1))


@pytest.mark.parametrize(("test", "taken"), [("i > 9", 0), ("i == 0", 1), ("i % 4 == 0", 2)])
def test_a_branch_is_timed_only_in_the_iterations_that_take_it(current, test, taken):
    body = f"""
        t = nl.load(x)
        nl.fori_loop(0, 8, lambda i: nl.if_else({test}, lambda: nisa.activation(t, nl.tanh, t)))
        return stored(t)
    """
    each = (TRN2.activation_cycles + 4096) / 1200
    assert model(current(body), (128, 4096)).busy_us(Engine.Scalar) == pytest.approx(taken * each)


def test_an_interval_stays_above_what_dma_and_the_scalar_engine_need(current):
    copies = model(current(TILES.format("nl.fori_loop(0, 32, one)")), STACK)
    assert interval(copies).low_us >= 2 * 32 * 2**20 / 464e3
    body = "t = nl.load(x)\nfor _ in range(50): nisa.activation(t, nl.tanh, t)\nreturn stored(t)"
    assert interval(model(current(body), (128, 4096))).low_us == pytest.approx(50 * 4096 / 1200)


BOTH_READ_PSUM = """
    t = nl.load(x)
    products = [nisa.nc_matmul(t[:, 0:128], t) for _ in nl.static_range(2)]
    for i in nl.static_range(64):
        nl.max(products[0], axis=1)
        nl.exp(products[1])
    nl.store(out, t)
"""


@pytest.mark.parametrize(("chip", "combine"), [("trn1", sum), ("trn2", max)])
def test_vector_and_scalar_take_turns_at_psum_only_on_trn1(build, chip, combine):
    timed = model(build(BOTH_READ_PSUM), (128, 512), chip=chip)
    working_us = combine(map(timed.busy_us, (Engine.Vector, Engine.Scalar)))
    assert working_us < timed.latency_us - timed.constants.launch_us < 1.4 * working_us


def test_trn2s_tensor_engine_runs_at_half_its_clock_until_it_has_enough_to_do(current):
    body = """
        t = nl.load(x)
        for _ in range(200):
            product = tile(128, 512, buffer=nl.psum)
            nisa.nc_matmul(product, t[:, 0:128], t)
            {}
        return stored(t)
    """
    busy, waiting = (
        model(current(body.format(step)), (128, 512), dtype="float16")
        for step in ("pass", "nisa.reciprocal(t, product)")
    )
    at_full_clock = 200 * 512 / 2400 / TRN2.tensor_sustained
    assert busy.busy_us(Engine.Tensor) == pytest.approx(at_full_clock, rel=0.1)
    assert waiting.busy_us(Engine.Tensor) == pytest.approx(2 * at_full_clock)


def test_single_elements_load_as_runs_if_an_affine_range_goes_along_them(build):
    body = """
        taps = x.reshape((128, 128, 9))
        for j in nl.{}_range(9):
            nl.store(out[:, nl.ds(128 * j, 128)], nl.load(taps[:, :, j]))
    """
    merged, apart = (model(build(body.format(k)), (128, 1152)) for k in ("affine", "sequential"))
    assert apart.busy_us(Engine.DMA) == pytest.approx(9 * 1024 * TRN2.scattered_us, rel=0.02)
    assert merged.busy_us(Engine.DMA) < 10


def test_clearing_a_tensor_of_one_block_uses_every_partition(build):
    body = "t = nl.zeros((1, nl.par_dim(128), 4096), x.dtype)\nnl.store(out, t[0])"
    assert model(build(body), (128, 4096)).busy_us(Engine.Vector) < 5


def test_a_large_tile_is_spilled_in_parts(current):
    """Each of 8 passes uses every part of two tiles, which together overflow SBUF by a sixth."""
    body = """
        halves = [nl.load(x[n]) for n in (0, 1)]
        for half in halves * 8:
            for part in range(30):
                view = half[:, nl.ds(1024 * part, 1024)]
                nisa.tensor_scalar(view, view, nl.add, 1.0)
        return stored(halves[0]), stored(halves[1])
    """
    whole = 128 * 30 * 1024 * 4
    spilled = model(current(body), (2, 128, 30 * 1024)).work.spill_bytes
    assert 8 * whole / 4 < spilled < 16 * whole  # moving whole tiles would take twice that


def test_a_turned_store_costs_about_what_a_plain_one_does(build):
    body = "p, f = nl.mgrid[0:128, 0:128]\nnl.store(out[{}], nl.load(x))"
    plain, turned = (model(build(body.format(at)), (128, 128)) for at in ("p, f", "f, p"))
    assert turned.latency_us == pytest.approx(plain.latency_us, rel=0.05)


def test_two_float32_operands_take_a_cycle_on_trn2(build):
    body = "t = nl.load(x)\nnl.store(out, nl.add(t, nl.exp(t)))"
    busy = model(build(body), (128, 9600)).busy_us(Engine.Vector)
    assert busy == pytest.approx(9600 / 960, rel=0.02)


def test_rows_of_one_partition_do_not_overlap_in_todays_nki(current):
    kernel = current(UNROLLED)
    one_row, whole_tiles = (model(kernel, (32, rows, 256)) for rows in (1, 128))
    assert one_row.latency_us > 32 * (1.3 + 256 * TRN2.reciprocal_cycles / 960)
    assert one_row.latency_us > 1.5 * whole_tiles.latency_us


def test_given_two_cores_the_classic_compiler_splits_only_an_independent_loop(build, monkeypatch):
    body = "for i in nl.{}_range(32):\n  nl.store(out[i], nisa.reciprocal(nl.load(x[i])))"
    alone = model(build(body.format("affine")), STACK)
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    split, ordered = (model(build(body.format(kind)), STACK) for kind in ("affine", "sequential"))
    assert (split.work.cores, ordered.work.cores) == (2, 1)
    assert split.busy_us(Engine.Vector) == pytest.approx(alone.busy_us(Engine.Vector) / 2)
    assert count(split.work) == count(alone.work)


def test_the_quoted_figures_are_those_of_the_stored_outcomes():
    with TABLE.with_name("left_out.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    fitted_to = {(row["id"], row["measured_us"]) for row in rows}
    assert fitted_to <= {(case.id, case.measured_us) for case in read_cases()}
    records = read_records(TABLE.with_name(RECORDS))
    assert (widening(records), summary(records)) == (FITTED["widening"], FITTED["first_errors"])
    # The constants in use have been tried on times that they were not fitted to.
    tried = {record.id for record in records if record.model == digest(FITTED)}
    assert tried == {case.id for case in read_cases()} - {row["id"] for row in rows}
    blind = FITTED["first_errors"][digest(FITTED)]
    for page in ("README.md", "docs/methods/npu-timing.md"):
        text = " ".join((ROOT / page).read_text(encoding="utf-8").split())
        assert f"median error of {blind['median_error']:.0%}" in text


COPY = f"""{NKI}
@nki.jit
def copy(x):
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    nl.store(out, nl.load(x))
    return out
"""


def test_a_refit_finds_a_constant_and_judges_each_repository_without_it(tmp_path, capsys):
    launches = {"ann/a": 20, "bob/b": 20, "cy/c": 20, "odd/d": 40}
    with (table := tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerow(Case._fields)
        for owner, launch in launches.items():
            time = launch + 1.3 + 2 * 2**22 / (1e3 * CONSTANTS["trn1"].dma_gb_s)
            row = [owner, "trn1", owner, "", "k.py", "copy", "[[128,8192]]", "float32", "{}", time]
            csv.writer(file).writerow([*row, "high", ""])
    arguments = [str(tmp_path), "--table", str(table), "--out", str(tmp_path / "fitted.json")]
    assert refit(arguments) == 2
    assert "does not hold k.py" in capsys.readouterr().err

    for owner in launches:
        (tmp_path / owner).mkdir(parents=True)
        (tmp_path / owner / "k.py").write_text(COPY)
    assert refit(arguments) == 0
    fitted = json.loads((tmp_path / "fitted.json").read_text())
    found = constants_of("trn1", fitted["constants"])
    assert found.launch_us + 1.3 + 2**23 / (1e3 * found.dma_gb_s) == pytest.approx(time - 20, abs=1)
    assert fitted["left_out"]["median_error"] < 0.02

    # Each row met the constants as they were, and a later refit does not record it again.
    records = read_records(tmp_path / RECORDS)
    before = CONSTANTS["trn1"].launch_us - 20
    assert records[0].modelled_us - records[0].measured_us == pytest.approx(before, abs=0.2)
    assert fitted["widening"] == pytest.approx(records[-1].needed_widening, abs=0.011)
    assert refit([*arguments, "--record-only"]) == 0
    assert read_records(tmp_path / RECORDS) == records


def test_an_interval_never_goes_below_the_time_of_the_products_at_the_full_clock(products):
    busy = products("dense[:, j, :]", 512)
    assert interval(busy).low_us == pytest.approx(64 * 16 * 512 * 4 / 2400)
