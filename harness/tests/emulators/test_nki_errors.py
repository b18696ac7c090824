"""Each error has a kernel and a valid twin. `«wrong¦right»` marks where they differ, and the
error must name the first line that is marked `#!`, or else the first that differs."""

import re
from importlib import import_module

import numpy as np
import pytest

from gemmladder.emulators.diagnostics import KernelError, NotEmulated

X = np.random.default_rng(0).standard_normal((256, 1024)).astype(np.float32)
START = """
for half in nl.affine_range(2):
    nl.store(out[nl.ds(half * 128, 128), :], 0)
t = nl.load(x[0:128, 0:128])
wide = nl.load(x[0:128, :])
p, f = nl.mgrid[0:128, 0:128]
"""
PSUM = "nl.zeros((128, 128), nl.float32, buffer=nl.psum)"
DIRECT = "nl.ndarray((128, 128), nl.float32, buffer=ncc.sbuf.mod_alloc(base_addr={}))"

CATALOGUE = [
    ("exceed architecture limitation of 128", "nl.load(x[0:«129¦128», :])"),
    ("partitions 256 .* exceed architecture limitation of 128", "nl.zeros((«256¦128», 4), nl.int8)"),
    ("size of dimension.*exceed architecture limitation of 512", "nisa.nc_matmul(t, wide[:, :«513¦512»])"),
    ("size of dimension.*exceed architecture limitation of 128", "nisa.nc_matmul(wide[:, :«129¦128»], t)"),
    ("size of dimension.*exceed architecture limitation of 128", "nl.transpose(«wide¦t»)"),
    ("exceed architecture limitation of 128", "nisa.nc_transpose(wide[:32, :«129¦32»], engine=nisa.vector_engine)"),
    ("513 free elements.*exceed architecture limitation of 512", "nl.zeros((128, «513¦512»), nl.float32, buffer=nl.psum)"),
    ("exceed max supported number of dimensions", "nl.transpose(t.reshape((128, 2, 64))«¦[:, 0]»)"),
    ("number of partitions.*mismatch", "nisa.tensor_tensor(t, t[0:1]«¦.broadcast_to(t.shape)», nl.add)"),
    ("number of partitions.*mismatch", "«t + t[0:1]¦nl.add(t, t[0:1])»"),
    ("number of partitions.*mismatch", "nisa.nc_matmul(t[0:64], t«¦[0:64]»)"),
    ("could not be broadcast together", "nl.add(t, wide[:, 0:«3¦1»])"),
    ("Illegal assignment destination shape", "«t[:, 0:1] = t¦t[...] = t[:, 0:1]»"),
    ("to be in address space 'hbm'", "nl.«load¦copy»(t)"),
    ("to be in address space 'psum.sbuf'", "nl.exp(«x[0:128]¦t»)"),
    ("to be in address space 'hbm.sbuf'", f"nisa.dma_copy(dst=t, src=«¦nl.copy»({PSUM}))"),
    ("to be in address space 'sbuf'", f"nisa.tensor_tensor({PSUM}, «{PSUM}¦t», nl.add)"),
    ("Failed to infer tile", "nl.exp(nl.zeros((4, nl.par_dim(8), 8), nl.float32)«¦[1]»)"),
    ("Insufficient rank", "nl.exp(nl.zeros((128,«¦ 1»), nl.float32))"),
    (r"Out-of-bound access for tensor `x` on dimension 1.*\[1000, 1099\].*1024", "nl.load(x[0:128, «1000:1100¦924:1024»])"),
    (r"Out-of-bound access.*\[0, 299\]", "for i in nl.affine_range(3):\n  nl.load(x[i * 100 + p[:100], f[:100]]«¦, mask=i * 100 + p[:100] < 256»)"),
    (r"Out-of-bound access.*\[200, 256\]", "nl.load(x[p + 200, f], mask=p + 200 «<=¦<» 256)"),
    (r"Out-of-bound access.*\[-1, ", "for i in range(4):\n  if i >= «0¦1»:\n    nl.exp(t[:, i - 1])  #!"),
    ("Out-of-bound access", "nl.exp(t[:, 0:8][:, «8¦7»])"),
    ("Unexpected output dependencies", "for i in nl.affine_range(4):\n  t[:, «0¦i»] = 1"),
    ("Unexpected output dependencies", "for i in nl.«affine¦sequential»_range(4):\n  t[...] = 1  #!"),
    ("Unexpected output dependencies: 3 it", "for i in nl.«affine¦sequential»_range(3):\n  t[p, f] = nl.load(x[p, 100 * i + f], mask=100 * i + f < 250)  #!"),
    ("Unexpected output dependencies: 2 it", "for i in nl.affine_range(4):\n  if i < «2¦1»:\n    t[...] = i  #!"),
    ("Unexpected output dependencies: 2 it", "for i in nl.affine_range(4):\n  t[...] = nl.exp(wide[:, 0:128], mask=(f >= 32 * i) & (f «<=¦<» 32 * i + 32))"),
    ("`u` is referenced outside of its parent scope", "u = t + 1\nfor i in range(2):\n  u«¦[...]» = u + 1\nnl.exp(u)  #!"),
    ("outside of its parent scope", "for i in nl.«affine¦static»_range(1, 3):\n  if i < 2:\n    u = t + 1\n  nl.exp(u)  #!"),
    ("Mixing basic tensor indexing", "nl.exp(t[p, «:¦f»])"),
    ("1d arange is not supported", "nl.exp(t[nl.arange(64)«¦[:, None]», 0])"),
    ("slice with variable size", "for i in «range¦nl.static_range»(3):\n  nl.exp(t[:, 0 : i + 1])  #!"),
    ("must be integer", "for i in «range¦nl.static_range»(3):\n  nl.zeros((128, i + 1), nl.float32)  #!"),
    ("must be integer", "nl.zeros((256 «/¦//» 2, 4), nl.float32)"),
    ("must be integer", "for i in «range¦nl.static_range»(2):\n  nl.exp([t, wide][i])  #!"),
    ("reshape not implemented for base tensor", "«x[0]¦x».reshape((-1, 32))"),
    ("per partition on SBUF buffer", "nl.ndarray((«128, 64¦64, nl.par_dim(128)», 1024), nl.float32)"),
    ("couldn't be allocated in SB", "u = nl.zeros((128, «30000¦20000»), nl.float32)\nnl.exp(u)  #!"),
    ("Allocated memory out of bound", DIRECT.format("«180000¦179712»")),
    ("Control-flow depending on", "if «f¦2» > 1:\n  nl.exp(t)"),
    ("dynamic control-flow", "if t[0, 0]«¦ is not None»:\n  nl.exp(t)"),
    ("truth value", "u = (t > 0) «and¦&» (t < 1)"),
    ("truth value", "u = «not ¦~»(t > 0)"),
    ("truth value", "nl.exp(t, mask=(p < 5) «and¦&» (f < 5))"),
    ("must be affine expressions", "nl.exp(t, mask=f« % 2¦» < 1)"),
    ("must be affine expressions", "nl.exp(t, mask=«t¦f» > 0)"),
    ("'not equal' mask", "nl.exp(t, mask=f «!=¦==» 3)"),
    ("HBM tensor with init value", "nl.«zeros¦ndarray»((4, 4), nl.float32, buffer=nl.hbm)"),
    ("top level kernel scope", "for i in range(2):\n  nl.ndarray((4, 4), nl.int8, buffer=nl.«shared_¦»hbm)"),
    ("top level kernel scope", "def make():\n  nl.ndarray((4, 4), nl.int8, buffer=nl.«shared_¦»hbm)\nmake()"),
    ("inside another kernel", "nki.jit(lambda u: nl.exp(u))«[2]¦»(t)"),
    ("Too many instructions.*5,000,000", "for i in range(«3000¦3»):\n  for j in range(2000):\n    t[0, 0] + 1  #!"),
    ("partition dimension, axis 0", "nl.sum(t, axis=«0¦1»)"),
    ("must be contiguous", "nl.exp(t[«::2, :¦:, ::2»])"),
    ("does not match the expected shape", "u: nt.tensor[128, «512¦128»] = t + 1"),
    ("must have one free element", "nisa.tensor_scalar(t, nl.add, t«¦[:, 0]»)"),
    # Patterns that circulate, each answered with its valid spelling.
    (r"tile\[...\] = nl.load\(src\)", "«nl.load(t, x[0:128, 0:128])¦t[...] = nl.load(x[0:128, 0:128])»"),
    (r"dst\[...\] = nl.copy\(src\)", "«nl.copy(t, t + 1)¦t[...] = nl.copy(t + 1)»"),
    ("Cannot update immutable parameter `x`.*and return it", "nl.store(«x¦out»[0:128, 0:128], t)"),
    ("can only be fp32 or int32.*cast on the way out", "nl.zeros((128, 8), nl.«bfloat16¦float32», buffer=nl.psum)"),
    (r"tensor_reduce\(op, tile, axis=1\)", "nisa.tensor_reduce(«t, axis=1, reduce_op=nl.add¦nl.add, t, axis=1»)"),
    (r"activation\(op, tile\)", "nisa.activation(«t, op=nl.exp¦nl.exp, t»)"),
    (r"nl.maximum\(a, b\)", "nl.«max¦maximum»(t, t)"),
    ("Keep the grid whole", "g = «p¦nl.mgrid[0:128, 0:128]»\nnl.exp(t[g.p, g.x])  #!"),
    ("variable size.*mask=", "for i in range(3):\n  nl.load(x[i * 100 : «min(i * 100 + 100, 256)¦i * 100 + 56», :])"),
    ("get_latency_percentile", "nki.benchmark(kernel, «x, n_iterations=9¦iters=9»)"),
    # What the compiler lets through.
    ("undefined.*`u` that was masked off", "u = nl.load(x[p, f], mask=f < 100)\nnl.store(out[p, f], u + 1«¦, mask=f < 100»)"),
    ("undefined.*`u`", "u = nl.«ndarray¦zeros»((128, 128), nl.float16)\nu += t\nnl.store(out[p, f], nl.exp(u) > 0)"),
    ("undefined.*`u`", "u = nl.exp(t, mask=p < 64, dtype=nl.bfloat16)  #!\nnl.store(out[p, f], nl.matmul(u«¦[p < 64]», u«¦[p < 64]», transpose_x=True))"),
    ("undefined.*`u`", "u = nl.exp(t, mask=f < 64)  #!\nnl.store(out[0:128, 0], nl.max(u, axis=1«¦, mask=f < 64»))"),
    ("undefined", "u = nl.ndarray((128, 1), nl.float32)\nnisa.activation(nl.exp, t, reduce_op=nl.add, reduce_res=u, reduce_cmd=nisa.reduce_cmd.«¦reset_»reduce)\nnl.store(out[0:128, 0], u)"),
    ("loop-carried dependency.*reads", "for i in nl.«affine¦sequential»_range(9):\n  t[:, i + 1] = t[:, i] * 2  #!"),
    ("loop-carried dependency.*overwrites", "for i in nl.«affine¦sequential»_range(9):\n  t[:, i] = t[:, i + 1] * 2  #!"),
    ("loop-carried dependency", "for i in nl.«affine¦sequential»_range(9):\n  t[:, 0] += t[:, 1]\n  wide[:, i] = t[:, 0]  #!"),
]  # fmt: skip


def variant(text, side):
    return re.sub("«(.*?)¦(.*?)»", lambda match: match[side], text)


@pytest.mark.parametrize(("phrase", "text"), CATALOGUE, ids=range(len(CATALOGUE)))
def test_error_and_its_valid_twin(build, warnings, phrase, text):
    build(START + variant(text, 2))(X)
    assert not warnings

    with pytest.raises(KernelError) as caught:
        build(START + variant(text, 1))(X)
    assert re.search(phrase, str(caught.value), re.DOTALL)
    blamed = next(line for mark in ("#!", "«") for line in text.splitlines() if mark in line)
    if "undefined" not in phrase or "#!" in text:
        assert caught.value.diagnostic.site.source == variant(blamed, 1).strip()


BLOCKS = "nl.ndarray((4, nl.par_dim(128), 128), nl.float32, buffer=ncc.sbuf.mod_alloc(num_free_tiles=(«2¦4»,)))"
DIRECTLY_ALLOCATED = [
    ("overlapping allocations: `u`.*`v`", f"u = {DIRECT.format(0)}\nv = {DIRECT.format('«256¦512»')}\nu[...] = nl.load(x)\nv[...] = nl.load(x)"),
    ("overlapping allocations: block 0", f"v = {BLOCKS}\nfor i in nl.affine_range(4):\n  v[i] = nl.load(x)\nu = v[0]"),
    ("cannot be mixed in SBUF: `t` is automatic, and `u`", f"u = {DIRECT.format(0)}\n«t¦u[...]» = nl.load(x)\nu[...] = nl.copy(«t¦u»)"),
]  # fmt: skip


@pytest.mark.parametrize(("phrase", "text"), DIRECTLY_ALLOCATED)
def test_direct_allocation(build, phrase, text):
    wrong, right = (build(f"{variant(text, side)}\nnl.store(out, u)") for side in (1, 2))
    assert np.array_equal(right(X[:128, :128]), X[:128, :128])
    with pytest.raises(KernelError, match=phrase):
        wrong(X[:128, :128])


@pytest.mark.parametrize(("trips", "phrase"), [(0, "never written to"), (1, "no store reaches")])
def test_output_that_is_not_all_written(build, trips, phrase):
    body = "for i in nl.affine_range({}):\n  nl.store(out[nl.ds(i * 128, 128), :], 1)"
    assert (build(body.format(2))(X) == 1).all()
    with pytest.raises(KernelError, match=phrase):
        build(body.format(trips))(X)


def test_api_outside_a_kernel(module):
    source = "{}\ndef kernel(x):\n    nl.load(x)\n    return x"
    assert module(source.format("@nki.jit"))["kernel"](X[:4]).shape == (4, 1024)
    with pytest.raises(KernelError, match="outside of NKI kernels"):
        module(source.format(""))["kernel"](X[:4])


def test_trn2_has_more_sbuf(build, on_trn2):
    kernel = build(START + "nl.ndarray((128, 50000), nl.float32)")
    with pytest.raises(KernelError, match=r"200,000 bytes.*196,608"):
        kernel(X)
    on_trn2()
    assert not kernel(X).any()


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("v = nl.ndarray((128, 1024), nl.float32, buffer=nl.psum)\nv[:, 600:728] = nisa.nc_transpose(t)\nu = nl.copy(v[:, 600:728])", "one PSUM bank"),
    ],
)  # fmt: skip
def test_what_only_trn2s_compiler_is_known_to_split(build, warnings, on_trn2, body, phrase):
    kernel = build(f"t = nl.load(x)\n{body}\nnl.store(out, u)")
    with pytest.raises(KernelError, match="exceed architecture limitation"):
        kernel(X[:128, :128])
    on_trn2()
    assert np.array_equal(kernel(X[:128, :128]), X[:128, :128].T)
    assert [phrase in warning for warning in warnings] == [True]


def test_a_helper_can_fill_a_constant_in_a_loop(module):
    source = """
        def ramp(n):
            values = np.zeros((n, n), np.float32)
            for i in range(n):
                values[i, n - 1 - i] = i
            return values
        @nki.jit
        def kernel(x):
            out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
            nl.store(out, nl.load(nl.shared_constant(ramp(3))))
            return out
    """
    assert module(source)["kernel"](X[:3, :3]).tolist() == [[0, 0, 0], [0, 1, 0], [2, 0, 0]]


def test_trn2_transposes_but_does_not_accumulate_in_16_bit_psum(build, on_trn2):
    on_trn2()
    start = START + "u = nl.ndarray((128, 128), nl.bfloat16, buffer=nl.psum)\n"
    build(start + "u[...] = nisa.nc_transpose(t.astype(nl.bfloat16))")(X)
    with pytest.raises(KernelError, match="can only be fp32 or int32"):
        build(start + "u += nisa.nc_matmul(t, t)")(X)


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        (
            "nl.ndarray((128, 513), nl.float32, buffer=ncc.psum.mod_alloc(base_bank=0))",
            "one PSUM bank",
        ),
        ("nl.exp(t, mask=(p < 4) | (f < 4))", "only affine comparisons"),
        (f"u = {PSUM}\nu += nl.matmul(t, t)\nu += t[:, 0]", "other than a matmul"),
        (f"u = {PSUM}\nv = nl.matmul(t, t)\nu[...] += 1\nu += v[:, :]", "other than a matmul"),
        ("out[0:128, 0:128] = t", "assignment to or from HBM"),
        ("nl.matmul(t, t.astype(nl.float16))", "mixes float16 with float32"),
        ("for i in nl.affine_range(4):\n  t[:, i : i + 2] = 0", "write the same elements"),
        ("for i in nl.affine_range(4):\n  t[...] = nl.maximum(t, i)", "only += and"),
    ],
)
def test_uncertain_behaviour_only_warns(build, warnings, statement, phrase):
    build(START + statement)(X)
    assert [phrase in warning for warning in warnings] == [True]


def test_a_grid_over_the_cores_races_if_its_order_matters(build):
    nl = import_module("neuronxcc.nki.language")
    own = "rows = nl.ds(32 * nl.program_id(0), 32)\nnl.store(out[rows], nl.load(x[rows]))"
    x = np.ones((64, 8), np.float32)
    assert np.array_equal(build(own)[nl.nc(2)](x), x)
    with pytest.raises(KernelError, match="race between the cores"):
        build(f"nl.store(out, nl.zeros(x.shape, x.dtype))\n{own}")[nl.nc(2)](x)


@pytest.mark.parametrize(
    "statement",
    [
        "nisa.dropout(t, 0.5)",
        "t.view(nl.int32)",
        "nl.load(x[t, f])",
        "for i in range(2):\n  break",
        "for i in range(2):\n  if i > 0:\n    return out",
    ],
)
def test_a_gap_in_the_emulator_is_not_a_kernel_error(build, statement):
    with pytest.raises(NotEmulated, match=r"line \d+: the emulator does not implement"):
        build(START + statement)(X)
