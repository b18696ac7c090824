"""What today's compiler refuses: the phrase that it uses, the line, and a fix that fits."""

# ruff: noqa: E501  (tables, with one kernel to a row)

import numpy as np
import pytest

from gemmladder.emulators.diagnostics import KernelError
from support import ROOT

SETUP = "t, h, p = nl.load(x), nl.load(x, nl.bfloat16), tile(128, 128, buffer=nl.psum)"
# A statement, a phrase of its message, and one of its fix.
REFUSED = [
    ("nl.load(y)", "partition dimension 256 exceeds maximum 128", "tiles of 128"),
    ("nisa.nc_matmul(tile(128, 1024, buffer=nl.psum), t, tile(128, 1024))", "moving free dimension 1024 exceeds max 512", "at most 512"),
    ("nisa.nc_matmul(p, t, p)", "moving must be in [sbuf], got psum", "tensor_copy"),
    ("nisa.nc_matmul(p, t, t[:64])", "contraction dimension mismatch", "(K, M) and (K, N)"),
    ("nisa.nc_matmul(p, t, h)", "if one input is tfloat32/float32, both must be", "Cast one"),
    ("nisa.nc_matmul(p, t.view(nl.int32), t)", "dtype int32 not supported", "float"),
    ("nl.matmul(h, h, transpose_x=True)", "dst dtype must be float32 on gen3", "nl.float32"),
    ("nisa.nc_matmul(p, h, h, perf_mode=nisa.matmul_perf_mode.double_row)", "NCC_IBIR322", "float8"),
    ("nisa.nc_transpose(p, h)", "dst dtype must match input dtype on gen3+", "input's dtype"),
    ("nisa.nc_transpose(t, t)", "requires shape <= [32, 32]", "into PSUM"),
    ("nisa.dma_copy(x, p)", "dma_copy requires HBM or SBUF tensors", "tensor_copy"),
    ("nisa.dma_copy(t, y[200:328])", "must have the same number of elements", "partial"),
    ("nisa.dma_transpose(tile(128, 16), x[:16], dge_mode=nisa.dge_mode.hwdge)", "hwdge requires 2-byte dtype", "dge_mode"),
    ("nisa.tensor_scalar(t, t, nl.add, h[:, 0])", "'operand0' must be float32", "nl.float32"),
    ("nisa.tensor_tensor(t, p, p, nl.add)", "cannot be in PSUM simultaneously", "Copy one"),
    ("nisa.tensor_tensor(t, t, t[:, 0], nl.add)", "must have 128 partitions of 128 elements", "tensor_scalar"),
    ("nisa.tensor_tensor(t, t, t, nl.divide)", "does not support the operator divide", "reciprocal"),
    ("nisa.tensor_reduce(t[0], nl.add, t, 0)", "can reduce only the last free axes", "ones"),
    ("nisa.memset(t[8:24], 0)", "partition start in {0, 32, 64, 96}", "DMA"),
    ("nisa.memset(t[32:96], 0)", "partition start in {0, 64}", "DMA"),
    ("tile(128, 53247)", "Allocated memory out of bound", "Split"),
    ("tile(128, 4097, buffer=nl.psum)", "Allocated memory out of bound", "Split"),
    ("tile(128)", "must have at least 2 dimensions", "(128, 1)"),
    ("tile(128, 256 / 2)", "must be an integer", "//"),
    ("nl.zeros((4, 4), nl.float32, nl.shared_hbm)", "HBM tensor with init value", "nl.ndarray"),
    ("t.reshape((64, 256))", "cannot change the partition dimension", "DMA"),
    ("t[:, :100:2].expand_dim(1).broadcast(1, 2).reshape((128, 100))", "without a copy", "Reshape before"),
    ("t.ap([[64, 128], [1, 64]])", "the first stride is 64", "[128, count]"),
    ("nl.copy(t.ap([[128, 128], [1, 64]], offset=65)[:, 1:])", "is out of bounds", "[stride, count]"),
    ("x[128]", "is out of bounds", "range"),
    ("nisa.register_alloc(1) * 64", "'mul' expected (int, int)", "scalar_load"),
    ("while nisa.register_alloc(1): pass", "known only at run time", "nl.while_loop"),
    ("nl.dynamic_range(2)", "failed to resolve name", "nl.fori_loop"),
    ("nl.fori_loop(0, nisa.register_alloc(2), print, unroll=True)", "compile time", "unroll"),
    ("nl.max(t, axis=1)", "at least 2 dimensions", "keepdims=True"),
    ("nl.tiles(x, tile_shape=(48, 64)).data", "no one access pattern", "whole tiles"),
    ("kept = []; nl.fori_loop(0, 2, lambda i: kept.append(nl.load(x))); nl.exp(kept[0])", "is used after the device loop", "before the loop"),
    ("nisa.exponential(t, t)", "only supported for NeuronCore-v4 or newer", "Trn3"),
    ("nl.mgrid[0:4, 0:4]", "failed to resolve name", "slices"),
    ("nl.par_dim(128)", "failed to resolve name", "list of tiles"),
    ("nki.simulate_kernel", "failed to resolve name", "nki.simulate(kernel)"),
    ("nl.load(x, mask=None)", "unexpected keyword argument 'mask'", "shorter slice"),
    ("nisa.nc_matmul(t, t)", "missing value for required argument 'moving'", "nc_matmul(dst, stationary, moving)"),
    ("nl.store(x, nisa.tensor_copy(t, t))", "must be a tensor, got an instruction", "`dst`"),
    ("t + t", "unsupported operator", "tensor_tensor"),
    ("p += t", "unsupported operator", "nc_matmul"),
]  # fmt: skip
ARGUMENTS = np.zeros((128, 128), np.float32), np.zeros((256, 128), np.float32)


@pytest.mark.parametrize(("statement", "phrase", "fix"), REFUSED, ids=[row[0] for row in REFUSED])
def test_refused_on_its_own_line(current, statement, phrase, fix):
    with pytest.raises(KernelError, match="failed to compile NKI kernel") as caught:
        current(f"{SETUP}\n{statement}\nreturn stored(t)")(*ARGUMENTS)
    message, advice, site = caught.value.diagnostic
    assert isinstance(caught.value, RuntimeError)
    assert phrase in message
    assert fix in advice
    assert site.source in (statement, "return nl.ndarray(shape, dtype, buffer)")


RETURNS = {
    "None": "has 0 results",
    "t": "an output must be in shared_hbm",
    "tile(4, 4, buffer=nl.hbm)": "an output must be in shared_hbm",
    "tile(4, 4, buffer=nl.shared_hbm)": "is never written to",
}


@pytest.mark.parametrize(("returned", "phrase"), RETURNS.items())
def test_what_a_kernel_returns(current, returned, phrase):
    with pytest.raises(KernelError, match=phrase):
        current(f"{SETUP}\nreturn {returned}")(*ARGUMENTS)


def test_the_largest_tiles_that_fit_are_accepted(current):
    body = "a, b = nl.ones((128, 53246), x.dtype), nl.ones((128, 4096), x.dtype, nl.psum)\n"
    assert current(body + "return stored(nl.add(a[96:, :2], b[96:, :2]))")(*ARGUMENTS).sum() == 128


def test_each_phrase_in_the_manual_is_one_that_is_raised():
    page = (ROOT / "docs/reference/nki-current.md").read_text(encoding="utf-8")
    table = page.partition("## Errors")[2]
    listed = {
        line.split("`")[1]
        for line in table.partition("\n## ")[0].splitlines()
        if line.startswith("| `")
    }
    assert len(listed) > 10
    assert listed <= {phrase for _, phrase, _ in REFUSED} | set(RETURNS.values())
