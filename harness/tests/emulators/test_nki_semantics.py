"""What valid kernels compute, against NumPy."""

import math
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemmladder.emulators.diagnostics import NotEmulated
from gemmladder.emulators.nki import stand_in

X = np.random.default_rng(1).standard_normal((64, 64)).astype(np.float32)
ROW, COLUMN = np.indices(X.shape)
SUMS = X.sum(axis=1, keepdims=True)
START = "t = nl.load(x)\np, f = nl.mgrid[0:64, 0:64]\n"

EXPRESSIONS = {
    "2 - t / 4": 2 - X / 4,
    "nl.add(t, t[0, :])": X + X[0],
    "nl.gelu(t)": X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2,
    "nl.silu(t)": X / (1 + np.exp(-X)),
    "nl.where(t > 0, t, 7.0)": np.where(X > 0, X, 7),
    "nl.softmax(t, axis=1)": np.exp(X) / np.exp(X).sum(axis=1, keepdims=True),
    "nl.rms_norm(t, t, 1, 64)": X * X / np.sqrt((X * X).mean(axis=1, keepdims=True) + 1e-6),
    "nl.var(t, axis=1)": X.var(axis=1, keepdims=True),
    "nl.mean(t, axis=1, mask=f < 10)": X[:, :10].mean(axis=1, keepdims=True),
    "nl.max(t.reshape((64, 8, 8)), axis=(1, 2))": X.max(axis=1, keepdims=True),
    "t[p, 63 - f]": X[:, ::-1],
    "t[p, f // 2 + f % 2 * 32]": X[ROW, COLUMN // 2 + COLUMN % 2 * 32],
    "nisa.max8(src=t)[p, f % 8]": -np.sort(-X)[ROW, COLUMN % 8],
    "nisa.nc_find_index8(data=t, vals=nisa.max8(src=t))[p, f % 8]": (
        np.argsort(-X)[ROW, COLUMN % 8]
    ),
    "nisa.nc_match_replace8(data=t, vals=nisa.max8(src=t), imm=-9)": np.where(
        np.sort(X)[:, -8:-7] <= X, -9, X
    ),
    "t[:, -1]": X[:, -1:],
    "nl.transpose(t)": X.T,
    "nl.load_transpose2d(x)": X.T,
    "nl.matmul(t, t + 1)": X @ (X + 1),
    "nisa.nc_matmul(t, t + 1)": X.T @ (X + 1),
    "nisa.nc_matmul(nisa.nc_transpose(t), t + 1)": X @ (X + 1),
    "nl.matmul(t, nisa.nc_transpose(t))": X @ X.T,
    "nisa.nc_transpose(nisa.nc_transpose(t))": X,
    "nisa.nc_matmul(nisa.nc_transpose(t)[p < 9], t[p < 9])": X[:, :9] @ X[:9],
    "nisa.nc_matmul(t[p < 9], t[p < 9])": X[:9].T @ X[:9],
    "nl.matmul(t, nl.shared_identity_matrix(64, nl.float32))": X,
    "nisa.iota(p * 3 - f, nl.int32)": ROW * 3 - COLUMN,
    "nisa.iota(p, nl.int32) & nisa.iota(f, nl.int32)": ROW & COLUMN,
    "nisa.affine_select(f <= p, t, -1.0)": np.where(COLUMN <= ROW, X, -1),
    "nisa.activation(np.exp, t, scale=0.5, bias=t[:, 0])": np.exp(X / 2 + X[:, :1]),
    "nisa.tensor_scalar(t, np.subtract, 1.0, True, nl.multiply, t[:, 2])": (1 - X) * X[:, 2:3],
    "nisa.tensor_tensor(t.reshape((64, 2, 32)), t, np.add).reshape((64, 64))": 2 * X,
    "nisa.scalar_tensor_tensor(data=t, op0=np.add, operand0=1, op1=np.multiply, operand1=t)": (
        (X + 1) * X
    ),
    "nisa.tensor_reduce(np.add, t, axis=1, negate=True)": -SUMS,
    "nisa.tensor_partition_reduce(np.max, t)": X.max(axis=0),
    "nisa.tensor_tensor_scan(t * 0 + 1, t, 0, np.multiply, np.add)": X.cumsum(axis=1),
    "nisa.bn_aggr(nisa.bn_stats(t[:, 0:63]))[:, 1]": X[:, :63].var(axis=1, keepdims=True),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(build, warnings, expression):
    got = build(f"{START}nl.store(out, {expression})")(X)
    expected = np.broadcast_to(EXPRESSIONS[expression], X.shape)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=2e-5)
    assert not warnings


PROGRAMS = {
    "a loop's body is traced once": ("n = 0\nfor i in range(5):\n  n += 1\nu = t * n", X),
    "activation carries its sum from call to call": (
        "u, cmd = nl.ndarray((64, 1), nl.float32), nisa.reduce_cmd\n"
        "nisa.activation(nl.exp, t, reduce_op=nl.add, reduce_cmd=cmd.reset_reduce)\n"
        "nisa.activation(nl.exp, t, reduce_cmd=cmd.reset)\n"
        "for i in range(3):\n"
        "  nisa.activation(nl.copy, t[:, nl.ds(8 * i, 8)], reduce_op=nl.add, reduce_cmd=cmd.reduce)"
        "\nnisa.activation(nl.exp, t, reduce_op=nl.add, reduce_res=u)",
        np.broadcast_to(X[:, :24].sum(axis=1, keepdims=True), X.shape),
    ),
    "static_range unrolls": ("n = 0\nfor i in nl.static_range(5):\n  n += i\nu = t * n", 10 * X),
    "branches on an index": (
        "u = nl.copy(t)\nfor i in nl.affine_range(64):\n  if i < 3 or not i < 60:\n    u[:, i] = 1"
        "\n  elif i % 2 == 0 and i > 9:\n    u[:, i] = i",
        np.select(
            [(COLUMN < 3) | (COLUMN >= 60), (COLUMN % 2 == 0) & (COLUMN > 9)], [1, COLUMN], X
        ),
    ),
    "break and continue": (
        "u = nl.copy(t)\nfor i in range(99):\n  if i > 9:\n    break\n  if i < 5:\n    continue"
        "\n  u[:, i] = 0",
        np.where((COLUMN >= 5) & (COLUMN <= 9), 0, X),
    ),
    "a triangular nest": (
        "u = t * 0\nfor i in nl.affine_range(64):\n  for j in nl.affine_range(i + 1):"
        "\n    u[:, i] += t[:, j]",
        X.cumsum(axis=1),
    ),
    "a masked load leaves the rest of its destination": (
        "u = nl.zeros((64, 64), nl.float32)\nu[...] = nl.load(x[p, f - 1], mask=f >= 1)",
        np.pad(X[:, :-1], [(0, 0), (1, 0)]),
    ),
    "accumulation written out": (
        "u = nl.zeros((64, 64), nl.float32, buffer=nl.psum)\nfor i in nl.affine_range(3):"
        "\n  u[...] = u + nisa.nc_matmul(t, t)",
        3 * X.T @ X,
    ),
    "loop_reduce": (
        "for i in nl.affine_range(64):\n  u = nl.loop_reduce(t[:, i], np.max, [i])",
        X.max(axis=1, keepdims=True),
    ),
    "loop_reduce into a tile": (
        "u = nl.ndarray((64, 64), nl.float32)\nfor i in nl.affine_range(3):"
        "\n  for j in nl.affine_range(64):\n    u[:, j] = nl.loop_reduce(t[:, j], np.add, [i])",
        3 * X,
    ),
    "activation_reduce": (
        "u = t[:, 0] * 0\nnisa.activation_reduce(nl.abs, t, reduce_op=np.add, reduce_res=u)",
        abs(X).sum(axis=1, keepdims=True),
    ),
    "an overlapping copy reads before it writes": (
        "t[:, 1:64] = t[:, 0:63]\nu = t",
        np.hstack([X[:, :1], X[:, :-1]]),
    ),
    "one index of a grid beside an integer": (
        "u = t * 0\nu[p, 1] = t[p, 5]",
        (COLUMN == 1) * X[:, 5:6],
    ),
    "a deep nest": (
        "u = t * 0\n"
        + "".join(f"{'  ' * n}for i{n} in range(1):\n{'  ' * n} if i{n} == 0:\n" for n in range(15))
        + " " * 30
        + "u += t",
        X,
    ),
    "Python's own control flow": (
        "n = 0\nwhile True:\n  n += 1\n  if n > 2:\n    break"
        "\nfor k in [1, 2, 4, 8]:\n  if k == 1:\n    continue"
        "\n  if k == 8:\n    break\n  n += k"
        "\nelse:\n  n = 0"
        "\ndef first(sizes):\n  for size in sizes:"
        "\n    if size > 1 and (m := size):\n      return m"
        "\nu = t * (n + first([len(f'{abs(k)}') + k for k in range(3)]))",
        11 * X,
    ),
    "a copy is not an alias": ("u = nl.copy(t)\nt += 1", X),
    "a directly allocated bank starts from its first product": (
        "u = nl.ndarray((64, 64), nl.float32, buffer=ncc.psum.mod_alloc(base_bank=1))"
        "\nfor i in nl.affine_range(2):\n  u += nisa.nc_matmul(t, t)",
        2 * X.T @ X,
    ),
    "a NaN from arithmetic is a value": ("u = t * 0 / 0", X * np.nan),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(build, name):
    body, expected = PROGRAMS[name]
    got = build(f"{START}{body}\nnl.store(out, u)")(X)
    np.testing.assert_allclose(got, np.broadcast_to(expected, X.shape), rtol=1e-5, atol=1e-4)


def test_double_buffering_by_direct_allocation(build):
    kernel = build("""
        twice = ncc.sbuf.mod_alloc(base_addr=0, num_free_tiles=(2,))
        v = nl.ndarray((8, nl.par_dim(64), 8), nl.float32, buffer=twice)
        for i in nl.affine_range(8):
            v[i] = nl.load(x[:, nl.ds(i * 8, 8)])
            v[i] = v[i] * 2
            nl.store(out[:, nl.ds(i * 8, 8)], v[i])
    """)
    assert np.array_equal(kernel(X), 2 * X)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_results_round_to_their_dtype_and_psum_does_not(build, dtype):
    x = X.astype(dtype)
    wide = x.astype(np.float32)

    def rounded(values):
        return values.astype(dtype).astype(np.float32)

    for expression, expected in {
        "t * t + t": rounded(wide * wide) + wide,
        "t * 1.1 + t": wide * np.float32(1.1) + wide,  # a Python float makes it float32
        "nisa.nc_matmul(t[0:1], t[0:1]) - t": np.outer(wide[0], wide[0]) - wide,
    }.items():
        got = build(f"{START}nl.store(out, {expression})")(x)
        assert got.dtype == dtype
        np.testing.assert_array_equal(got.astype(np.float32), rounded(expected))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(*[st.integers(1, 300)] * 2, st.integers(20, 128), st.integers(20, 200))
def test_masked_tiles_on_a_grid_cover_any_shape(module, height, width, rows, columns):
    kernel = module("""
        @nki.jit
        def kernel(x, rows, columns):
            out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
            i = nl.program_id(0) * rows + nl.arange(rows)[:, None]
            j = nl.program_id(1) * columns + nl.arange(columns)[None, :]
            inside = (i < x.shape[0]) & (j < x.shape[1])
            nl.store(out[i, j], nl.load(x[i, j], mask=inside) + nl.num_programs(), mask=inside)
            return out
    """)["kernel"]
    x = np.arange(height * width, dtype=np.int32).reshape(height, width)
    grid = math.ceil(height / rows), math.ceil(width / columns)
    np.testing.assert_array_equal(kernel[grid](x, rows, columns), x + math.prod(grid))


def test_helpers_closures_mutable_arguments_and_printing(module, capsys):
    launch = module("""
        def double(tile, columns):
            for i in range(columns):
                if i > 0:
                    tile[:, i] = tile[:, i] * 2

        def launch(array, columns):
            def kernel(x: nt.mutable_tensor):
                tile = nl.load(x)
                double(tile, columns)
                nl.device_print("tile:", tile)
                nl.store(x, tile)
                return x
            return nki.simulate_kernel(kernel, array)
    """)["launch"]
    x = np.ones((1, 4), np.float32)
    assert launch(x, 3).tolist() == x.tolist() == [[1, 2, 2, 1]]
    assert capsys.readouterr().out == "tile:\n[[1. 2. 2. 1.]]\n"


def test_installing_twice_changes_nothing():
    before = sys.modules["neuronxcc.nki"], list(sys.meta_path)
    stand_in.install()
    assert (sys.modules["neuronxcc.nki"], sys.meta_path) == before


def test_a_wide_transpose_on_the_vector_engine_is_split_with_a_warning(build, warnings):
    x = np.arange(64.0 * 64, dtype=np.float32).reshape(64, 64)
    body = "nl.store(out, nisa.nc_transpose(nl.load(x), engine=nisa.vector_engine))"
    assert np.array_equal(build(body)(x), x.T)
    assert "must split" in warnings[0]


CHOICE = """
    for n in nl.sequential_range(4):
        own = nl.load(x[:, nl.ds(n, 1)])
        before = nl.load(x[:, nl.ds(n - 1, 1)]) if n > 0 else 10
        chosen = own if n % 2 == 0 else before
        {}
        nl.store(out[:, nl.ds(n, 1)], nl.add(before, chosen))
"""


def test_a_conditional_expression_on_a_loop_index_chooses_a_tile(build):
    x = np.float32([[1, 2, 3, 4]])
    assert build(CHOICE.format(""))(x).tolist() == [[11, 2, 5, 6]]
    for write in ("chosen[...] = 0", "own[...] = 0"):
        with pytest.raises(NotEmulated, match="conditional expression"):
            build(CHOICE.format(write))(x)


def test_an_allocator_may_take_its_arguments_by_name(build):
    body = """
        def place(byte, idx, pdim_size, fdim_size):
            return 0, byte
        allocator = nki.compiler.sbuf.alloc(__import__("functools").partial(place, byte=64))
        t = nl.ndarray(x.shape, x.dtype, buffer=allocator)
        t[...] = nl.load(x)
        nl.store(out, t)
    """
    x = np.ones((4, 4), np.float32)
    assert np.array_equal(build(body)(x), x)
