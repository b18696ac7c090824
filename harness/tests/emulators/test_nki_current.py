"""What kernels in today's API compute, against NumPy."""

# ruff: noqa: E501  (tables, with one kernel to a row)

from importlib import import_module

import ml_dtypes
import numpy as np
import pytest

from gemmladder.emulators.diagnostics import KernelError, NotEmulated
from gemmladder.emulators.nki import transport
from gemmladder.emulators.nki.execution import execute
from gemmladder.emulators.nki.session import session

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 64, 48), np.float32)
INTEGERS = RNG.integers(-(2**31), 2**31, (64, 48), np.int32)
CUBE = X.reshape(64, 6, 8)


def close(got, expected):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got.astype(np.float64), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("x[-40:, 40:2:-3]", X[-40:, 40:2:-3]),
        ("x[60:200, nl.ds(5, 7)]", X[60:, 5:12]),
        ("x.permute((1, 0))[::2]", X.T[::2]),
        ("x.reshape((4, 16, 48))[2, ..., 1:]", X[32:48, 1:]),
        ("x.ap([[0, 5], [2, 9]], offset=7)", np.tile(X[0, 7:25:2], (5, 1))),
        ("x[3:].ap([[48, 2], [1, 4]], offset=1)", X[3:5, 1:5]),
        ("t[5]", X[5:6]),
        ("t[:, 7]", X[:, 7:8]),
        ("t.reshape_dim(1, (6, -1)).permute((0, 2, 1))", CUBE.transpose(0, 2, 1)),
        ("t.reshape((64, 6, 8)).slice(1, 1, 4).flatten_dims(1, 2)", X[:, 8:32]),
        (
            "t.reshape((64, 6, 8)).select(2, 3).expand_dim(1).broadcast(1, 2)",
            CUBE[:, None, :, 3].repeat(2, 1),
        ),
        ("t[:, ::2].reshape((64, 4, 6))[:, 1:2].squeeze_dim(1)", X[:, 12:24:2]),
        ("t.rearrange(('p', ('h', 'w')), ('p', 'w', 'h'), {'h': 6})", CUBE.transpose(0, 2, 1)),
        ("t.ap([[48, 64], [1, 3], [8, 6]], offset=2)", CUBE[:, :, 2:5].transpose(0, 2, 1)),
        ("t[:, 4:8].view(nl.uint16)", X[:, 4:8].copy().view(np.uint16)),
        ("t.view(nl.int32)", X.view(np.int32)),
    ],
)
def test_views(current, view, expected):
    assert np.array_equal(current(f"t = nl.load(x)\nreturn stored({view})")(X), expected)


def test_a_write_through_another_dtype_changes_only_its_bytes(current):
    body = "t = nl.load(x)\nnisa.memset(t.view(nl.uint16)[:, 0:8:2], 0)\nreturn stored(t)"
    expected = X.copy()
    expected.view(np.uint16)[:, 0:8:2] = 0
    assert np.array_equal(current(body)(X), expected)


@pytest.mark.parametrize(
    "call",
    [
        "activation_reduce(spare, nl.abs, t, nl.add, r[:, 1])",
        "tensor_scalar_reduce(spare, nl.abs(t), nl.add, 0.0, nl.add, r[:, 1])",
        "select_reduce(spare, nl.ones(t.shape, nl.uint8), nl.abs(t), 0.0, r[:, 1], nisa.reduce_cmd.reset_reduce, nl.add)",
    ],
)
def test_a_reduction_sees_results_that_overwrite_each_other(current, call):
    body = "t, r = nl.load(x), nl.ndarray((64, 2), nl.float32)\nspare = r.ap([[2, 64], [0, 48]])"
    got = current(f"{body}\nnisa.{call}\nreturn stored(r)")(X)
    close(got, np.c_[abs(X[:, -1]), abs(X).sum(1)])


def test_sequence_bounds(current):
    body = (
        "r = nl.ndarray((1, 2, 7), nl.int32)\nnisa.sequence_bounds(r, nl.load(x))\nreturn stored(r)"
    )
    bounds = current(body)(np.array([[1, 1, 4, 1, 1, 0, 0]], np.int32))
    assert bounds.tolist() == [[[0, 0, 2, 3, 3, 7, 7], [2, 2, 3, 5, 5, -1, -1]]]


ORDER = np.argsort(-X, axis=1)[:, :8]
SOFTMAX = np.exp(X) / np.exp(X).sum(1, keepdims=True)
PLACES = np.arange(48) - np.arange(64)[:, None]
INSTRUCTIONS = [
    ("nisa.tensor_tensor(r, a, b, nl.subtract)", X - Y),
    ("nisa.tensor_scalar(r, a, nl.subtract, b[:, 0], True, nl.multiply, 3)", (Y[:, :1] - X) * 3),
    ("nisa.scalar_tensor_tensor(r, a, nl.multiply, b[:, 1], nl.maximum, b)", np.maximum(X * Y[:, 1:2], Y)),
    ("nisa.activation(r, nl.tanh, a, b[:, 0], b[:, 1])", np.tanh(X * Y[:, 1:2] + Y[:, :1])),
    ("nisa.tensor_tensor_scan(r, nl.ones(a.shape, a.dtype), a, 2.0, nl.multiply, nl.add)", 2 + X.cumsum(1)),
    ("nisa.tensor_scalar_cumulative(r, a, nl.multiply, nl.add, b[:, 0], b[:, 1], nisa.reduce_cmd.load_reduce)", Y[:, 1:2] + (X * Y[:, :1]).cumsum(1)),
    ("nisa.tensor_scalar_cumulative(r[:, :9], a[:, :9], nl.add, nl.maximum, -9.0)\nnisa.tensor_scalar_cumulative(r[:, 9:], a[:, 9:], nl.add, nl.maximum, -9.0, reduce_cmd=nisa.reduce_cmd.reduce)", np.maximum.accumulate(X - 9, 1)),
    ("i = nl.ndarray((64, 2), nl.uint16)\nnisa.iota(i, [[-3, 2]], 3, 0)\nnisa.memset(i[32:], 7)\nnisa.local_gather(r, a, i, 2, 24)", np.r_[X[:32, [3, 4] * 16 + [0, 1] * 8], X[32:, [7, 8] * 24]]),
    ("nisa.dma_compute(r, [a, y, a], nl.add)", 2 * X + Y),
    ("nisa.iota(r, [[10, 6], [1, 8]], 5, 100)", (5 + np.tensordot([100, 10, 1], np.indices((64, 6, 8)), 1)).reshape(64, 48)),
    ("nisa.affine_select(r, [[1, 48]], -1, a, -9.0, nl.less_equal)", np.where(PLACES <= 0, X, -9)),
    ("nisa.select_reduce(r, nl.greater(a, 0.0, nl.uint8), b, 7.0)", np.where(X > 0, Y, 7)),
    ("r[...] = a\nnisa.tensor_copy_predicated(r, b, nl.less(a, b, nl.uint8))", np.maximum(X, Y)),
    ("r[...] = a\nnisa.nc_stream_shuffle(r, b, [255] + [31] * 31)", np.where(np.arange(64)[:, None] % 32, Y[31::32].repeat(32, 0), X)),
    ("r = tile(64, 6)\nnisa.tensor_reduce(r, nl.minimum, a.reshape((64, 6, 8)), 2, True)", -CUBE.min(2)),
    ("r = tile(1, 48)\nnisa.tensor_partition_reduce(r, nl.add, a)", X.sum(0, keepdims=True)),
    ("r = tile(64, 8)\nnisa.max8(r, a)", np.take_along_axis(X, ORDER, 1)),
    ("r = tile(64, 8, dtype=nl.uint32)\nnisa.max8(b[:, :8], a)\nnisa.nc_find_index8(r, a, b[:, :8])", ORDER),
    ("nisa.max8(b[:, :8], a)\nnisa.nc_match_replace8(r, a, b[:, :8], -5.0)", np.where(np.sort(X)[:, -8:-7] <= X, -5, X)),
    ("i = tile(64, 4, dtype=nl.uint32)\nnisa.iota(i, [[-3, 4]], 20)\nr = nl.gather_flattened(a, i)", X[:, 20:8:-3]),
    ("s, r = tile(64, 6), tile(64, 2)\nnisa.bn_stats(s, a)\nnisa.bn_aggr(r, s)", np.stack([X.mean(1), X.var(1)], 1)),
    ("r = tile(48, 64)\nnisa.dma_transpose(r, x)", X.T),
    ("r = nl.copy(nl.transpose(a))", X.T),
    ("r = nl.copy(nl.matmul(a, b, transpose_x=True))", X.T @ Y),
    ("r = nl.broadcast_to(a[0], (100, 48))", np.tile(X[0], (100, 1))),
    ("r = nl.softmax(a)", SOFTMAX),
    ("r = nl.var(a, 1, keepdims=True)", X.var(1, keepdims=True)),
    ("r = nl.rms_norm(a, b, 1, 48)", X * Y / np.sqrt((X * X).mean(1, keepdims=True) + 1e-6)),
    ("r = nl.where(nl.greater(a, 0.0), a, b)", np.where(X > 0, X, Y)),
    ("r = nl.load(nl.shared_constant(np.arange(6, dtype=np.float32)[None]))", np.arange(6)[None]),
    (
        "r, c = tile(64, 1), nisa.reduce_cmd\n"
        "nisa.activation(a, nl.square, a, reduce_op=nl.add, reduce_cmd=c.reset_reduce)\n"
        "nisa.activation(b, nl.copy, b, reduce_op=nl.add, reduce_cmd=c.reduce, reduce_res=r)",
        (X * X + Y).sum(1, keepdims=True),
    ),
    (
        "r, low, high = tile(64, 1), nl.full((64, 1), 3, nl.float32), nl.full((64, 1), 9, nl.float32)\n"
        "nisa.range_select(b, a, nl.greater_equal, nl.less, low, high, reduce_res=r, range_start=1)",
        X[:, 2:8].max(1, keepdims=True),
    ),
]  # fmt: skip


@pytest.mark.parametrize(("statements", "expected"), INSTRUCTIONS, ids=range(len(INSTRUCTIONS)))
def test_instructions(current, warnings, statements, expected):
    body = f"a, b, r = nl.load(x), nl.load(y), tile(64, 48)\n{statements}\nreturn stored(r)"
    close(current(body)(X, Y), expected)
    assert not warnings


def test_nonzero_and_topk_work_on_each_sixteenth_partition_and_on_snakes(current):
    found = current("""
        r = nl.zeros((32, 5), nl.int32)
        nisa.nonzero_with_count(r, nl.load(x), index_offset=10)
        return stored(r)
    """)(np.tile(np.int32([0, 7, 0, 1]), (32, 1)))
    assert found[16].tolist() == [11, 13, -1, -1, 2]
    assert not found[1:16].any()
    values = RNG.permutation(128).reshape(16, 8).astype(ml_dtypes.bfloat16)
    top, places = current("""
        top, places = tile(16, 8, dtype=nl.bfloat16), tile(16, 8, dtype=nl.uint32)
        nisa.topk(top, places, nl.load(x), 128)
        return stored(top[:8, 0]), stored(places[:8, 0])
    """)(values)
    assert top.ravel().tolist() == values.T.ravel()[places.ravel()].tolist() == [*range(120, 128)]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("nisa.tensor_tensor(t, t, t, nl.multiply)", INTEGERS * INTEGERS),
        ("nisa.tensor_scalar(t, t, nl.right_shift, 4)", (INTEGERS.view(np.uint32) >> 4)),
        ("nisa.tensor_scalar(t, t, nl.left_shift, 9, False, nl.bitwise_xor, 5)", INTEGERS << 9 ^ 5),
        (
            "nisa.tensor_tensor(t, t, t, nl.maximum, nisa.engine.vector)",
            INTEGERS.astype(np.float32),
        ),
    ],
)
def test_integers_are_exact_except_on_the_vector_engine(current, statement, expected):
    got = current(f"t = nl.load(x)\n{statement}\nreturn stored(t)")(INTEGERS)
    assert np.array_equal(got, expected)


@pytest.mark.parametrize(
    ("flags", "times"),
    [("None, None, None", 3), ("False, True, True", 3), ("None, False, None", 2)],
)
def test_accumulation(current, flags, times):
    kernel = current(f"""
        a, total = nl.load(x), tile(48, 48, buffer=nl.psum)
        for flag in ({flags}):
            for half in (slice(0, 24), slice(24, 48)):
                nisa.nc_matmul(total[:, half], a, a[:, half], accumulate=flag)
        return stored(nl.copy(total))
    """)
    close(kernel(X) / times, X.T @ X)


def test_adding_onto_a_fresh_bank_is_undefined_and_onto_zeros_a_warning(current, warnings):
    body = """
        a, total = nl.load(x), nl.{}((48, 48), nl.float32, nl.psum)
        nisa.nc_matmul(total, a, a, accumulate=True)
        return stored(nl.copy(total))
    """
    with pytest.raises(KernelError, match=r"a part of `?(total|the tile)") as caught:
        current(body.format("ndarray"))(X)
    assert caught.value.kind == "undefined"
    close(current(body.format("zeros"))(X), X.T @ X)
    assert ["undefined" in warning for warning in warnings] == [True]


def test_double_row_sums_over_two_dimensions(current):
    kernel = current("""
        a = nl.load(x.reshape((32, 2, 48)), nl.float8_e4m3)
        total = tile(48, 48, buffer=nl.psum)
        nisa.nc_matmul(total, a, a, perf_mode=nisa.matmul_perf_mode.double_row)
        return stored(nl.copy(total))
    """)
    rounded = X.astype(ml_dtypes.float8_e4m3).astype(np.float64)
    close(kernel(X), rounded.T @ rounded)


SUM_OF_BLOCKS = """
    total, bound = nl.zeros((8, 48), nl.float32), nisa.register_alloc()
    nisa.register_load(bound, nl.load(y))
    def add(view):
        nisa.tensor_tensor(total, total, nl.load(view), nl.add)
    blocks = x.reshape((8, 8, 48))
    {}
    return stored(total)
"""


@pytest.mark.parametrize(
    ("loop", "blocks"),
    [
        ("nl.fori_loop(8, 64, lambda i: add(x[nl.ds(i, 8)]), step=16)", [1, 3, 5, 7]),
        ("nl.fori_loop(1, bound, lambda i: add(blocks[i]))", [1, 2]),
        ("nl.fori_loop(0, 2, lambda i: add(blocks[2 * i + 1]), unroll=True)", [1, 3]),
        ("nl.fori_loop(0, 4, lambda i: nl.if_else(i % 3 == 0, lambda: add(blocks[i])))", [0, 3]),
        (
            "nl.fori_loop(0, 2, lambda i: nl.if_else(i, lambda: add(blocks[4]), lambda: add(blocks[2])))",
            [2, 4],
        ),
        ("nl.if_else(False, lambda: add(blocks[4]), lambda: add(blocks[2]))", [2]),
        ("nl.while_loop(3, lambda left: [add(blocks[left]), left - 1][1])", [1, 2, 3]),
        ("nl.fori_loop(3, 3, lambda i: add(blocks[i]))", []),
        ("nl.fori_loop(0, 2, lambda i: add(blocks.ap([[48, 8], [1, 48]], 384, i)))", [1, 2]),
        (
            "def body(r):\n        add(blocks[r])\n        count = tile(1, 1, dtype=nl.int32)\n"
            "        nisa.register_store(count, r)\n"
            "        nisa.register_load(r, nl.subtract(count, 1))\n        return r\n"
            "    nl.while_loop(bound, body)",
            [3, 2, 1],
        ),
    ],
)
def test_device_loops(current, loop, blocks):
    got = current(SUM_OF_BLOCKS.format(loop))(X, np.int32([[3]]))
    close(got, X.reshape(8, 8, 48)[blocks].sum(0))


def test_gather_and_scatter_skip_or_refuse_an_index_out_of_bounds(current):
    body = """
        rows, t = nl.load(y), nl.ones((4, 48), nl.float32)
        nisa.dma_copy(t, x.ap([[48, 4], [1, 48]], vector_offset=rows), oob_mode=nisa.oob_mode.{0})
        out = stored(nl.zeros((64, 48), nl.float32))
        nisa.dma_copy(out.vector_select(0, rows), t, oob_mode=nisa.oob_mode.{0})
        return stored(t), out
    """
    rows = np.int32([[9], [64], [2], [-1]])
    gathered, scattered = current(body.format("skip"))(X, rows)
    assert np.array_equal(gathered, [X[9], np.ones(48), X[2], np.ones(48)])
    assert np.array_equal(scattered, X * np.isin(np.arange(64), [2, 9])[:, None])
    with pytest.raises(KernelError, match="run-time index 64 is out of bounds for `x`"):
        current(body.format("error"))(X, rows)


HALVES = """
    core, out = nl.program_id(0), nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    scratch = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    own, other = nl.ds(32 * core, 32), nl.ds(32 - 32 * core, 32)
    t = nl.load(x[own])
    {}
    nl.store(out[own], t)
    return out
"""
SWAPPED = np.roll(X, 32, axis=0)
THROUGH_HBM = "nl.store(scratch[own], t); {}; t = nl.load(scratch[other])"


@pytest.mark.parametrize(
    ("exchange", "expected"),
    [
        (THROUGH_HBM.format("nisa.core_barrier(scratch, (0, 1))"), SWAPPED),
        ("nisa.sendrecv(t, t, 1 - core, 1 - core, 0)", SWAPPED),
        (
            "nl.fori_loop(0, 2, lambda i: nisa.sendrecv_compute(t, t, 1 - core, 1 - core, nl.add))",
            2 * (X + SWAPPED),
        ),
    ],
)
def test_two_cores_exchange_data(current, exchange, expected):
    close(current(HALVES.format(exchange))[2](X), expected)


def test_a_missing_barrier_is_a_race_and_a_lone_one_is_refused(current):
    with pytest.raises(KernelError, match=r"race between the cores.*`scratch`"):
        current(HALVES.format(THROUGH_HBM.format("pass")))[2](X)
    with pytest.raises(KernelError, match="waits here for the other"):
        current(HALVES.format("if core: nisa.core_barrier(scratch, (0, 1))"))[2](X)


@pytest.mark.parametrize(("named", "warns"), [("scratch", False), ("out", True)])
def test_a_barrier_should_name_the_tensor_that_is_handed_over(current, warnings, named, warns):
    statements = f"nl.store(scratch[own], t[own]); nki.lnc.core_barrier({named}, (0, 1)); nl.store(out, nl.load(scratch))"
    assert np.array_equal(current(WRITTEN_BY_BOTH.format(statements))[2](X), X)
    assert any("no barrier in between names" in warning for warning in warnings) == warns


def test_cores_that_never_ask_which_they_are_can_race_too(current):
    kernel = current(
        "out = stored(nl.load(x))\nnl.store(out, nl.add(nl.load(out), 1.0))\nreturn out"
    )
    close(kernel[1](X), X + 1)
    with pytest.raises(KernelError, match="race between the cores"):
        kernel[2](X)


def test_nki_lnc_exchanges_tiles_with_no_pipe_id(current):
    statements = "got = tile(64, 48); nki.lnc.sendrecv(differs, got, 1 - core, 1 - core); nl.store(out[own], got[own])"
    close(current(WRITTEN_BY_BOTH.format(statements))[2](X), X + (np.arange(64) < 32)[:, None])


WRITTEN_BY_BOTH = """
    core, out = nl.program_id(0), nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    scratch, t = nl.ndarray(x.shape, x.dtype, nl.shared_hbm), nl.load(x)
    own, differs = nl.ds(32 * core, 32), nl.add(t, float(core))
    {}
    return out
"""


@pytest.mark.parametrize(
    "statements",
    [
        "nl.store(out, differs)",
        "nl.store(out, nl.zeros_like(t)); nl.store(out[own], t[own])",
        # Through a view of another dtype: on both cores, on one, and of half of each element.
        "nl.store(out.view(nl.int32), differs.view(nl.int32))",
        "nl.store(out.view(nl.uint8), differs.view(nl.uint8)) if core else nl.store(out, differs)",
        "nl.store(out, t); nisa.core_barrier(out, (0, 1)); nl.store(out.view(nl.uint16)[:, 1::2], differs.view(nl.uint16)[:, 1::2])",
        "nl.store(scratch[own], t[own]); nl.store(out.view(nl.uint16), nl.load(scratch.view(nl.uint16)))",
        # Each reads back what it wrote, unless the other has been there since.
        "nl.store(scratch, differs); nl.store(out[own], nl.load(scratch[own]))",
        # Both take the same steps, but one can be a step ahead.
        "nl.store(out, t); nl.store(out, nl.multiply(nl.load(out), 2.0))",
        "nl.store(scratch, t); nl.store(out[own], nl.load(scratch[own])); nl.store(scratch, nl.zeros_like(t))",
        "nl.store(scratch, nl.zeros_like(t)); nl.store(scratch, t); nl.store(out[own], nl.load(scratch[own]))",
        # Either order gives one sum, but the cores can also both read before either writes.
        "nl.store(out, t); nisa.core_barrier(out, (0, 1)); nl.store(out, nl.add(nl.load(out), t))",
        "nl.store(scratch, t); nisa.core_barrier(out, (0, 1)); nl.store(out[own], nl.load(scratch[own]))\n    if core: nl.store(scratch, differs)",
    ],
)  # fmt: skip
def test_outputs_that_depend_on_which_core_is_first_are_a_race(current, statements):
    with pytest.raises(KernelError, match="race between the cores") as caught:
        current(WRITTEN_BY_BOTH.format(statements))[2](X)
    assert caught.value.kind == "race"


@pytest.mark.parametrize(
    ("statements", "warns"),
    [
        ("nl.store(out, t)", False),
        ("nl.store(scratch, t); nl.store(scratch, t); nl.store(out, nl.load(scratch))", False),
        ("nl.store(out.view(nl.uint16), t.view(nl.uint16)) if core else nl.store(out, t)", False),
        ("nl.store(out[own], differs[own]); nisa.core_barrier(out, (0, 1)); nl.store(out.view(nl.uint16)[:, core::2], t.view(nl.uint16)[:, core::2])", False),
        ("nl.store(scratch[own], t[own]); nl.store(out.view(nl.uint16)[own], nl.load(scratch.view(nl.uint16))[own])", True),
        ("nl.store(out, differs); nl.store(out, t)", False),
        ("nl.store(out, differs); nisa.core_barrier(out, (0, 1)); nl.store(out[own], t[own])", True),
        ("nl.store(scratch[own], t[own]); nl.store(out[own], nl.load(scratch)[own])", True),
    ],
)  # fmt: skip
def test_a_conflict_that_no_output_depends_on_is_no_fault(current, warnings, statements, warns):
    assert np.array_equal(current(WRITTEN_BY_BOTH.format(statements))[2](X), X)
    assert any("no output depends on it" in warning for warning in warnings) == warns


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("s * 4 + 1", -67),
        ("3 - s", 20),
        ("s // 4 * 10 + s % 4", -41),
        ("(s * 0 + 100000) * 100000", 1410065408),
        ("nisa.scalar_alu(-s, 5, nl.minimum) + (s < 0) + nisa.scalar_alu(7, 2, nl.divide)", 9),
    ],
)
def test_scalars_divide_towards_zero_and_wrap(current, expression, expected):
    body = f"s, t = nisa.scalar_load(nl.load(x)), tile(1, 1, dtype=nl.int32)\nnisa.scalar_store(t, {expression})\nreturn stored(t)"
    assert import_module("nki").execute(current(body)[1], np.int32([[-17]])).item() == expected


def test_tfloat32_keeps_ten_bits_of_fraction_and_sums_in_float32(current):
    body = """
        a, b, total = nl.load(x, nl.tfloat32), nl.load(y, nl.tfloat32), tile(48, 48, buffer=nl.psum)
        nisa.nc_matmul(total, a, b)
        return stored(a), stored(nl.copy(total))
    """
    scale = np.float32(2**40)  # beyond float16, which has the same fraction
    rounded, product = current(body)(X * scale, Y)
    x, y = (one.astype(np.float16).astype(np.float32) for one in (X, Y))
    normal = abs(X) > 2**-14
    assert np.array_equal(rounded[normal], (x * scale)[normal])
    np.testing.assert_allclose(product / scale, x.T @ y, atol=1e-4)


GRIDS = """
    out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    source, target = (nl.{make} for one in (x, out))
    def double(part, place):
        held = nl.empty_like(part, buffer=nl.sbuf)
        nisa.dma_copy(held.data, part.data)
        inner = nl.tiles(held)
        for index in np.ndindex(inner.shape):
            nisa.tensor_scalar(inner[index].data, inner[index].data, nl.multiply, 2.0)
        nisa.dma_copy(place.data, held.data)
    {loop}
    return out
"""
EACH = "for index in np.ndindex(source.shape): double(source[index], target[index])"


@pytest.mark.parametrize(
    ("shape", "make", "loop"),
    [
        ((300, 70), "tiles(one, tile_shape=(128, 32))", EACH),
        ((3, 130, 40), "tiles(one, tile_shape=(64, 32))", EACH),
        ((3, 128, 40), "tiles(one, tile_shape=(64, 32))", "double(source, target)"),
        ((384, 70), "blocks(one, tile_shape=(128, 16), block_shape=(2, 2))", EACH),
        ((256, 64), "tiles(one, tile_shape=(128, 16))", "for j in (0, 1): double(source[:, j::2], target[:, j::2])"),
        ((256, 64), "tiles(nl.tiles(one, tile_shape=(128, 64)), tile_shape=(32, 16))", EACH),
        ((512, 64), "blocks(one, tile_shape=(128, 32), block_shape=(2, 1))", "nl.fori_loop(0, 2, lambda i: double(source[i], target[i]))"),
    ],
)  # fmt: skip
def test_tile_grids_cover_a_tensor_once(current, shape, make, loop):
    x = RNG.standard_normal(shape, np.float32)
    assert np.array_equal(current(GRIDS.format(make=make, loop=loop))(x), 2 * x)


def test_a_grids_tiles_are_the_slices_that_they_name(current):
    body = """
        grid = nl.tiles(x, tile_shape=(24, 20))
        assert (grid.shape, grid[-1].is_remainder, grid[0, 1].is_remainder) == ((3, 3), True, False)
        assert (grid[1:, 2].element_shape, grid.is_data_representable) == ((40, 8), False)
        held = nl.alloc_tiles(tile_shape=(24, 20), element_shape=(48, 48), buffer=nl.sbuf, dtype=x.dtype)
        nisa.dma_copy(held.data, grid[:2].data)
        return stored(held[1, 2].data), stored(nl.load(grid[2, 1].data))
    """
    first, second = current(body)(X)
    assert np.array_equal(first, X[24:48, 40:]) and np.array_equal(second, X[48:, 20:40])


def test_a_view_that_overruns_is_no_fault_until_it_is_used(current):
    body = (
        "t = nl.load(x)\nt.ap([[48, 64], [2, 24]], 2)\nreturn stored(t.ap([[48, 64], [2, 24]], 1))"
    )
    assert np.array_equal(current(body)(X), X[:, 1::2])


def test_the_number_of_cores_follows_the_launch_the_chip_and_the_environment(current, monkeypatch):
    body = "return stored(nl.full((1, 1), nl.num_programs(), nl.int32))"
    kernel, nki = current(body), import_module("nki")
    launches = [kernel, kernel[1], nki.simulate(kernel), nki.simulate(kernel[2])]
    assert [launch(X).item() for launch in launches] == [1, 1, 1, 2]
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    assert [launch(X).item() for launch in launches] == [2, 1, 2, 2]
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1")
    with pytest.raises(KernelError, match="trn1 cannot use 2 cores"):
        current(body)[2](X)
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn3")
    with pytest.raises(NotEmulated, match="trn3"):
        current(body)(X)


def test_inputs_are_narrowed_and_can_be_updated(current, warnings):
    kernel = current("t = nl.load(x)\nnl.store(x, nl.add(t, 1.0))\nreturn stored(t)")
    given = np.arange(6.0).reshape(2, 3)
    assert kernel[1](given).dtype == np.float32
    assert (given.ravel().tolist(), warnings) == ([1, 2, 3, 4, 5, 6], [])
    with pytest.raises(KernelError, match=r"race between the cores.*`x`"):
        kernel[2](given)


@pytest.mark.parametrize("decorator", ["", "@dataclass"])
def test_a_class_is_a_dataclass_whose_fields_default_to_none(current, decorator):
    body = f"""
        from dataclasses import dataclass
        {decorator}
        class Line(nl.NKIObject):
            slope: float
            never_given: int
            offset: float = 1.0
            def __post_init__(self):
                self.offset += 2
        line = Line(2.0)
        assert line.never_given is None
        return stored(nl.add(nl.multiply(nl.load(x), line.slope), line.offset))
    """
    close(current(body)(X), 2 * X + 3)


def test_a_script_may_leave_padding_unwritten(current, warnings, monkeypatch):
    kernel = current("out = tile(64, 50, buffer=nl.shared_hbm)\nout[:, :48] = x\nreturn out")
    with pytest.raises(KernelError, match="no store reaches them"):
        kernel(X)
    monkeypatch.setattr(session, "allows_undefined_outputs", True)
    assert np.array_equal(kernel(X)[:, :48], X)
    assert "128 of the 3,200 elements" in warnings[0]


def test_tiles_at_one_address_overwrite_each_other(current):
    body = """
        a, b = (nl.ndarray(x.shape, x.dtype, address=(0, byte)) for byte in (0, {}))
        a[...], b[...] = x, y
        return stored(a)
    """
    assert np.array_equal(current(body.format(192))(X, Y), X)
    with pytest.raises(KernelError, match="overlapping allocations"):
        current(body.format(188))(X, Y)


def test_a_trace_gives_the_same_result_in_another_process(current, monkeypatch):
    programs = []
    monkeypatch.setattr(session, "on_compile", programs.append)
    arguments = X, np.int32([[3]])
    expected = current(SUM_OF_BLOCKS.format("nl.fori_loop(0, bound, lambda i: add(blocks[i]))"))(
        *arguments
    )
    (program,) = transport.from_bytes(transport.to_bytes(programs))
    program.contents.update(zip(program.parameters, arguments, strict=True))
    assert np.array_equal(*execute(program).values(), expected)


def test_jit_takes_a_compile_config_and_what_is_lacking_is_not_the_kernels_fault(current):
    nki = import_module("nki")
    config = nki.compiler.CompileConfig(dead_code_elim=False, opt_level=nki.compiler.OptLevel.O1)
    assert not config.barrier_check
    kernel = nki.jit(compile_config=config)(current("return stored(x)").func)
    assert np.array_equal(kernel(X), X)
    with pytest.raises(NotEmulated, match=r"nki\.isa\.rng"):
        current("nisa.rng(nl.load(x))")(X)


def test_pytorch_tensors_go_in_and_come_out(current):
    torch = pytest.importorskip("torch")
    given = torch.from_numpy(X).bfloat16().T
    assert torch.equal(current("return stored(nl.load(x))")(given), given)
