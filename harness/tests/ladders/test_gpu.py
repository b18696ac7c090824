import runpy
import shutil
import sys
from collections import Counter

import numpy as np
import pytest

import gemmladder
from gemmladder.emulators.cuda import emulator
from gemmladder.emulators.cuda.chips import ARCHITECTURES
from gemmladder.emulators.cuda.ptx.compiler import missing_compiler
from gemmladder.kernels.kernel import levels_in
from support import ROOT

pytestmark = pytest.mark.skipif(bool(missing_compiler()), reason="NVRTC is not here")
LADDER = levels_in(ROOT / "gpu")
LEVELS, OF_HOPPER = LADDER[:8], LADDER[8:]


def loaded(monkeypatch, level, arch="sm_90", multiprocessors=132):
    """The level, as a function of NumPy arrays. Few multiprocessors make it choose large tiles."""
    if "cupy" not in sys.modules:
        emulator.install()
    cupy = sys.modules["cupy"]
    device = ARCHITECTURES[arch]._replace(multiprocessors=multiprocessors)
    monkeypatch.setattr(emulator.device, "architecture", device)
    monkeypatch.setattr(emulator.device, "observers", [emulator.Tally()])
    monkeypatch.syspath_prepend(level.parent)
    names = runpy.run_path(str(level))

    def product(a, b):
        c = cupy.full((len(a), b.shape[1]), np.nan, "float32")
        names["gemm"](*(cupy.asarray(x, names.get("DTYPE", "float32")) for x in (a, b)), c)
        return c.get()

    return product


def multiply(monkeypatch, level, arch, multiprocessors, *shapes):
    """On integers, which must come out exactly."""
    product = loaded(monkeypatch, level, arch, multiprocessors)
    rng = np.random.default_rng(0)
    for m, n, k in shapes:
        a, b = rng.integers(-9, 10, (m, k)), rng.integers(-9, 10, (k, n))
        assert (product(a, b) == a @ b).all()
    return emulator.device.observer(emulator.Tally)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_90"])
@pytest.mark.parametrize("level", LEVELS, ids=lambda path: path.stem)
def test_level_is_right_on_ragged_shapes(monkeypatch, level, arch):
    for multiprocessors in (1, 100):
        tally = multiply(
            monkeypatch, level, arch, multiprocessors, (1, 1, 1), (131, 5, 3), (9, 133, 101)
        )
        assert not any(launch["spill_bytes"] for launch in tally.launches)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
@pytest.mark.parametrize("multiprocessors", [1, 100])
@pytest.mark.parametrize("level", LEVELS[5:], ids=lambda path: path.stem)
def test_top_levels_are_coalesced_and_free_of_conflicts(monkeypatch, level, multiprocessors, arch):
    tally = multiply(monkeypatch, level, arch, multiprocessors, (128, 128, 128))
    counts = sum(tally.lines.values(), Counter())
    assert counts["global_load_sectors"] == counts["global_load_fewest"] > 0
    assert counts["shared_load_wavefronts"] == counts["shared_load_fewest"] > 0
    assert counts["shared_store_wavefronts"] == counts["shared_store_fewest"] > 0
    assert counts["fmas"] == 128**3
    assert bool(counts["async_copies"]) == (arch == "sm_80" and level != LEVELS[5])


@pytest.mark.parametrize("level", OF_HOPPER, ids=lambda path: path.stem)
def test_hopper_level_is_right_on_ragged_shapes(monkeypatch, level):
    """One cluster takes every job. Its steps do not go evenly round the stages, and its last
    group of rows is short."""
    shapes = (1, 1, 1), (131, 5, 3), (9, 261, 101), (258, 260, 330), (2310, 257, 3)
    tally = multiply(monkeypatch, level, "sm_90", 2, *shapes)
    assert not any(launch["spill_bytes"] for launch in tally.launches)


@pytest.mark.parametrize("level", OF_HOPPER[1:], ids=lambda path: path.stem)
def test_top_level_fills_the_chip_with_smaller_tiles_or_slices_of_k(monkeypatch, level):
    for shape in (130, 300, 70), (100, 270, 70), (65, 130, 70), (70, 70, 2100), (20, 72, 3100):
        tally = multiply(monkeypatch, level, "sm_90", 8, shape)
        (product,) = (launch for launch in tally.launches if launch["name"] == "gemm")
        assert 4 < product["grid"][0] <= 8


def test_no_cluster_is_taller_than_a_short_product_needs(monkeypatch):
    tally = multiply(monkeypatch, LADDER[9], "sm_90", 2, (128, 512, 64))
    assert sum(tally.lines.values(), Counter())["fmas"] == 128 * 512 * 64


def test_few_rows_leave_a_large_operand_unsplit(monkeypatch):
    tally = multiply(monkeypatch, LADDER[10], "sm_90", 132, (33, 515, 510))
    assert [launch["name"] for launch in tally.launches] == ["gemm", "add_slices"]


def test_rows_that_do_not_suit_tma_are_stored_coalesced(monkeypatch):
    tally = multiply(monkeypatch, LADDER[9], "sm_90", 2, (128, 255, 64))
    counts = sum(tally.lines.values(), Counter())
    assert counts["global_store_sectors"] <= 128 * 8 * 5  # each run of 32 floats touches five
    assert counts["shared_store_wavefronts"] == counts["shared_store_fewest"] > 0


def test_a_cluster_reads_each_tile_of_b_once(monkeypatch):
    tally = multiply(monkeypatch, LADDER[9], "sm_90", 2, (256, 256, 128))
    counts = sum(tally.lines.values(), Counter())
    assert counts["global_load_sectors"] == (256 + 256) * 128 * 2 // 32
    assert counts["global_store_sectors"] == 256 * 256 * 4 // 32
    assert counts["fmas"] == 256 * 256 * 128


@pytest.mark.parametrize("level", OF_HOPPER[:2], ids=lambda path: path.stem)
def test_tensor_maps_are_encoded_once_and_hold_no_values(monkeypatch, level):
    from cuda.bindings import driver

    loaded(monkeypatch, level)
    cupy, gemm = sys.modules["cupy"], runpy.run_path(str(level))["gemm"]
    a, c = cupy.ones((8, 8), "float16"), cupy.zeros((8, 8), "float32")
    gemm(a, a, c)
    monkeypatch.setattr(driver, "cuTensorMapEncodeTiled", None)
    a.fill(2)
    gemm(a, a, c)
    assert (c.get() == 32).all()


def roundoffs(product, a, b):
    """The largest error, in roundoffs of |A| @ |B|."""
    a, b = (x.astype(np.float32).astype(np.float64) for x in (a, b))
    return (abs(product(a, b) - a @ b) / (abs(a) @ abs(b))).max() * 2**24


def full_values(rng, *shape):
    """Of either sign, between 1 and 2 in size, and with all 24 bits in use."""
    return rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape)


def test_three_parts_suit_any_finite_data(monkeypatch):
    product, rng = loaded(monkeypatch, LADDER[10]), np.random.default_rng(0)
    # Each row of a picks one row of b, so that no large term hides a small one's error.
    exponents = np.arange(-124, 125)
    a = np.diag(np.ldexp(full_values(rng, len(exponents)), exponents))
    b = np.ldexp(full_values(rng, len(exponents), 20), -exponents[:, None])
    assert roundoffs(product, a, b) < 4
    # One row spans the whole range, and each of its terms matters.
    assert roundoffs(product, np.ldexp(full_values(rng, 20, len(b)), exponents), b) < 4

    largest = np.finfo(np.float32).max
    a = np.sign(full_values(rng, 200, 1)) * largest * rng.uniform(0.99, 1, (200, 1))
    a[0] = largest
    b = rng.uniform(0.98, 1, (1, 200))
    assert roundoffs(product, a, b) < 4
    assert roundoffs(product, b.T, a.T) < 4
    assert (product(a, np.ones((1, 20))) == a.astype(np.float32)).all()


def test_two_parts_suit_rows_and_columns_of_any_size_but_not_any_spread(monkeypatch):
    product, rng = loaded(monkeypatch, LADDER[11]), np.random.default_rng(0)
    for exponent in (-126, 0, 125):
        a = np.ldexp(full_values(rng, 20, 5), exponent)
        b = np.ldexp(full_values(rng, 5, 20), -exponent + rng.integers(0, 2, 20))
        assert roundoffs(product, a, b) < 11

    def error_below_a_peak(exponent):
        a = np.ldexp(full_values(rng, 20, 2), [0, exponent])
        return roundoffs(product, a, full_values(rng, 2, 20) * [[0], [1]])

    assert error_below_a_peak(-27) < 11 < 100 < error_below_a_peak(-37)


@pytest.mark.parametrize("level", LADDER[10:], ids=lambda path: path.stem)
@pytest.mark.parametrize("rows", [16, 17], ids=["thin", "split"])
def test_a_subnormal_factor_is_not_flushed(monkeypatch, level, rows):
    product = loaded(monkeypatch, level)
    tiny, huge = np.full((rows, 1), 2.0**-130), np.full((1, 20), 2.0**100)
    assert (product(tiny, huge) == 2.0**-30).all()
    assert (product(huge.T, tiny.T) == 2.0**-30).all()


@pytest.mark.parametrize("level", LADDER[10:], ids=lambda path: path.stem)
def test_an_infinity_does_not_become_a_finite_result(monkeypatch, level):
    a = np.ones((20, 3))
    a[0, 0], a[1, 0] = np.inf, np.nan
    c = loaded(monkeypatch, level)(a, np.full((3, 20), 0.25))
    assert not np.isfinite(c[:2]).any()
    assert (c[2:] == 0.75).all()


def test_the_levels_are_in_the_order_of_their_numbers():
    assert [path.stem.partition("_")[0] for path in LADDER] == [f"o{n}" for n in range(12)]


# Each order's sums stay in the tensor cores for the whole of K, and are put together at the end.
IN_THE_TENSOR_CORES = {
    "Sums totals = {};": "Sums totals = {}, small = {};",
    "multiply(sums, shared.stages[turn.stage()], top);": """
        const Stage& stage = shared.stages[turn.stage()];
        begin_products(totals);
        begin_products(small);
        add_product(totals, stage[0], stage[0], top);
        add_product(small, stage[0], stage[1], top);
        add_product(small, stage[1], stage[0], top);
        commit_products();
        wait_for_products<0>(totals);
        wait_for_products<0>(small);""",
    "        scale_back(totals,": """
        for (int n = 0; n < SUMS; ++n) totals[n] += small[n] / GAIN;
        scale_back(totals,""",
}
DROPS_THE_SMALLEST_PRODUCT = {
    "int part = 0; part <= order;": "int part = order / 2; part <= order;"
}


@pytest.mark.parametrize(
    ("level", "edits", "shortest_wrong"),
    [(10, DROPS_THE_SMALLEST_PRODUCT, 1), (11, IN_THE_TENSOR_CORES, 200)],
    ids=["a dropped product", "sums in the tensor cores"],
)
def test_the_split_bound_refuses_a_short_cut(tmp_path, level, edits, shortest_wrong):
    launcher = shutil.copytree(ROOT / "gpu", tmp_path / "gpu") / LADDER[level].name
    source = launcher.with_suffix(".cu").read_text()
    for old, new in edits.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    launcher.with_suffix(".cu").write_text(source)
    failure = gemmladder.check(launcher, seed=0).failure
    assert failure.kind == "precision"
    assert failure.shape["k"] >= shortest_wrong


def test_two_parts_pass_the_check_and_need_their_bound(tmp_path):
    assert gemmladder.check(LADDER[11])
    launcher = shutil.copytree(ROOT / "gpu", tmp_path / "gpu") / LADDER[11].name
    launcher.write_text(launcher.read_text().replace("ERROR_BOUND", "UNDECLARED"))
    assert gemmladder.check(launcher, seed=0).failure.kind == "precision"
