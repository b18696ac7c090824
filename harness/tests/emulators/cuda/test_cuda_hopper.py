"""Hopper's instructions. Layouts are compared with those that CUTLASS documents, as shape:stride."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest

from gemmladder.emulators.diagnostics import KernelError, NotEmulated

BEFORE = r"""
struct alignas(64) Map { char bytes[128]; };
typedef unsigned long long u64;
#define AT(x) unsigned(__cvta_generic_to_shared(x))
#define RUN(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define INIT(bar, n) RUN("mbarrier.init.shared.b64 [%0], %1;", "r"(AT(bar)), "r"(n))
#define ARRIVE(bar) RUN("mbarrier.arrive.shared.b64 _, [%0];", "r"(AT(bar)))
#define EXPECT(bar, n) RUN("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(AT(bar)), "r"(n))
#define WAIT(bar, phase) RUN("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }", "r"(AT(bar)), "r"((phase) & 1))
#define LOAD(to, map, x, y, bar) RUN("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];", "r"(AT(to)), "l"(&map), "r"(x), "r"(y), "r"(AT(bar)))
#define STORE(map, x, y, from) RUN("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; cp.async.bulk.commit_group;", "l"(&map), "r"(x), "r"(y), "r"(AT(from)))
#define D "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define WGMMA(a, b) asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;" : D : "l"(AT(a) / 16 & 0x3FFF | 0xC0000010ull << 32), "l"(AT(b) / 16 & 0x3FFF | 0xC0000010ull << 32))
#define FENCE asm volatile("wgmma.fence.sync.aligned;" : D :: "memory")
#define FINISH(n) asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned " #n ";" : D :: "memory")
#define CLUSTER_SYNC RUN("barrier.cluster.arrive; barrier.cluster.wait;", )
"""
MAP = "const __grid_constant__ Map map"
RNG = np.random.default_rng(0)


@pytest.fixture
def hopper(launch, on_chip):
    on_chip("sm_90")

    def run(body, *arguments, before="", **options):
        settings = {"options": ("-arch=sm_90a",)}
        return launch(body, *arguments, before=BEFORE + before, settings=settings, **options)

    return run


def tensor_map(array, box, swizzle=0, steps=(1, 1), columns=None):
    from cuda.bindings import driver

    wide, narrow = driver.cuuint64_t, driver.cuuint32_t
    status, made = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType({2: 6, 4: 7}[array.itemsize]), 2, array.data.ptr,
        [wide(columns or array.shape[1]), wide(len(array))], [wide(array.strides[0])],
        list(map(narrow, box[::-1])), list(map(narrow, steps[::-1])), driver.CUtensorMapInterleave(0),
        driver.CUtensorMapSwizzle(swizzle), driver.CUtensorMapL2promotion(0), driver.CUtensorMapFloatOOBfill(0),
    )  # fmt: skip
    assert status == driver.CUresult.CUDA_SUCCESS
    return np.frombuffer(ctypes.string_at(made.getPtr(), 128), "V128")[0]


def swizzle(offsets, bits):
    """CuTe's Swizzle<bits, 4, 3>."""
    return offsets ^ (offsets & ((1 << bits) - 1) << 7) >> 3


def layout(shape, stride):
    """The offsets along one mode of a CuTe layout, whose first part runs fastest."""
    return sum(
        index * step for index, step in zip(np.indices(shape[::-1])[::-1], stride, strict=True)
    ).ravel()


@pytest.mark.parametrize("bits", range(4))
def test_a_box_is_swizzled_and_padded_on_its_way_in_and_clipped_on_its_way_out(hopper, cupy, bits):
    body = """__shared__ alignas(1024) float s[512]; __shared__ u64 bar;
        if (!t) { INIT(&bar, 1); EXPECT(&bar, 16 * 4 * n); LOAD(s, map, 4, -3, &bar); }
        __syncthreads(); WAIT(&bar, 0);
        for (int i = t; i < 16 * n; i += 64) x[i] = s[i];
        if (!t) STORE(out, 8, 2, s);"""
    n, values = 4 << bits, RNG.random((11, 24), "f4")
    source, target = cupy.asarray(values), cupy.zeros((12, 24), "f4")
    maps = (
        tensor_map(source, (16, n), bits, columns=22),
        tensor_map(target, (16, n), bits, columns=21),
    )
    parameters = f"float* x, int n, {MAP}, const __grid_constant__ Map out"
    (seen,) = hopper(body, np.zeros(16 * n, "f4"), np.int32(n), *maps, parameters=parameters)
    box = np.pad(values[:, 4:22], ((3, 2), (0, 32)))[:, :n]
    assert (seen[swizzle(4 * np.arange(16 * n), bits) // 4] == box.ravel()).all()
    stored = np.zeros((12, 24))
    stored[2:, 8 : min(8 + n, 21)] = box[:10, :13]
    assert (target.get() == stored).all()


def test_copies_take_strided_rows_and_plain_bytes(hopper, cupy):
    body = """__shared__ alignas(128) float s[64]; __shared__ u64 bar;
        if (t) return;
        INIT(&bar, 1); EXPECT(&bar, 64 + 48); LOAD(s, map, 0, 1, &bar);
        RUN("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 48, [%2];", "r"(AT(s + 16)), "l"(y + 4), "r"(AT(&bar)));
        WAIT(&bar, 0);
        RUN("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 112;", "l"(x), "r"(AT(s)));"""
    values = RNG.random((9, 4), "f4")
    source = cupy.asarray(values)
    x, _ = hopper(
        body, np.zeros(28, "f4"), source, tensor_map(source, (7, 4), steps=(2, 1)),
        parameters=f"float* x, float* y, {MAP}",
    )  # fmt: skip
    assert (x == np.concatenate([values[1::2], values[1:4]]).ravel()).all()


def test_a_tensor_map_says_which_of_its_limits_is_passed(cupy):
    for shape, box, bits, phrase in (
        ((4, 6), (4, 4), 0, "pad the rows"),
        ((4, 8), (257, 4), 0, "from 1 to 256"),
        ((4, 8), (4, 64), 3, "rows have 256 bytes"),
    ):
        with pytest.raises(KernelError, match=phrase):
            tensor_map(cupy.zeros(shape, "f4"), box, bits)
    with pytest.raises(NotEmulated, match="narrower than its swizzle"):
        tensor_map(cupy.zeros((4, 8), "f4"), (4, 4), 3)


def operand(values, bits, along_k, start):
    """Each value's byte in shared memory, and the descriptor. Strides are in units of 16 bytes."""
    (lines, k), each, width = values.shape, 16 // values.itemsize, 1 << bits
    if along_k:
        stride, leading = 80, 16
        of_line = layout((8, lines // 8), (16 * width, 16 * stride))
        of_k = layout((each, 2), (values.itemsize, 16 * (1 if bits else leading)))
    else:
        across, along = 128, 64
        stride, leading = (along, across) if bits else (across, along)
        of_line = layout((8, width, 8), (2, 16, 16 * across))[:lines]
        of_k = layout((8, k // 8), (16 * width, 16 * along))
    descriptor = start // 16 | leading << 16 | stride << 32 | [0, 3, 2, 1][bits] << 62
    return swizzle(start + of_line[:, None] + of_k, bits), np.uint64(descriptor)


@pytest.mark.parametrize(
    ("dtype", "form", "ending"),
    [
        ("f2", "k16.f32.f16.f16", "%9, %10, 1, 1, 1, 0, 0"),
        ("f2", "k16.f32.f16.f16", "%9, %10, 1, -1, 1, 1, 1"),
        (ml_dtypes.bfloat16, "k16.f32.bf16.bf16", "{%11, %12, %13, %14}, %10, 0, 1, 1, 1"),
        ("f4", "k8.f32.tf32.tf32", "%9, %10, 1, 1, 1"),
        ("f4", "k8.f32.tf32.tf32", "{%11, %12, %13, %14}, %10, 1, 1, 1"),
        ("f2", "k16.f16.f16.f16", "%9, %10, 1, 1, 1, 0, 0"),
    ],
    ids=["along k", "transposed, negated", "registers, not added", "tf32", "tf32 registers", "float16 sums"],
)  # fmt: skip
def test_wgmma_reads_each_layout(hopper, dtype, form, ending):
    total = np.dtype("f2" if ".f16.f16.f16" in form else "f4")
    registers = ", ".join(f"%{n}" for n in range(2 * total.itemsize))
    body = f"""__shared__ alignas(1024) uint4 s[1536]; unsigned d[9] = {{}};
        for (int i = t; i < 1536; i += 128) s[i] = image[i];
        for (int i = 0; i < {2 * total.itemsize}; ++i) d[i] = x[128 * i + t];
        RUN("fence.proxy.async;", ); __syncthreads();
        asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n16{form} {{{registers}}}, {ending};"
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
            : {", ".join(f'"+r"(d[{n}])' for n in range(9))}
            : "l"(a + (AT(s) / 16 & 0x3FFF)), "l"(b + (AT(s) / 16 & 0x3FFF)), "r"(held[t]), "r"(held[128 + t]), "r"(held[256 + t]), "r"(held[384 + t]));
        for (int i = 0; i < {2 * total.itemsize}; ++i) x[128 * i + t] = d[i];"""
    k = 32 // np.dtype(dtype).itemsize
    a, b, c = (RNG.integers(-4, 5, shape) for shape in ((64, k), (16, k), (64, 16)))
    t, is_transposed = np.arange(128), dtype != "f4" and ending.endswith("1")
    rows = t // 32 * 16 + t % 32 // 4

    def fragments(matrix, each):
        """Words, by register and thread, as the manual's figures have them."""
        words = np.ascontiguousarray(matrix).view("u4")
        places = (
            (j, down, e)
            for j in range(0, words.shape[1], 4 * each)
            for down in (0, 8)
            for e in range(each)
        )
        return np.array([words[rows + down, j + t % 4 * each + e] for j, down, e in places])

    wanted = c * ("%10, 0" not in ending) + a @ b.T * (-1 if "-1" in ending else 1)
    for bits in range(4):
        image, descriptors = np.zeros(24576 // np.dtype(dtype).itemsize, dtype), []
        for values, start in ((a.astype(dtype), 0), (b.astype(dtype), 16384)):
            places, descriptor = operand(values, bits, not is_transposed, start)
            image[places // image.itemsize] = values
            descriptors.append(descriptor)
        got, *_ = hopper(
            body, fragments(c.astype(total), total.itemsize // 2), image.view("u4"),
            fragments(a.astype(dtype), 1), *descriptors, block=(128,),
            parameters="unsigned* x, uint4* image, unsigned* held, u64 a, u64 b",
        )  # fmt: skip
        assert (
            got.view(total) == fragments(wanted.astype(total), total.itemsize // 2).view(total)
        ).all()


@pytest.mark.parametrize("trans", ["", ".trans"])
def test_stmatrix_undoes_ldmatrix(hopper, trans):
    body = f"""__shared__ uint4 s[32], r[32]; unsigned a, b, c, d; s[t] = x[t]; __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%0, %1, %2, %3}}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(AT(s + t)) : "memory");
        RUN("stmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 [%0], {{%1, %2, %3, %4}};", "r"(AT(r + 31 - t)), "r"(a), "r"(b), "r"(c), "r"(d));
        x[t] = r[31 - t];"""
    values = np.arange(256, dtype="u2").reshape(4, 8, 8)
    (x,) = hopper(body, values, parameters="uint4* x", block=(32,))
    assert (x == (values.swapaxes(1, 2) if trans else values)).all()


PIPELINE = """
    __shared__ alignas(1024) short s[2][64][16]; __shared__ u64 full[2], empty[2]; float d[4] = {};
    if (t == 128) for (int i = 0; i < 2; ++i) { INIT(full + i, 1); INIT(empty + i, 1); }
    __syncthreads();
    for (int i = 0; i < 6; ++i) {
        if (t == 128) {
            WAIT(empty + i % 2, i / 2 - 1);
            EXPECT(full + i % 2, 2048);
            LOAD(s[i % 2], map, 16 * i, 0, full + i % 2);
        } else if (t < 128) {
            WAIT(full + i % 2, i / 2);
            FENCE;
            WGMMA(s[i % 2], s[i % 2]);
            FINISH(0);
            if (!t) ARRIVE(empty + i % 2);
        }
    }
    if (t < 128) x[t] = d[0] + d[3];"""
# What is changed, the kind of fault, a phrase of it, and a phrase of its line.
SLIPS = {
    "no wait for the copy": ("WAIT(full + i % 2, i / 2);", "", "undefined", "wait on its mbarrier", "WGMMA"),
    "a wait too late": ("WAIT(full + i % 2, i / 2);", "if (i != 1) WAIT(full + i % 2, i / 2);", "race", "missing wait on an mbarrier", "WGMMA"),
    "a wait in one warp": ("WAIT(full", "if (t < 32) WAIT(full", "race", "missing wait on an mbarrier", "WGMMA"),
    "a copy that outlasts its block": ("WAIT(full + i % 2, i / 2);", "if (i == 5) break; WAIT(full + i % 2, i / 2);", "race", "the block ends while this copy", "LOAD"),
    "the other phase": ("full + i % 2, i / 2)", "full + i % 2, i / 2 + 1)", "hang", "may have the wrong phase", "WAIT(full"),
    "a phase that never flips": ("full + i % 2, i / 2)", "full + i % 2, 0)", "race", "line 29 passed though no new phase", "WGMMA"),
    "the producer's first phase": ("i / 2 - 1", "i / 2", "hang", "passes at once on a new barrier", "WAIT(empty"),
    "too many bytes": ("2048", "4096", "hang", "expects 4,096 bytes, and its copies bring 2,048", "EXPECT"),
    "too few bytes": ("2048", "1024", "hang", "expects 1,024 bytes, and its copies bring 2,048", "EXPECT"),
    "a copy that is not counted": ("LOAD(s[i % 2], map, 16 * i, 0, full + i % 2);", "LOAD(s[0], map, 0, 0, full); LOAD(s[1], map, 0, 0, full); break;", "race", "copies bring 4,096", "EXPECT"),
    "no wait for a free stage": ("WAIT(empty + i % 2, i / 2 - 1);", "", "barrier", "reused too early", "EXPECT"),
    "a release before the products end": ("FINISH(0)", "FINISH(1)", "race", "a stage is reused too early", "LOAD"),
    "too few arrivals": ("INIT(empty + i, 1)", "INIT(empty + i, 128)", "hang", "lacks 127 of 128 arrivals", "WAIT(empty"),
    "two inits": ("__syncthreads();", "if (t == 77) INIT(full, 3); __syncthreads();", "race", "two threads initialise", "t == 128"),
    "no wgmma.fence": ("FENCE;", "", "race", "missing fence", "WGMMA"),
    "no last wait": ("FINISH(0);", "if (i < 5) FINISH(0);", "race", "missing wait on wgmma", "x[t] ="),
    "no barrier after init": ("__syncthreads();", "", "barrier", "nothing has initialised", "WAIT(full"),
    "three warps": ("else if (t < 128)", "else if (t < 96)", "hang", "the rest of its warpgroup", "WAIT(empty"),
    "a store into a stage": ("FINISH(0);", "s[i % 2][63][0] = 1; FINISH(0);", "race", "a wgmma that", "s[i % 2][63]"),
    "a misaligned box": ("16 * i, 0", "16 * i + 1, 0", "misaligned", "16-byte", "LOAD"),
    "a stage past the end": ("LOAD(s[i % 2]", "LOAD(s[i % 2] + 4", "out-of-bounds", "a bulk copy", "LOAD"),
}  # fmt: skip


def pipeline(hopper, cupy, body):
    values = RNG.integers(-4, 5, (64, 96)).astype("f2")
    source = cupy.asarray(values)
    (x,) = hopper(
        body,
        np.zeros(128, "f4"),
        tensor_map(source, (64, 16), 1),
        parameters=f"float* x, {MAP}",
        block=(160,),
    )
    return x, values.astype("f4") @ values[:8].astype("f4").T


def test_a_producer_feeds_a_warpgroup(hopper, cupy, tally):
    x, product = pipeline(hopper, cupy, PIPELINE)
    t = np.arange(128)
    rows, columns = t // 32 * 16 + t % 32 // 4, t % 4 * 2
    assert (x == product[rows, columns] + product[rows + 8, columns + 1]).all()
    assert sum(line["fmas"] for line in tally.lines.values()) == 64 * 8 * 96
    assert sum(line["global_load_sectors"] for line in tally.lines.values()) == 64 * 96 * 2 // 32


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_in_a_pipeline_is_found_by_line(hopper, cupy, name):
    old, new, kind, phrase, line = SLIPS[name]
    assert old in PIPELINE
    with pytest.raises(KernelError, match=re.escape(phrase)) as caught:
        pipeline(hopper, cupy, PIPELINE.replace(old, new))
    assert caught.value.kind == kind
    assert line in caught.value.diagnostic.site.source


# Each is written «faulty¦valid», and leaves 6 in the first 128 of x. `b` is the block.
REMOTE = 'unsigned far; asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(far) : "r"(AT({})), "r"(b ^ 1));'
TWINS = {
    "no proxy fence": (
        "missing proxy fence", 1,
        "__shared__ alignas(1024) unsigned s[512]; float d[4] = {}; for (int i = t; i < 512; i += 128) s[i] = 0x38003800;"
        '«¦RUN("fence.proxy.async;", );» __syncthreads(); FENCE; WGMMA(s, s); FINISH(0); x[t] = d[1] + 2;',
    ),
    "unwritten rows that are used": (
        "unwritten shared memory", 1,
        "__shared__ alignas(1024) unsigned s[512]; float d[4] = {}; s[t] = 0x38003800;"
        'RUN("fence.proxy.async;", ); __syncthreads(); FENCE; WGMMA(s, s); FINISH(0);'
        "if (t / 32 == «1¦0») for (int i = t % 32; i < 128; i += 32) x[i] = d[1] + 2;",
    ),
    "a buffer that is still being stored": (
        "a bulk store that", 1,
        '__shared__ alignas(128) float s[128]; s[t] = 6; RUN("fence.proxy.async;", ); __syncthreads();'
        'if (!t) RUN("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512; cp.async.bulk.commit_group;'
        'cp.async.bulk.wait_group.read «1¦0»;", "l"(x), "r"(AT(s))); __syncthreads(); s[t] = 7; x[128 + t] = s[t];',
    ),
    "a named barrier for too few": (
        "race in shared memory", 1,
        '__shared__ float s[128]; s[t] = 0; __syncthreads(); s[t] = 6; RUN("bar.sync %0, 64;", "r"(1 + t / 64)); x[t] = s[t ^ «64¦32»];',
    ),
    "a named barrier for too many": ("32 more threads at barrier 1", 1, 'RUN("bar.sync 1, «160¦128»;", ); x[t] = 6;'),
    "an arrival that orders": (
        "race in shared memory", 1,
        '__shared__ float s[64]; if (t >= 64) { «¦s[t - 64] = 6;» RUN("bar.arrive 1, 128;", ); «s[t - 64] = 6;¦» }'
        'else { RUN("bar.sync 1, 128;", ); x[t] = x[64 + t] = s[t]; }',
    ),
    "another block's memory": (
        "race in shared memory", 2,
        f"__shared__ float s[128]; float v; s[t] = b + 5; CLUSTER_SYNC; {REMOTE.format('s + t')}"
        'asm volatile("ld.shared::cluster.f32 %0, [%1];" : "=f"(v) : "r"(far)); «¦CLUSTER_SYNC;» s[t] = 0; x[128 * b + t] = v + s[t];',
    ),
    "a multicast into a stage that is not free": (
        "race in shared memory", 2,
        "__shared__ alignas(128) float s[128]; __shared__ u64 full, empty; s[t] = 1; if (!t) { INIT(&full, 1); INIT(&empty, 128); }"
        f"CLUSTER_SYNC; const float old = s[127 - t]; {REMOTE.format('&empty')}"
        'RUN("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(far)); __syncthreads(); if (!t) EXPECT(&full, 512);'
        'if (!t && !b) { «¦WAIT(&empty, 0);» RUN("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 512, [%2], %3;",'
        '"r"(AT(s)), "l"(x + 256), "r"(AT(&full)), "h"(short(3))); } WAIT(&full, 0); x[128 * (1 - b) + t] = s[t] + old;',
    ),
}  # fmt: skip


def in_clusters(cupy, body, cluster, grid):
    source = f"""{BEFORE} extern "C" __global__ void __cluster_dims__{cluster} k(float* x) {{
        const int t = threadIdx.x, b = blockIdx.x; {body} }}"""
    x = cupy.full(384, 5, "f4")
    cupy.RawKernel(source, "k", ("-arch=sm_90a",))(grid, (128,), (x,))
    return x.get()


@pytest.mark.parametrize("name", TWINS)
def test_a_fault_is_found_and_its_twin_passes(cupy, on_chip, name):
    on_chip("sm_90")
    phrase, blocks, source = TWINS[name]
    faulty, valid = (re.sub("«(.*?)¦(.*?)»", side, source) for side in (r"\1", r"\2"))
    assert (in_clusters(cupy, valid, (blocks, 1), (blocks,))[:128] == 6).all()
    with pytest.raises(KernelError, match=re.escape(phrase)):
        in_clusters(cupy, faulty, (blocks, 1), (blocks,))


def test_blocks_know_their_clusters_and_wait_for_later_ones(cupy, on_chip):
    on_chip("sm_90")
    body = """unsigned rank, size, row, leader; __shared__ int kept; kept = b;
        asm("mov.u32 %0, %%cluster_ctarank; mov.u32 %1, %%cluster_nctarank; mov.u32 %2, %%clusterid.x;" : "=r"(rank), "=r"(size), "=r"(row));
        asm("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(leader));
        if (!t && b == 3) atomicExch(x + 383, 0); else if (!t && !b) while (atomicAdd(x + 383, 0));
        CLUSTER_SYNC;
        const int leaders = __syncthreads_count(leader), votes = __syncthreads_and(t) + 2 * __syncthreads_or(t);
        if (!t) x[4 * blockIdx.y + kept] = rank + 10 * size + 100 * row + 1000 * leaders + 10000 * votes;"""
    assert (in_clusters(cupy, body, (2, 2), (4, 2))[:8] - 24040).tolist() == [
        0,
        1,
        100,
        101,
        2,
        3,
        102,
        103,
    ]
    with pytest.raises(KernelError, match="whole clusters"):
        in_clusters(cupy, body, (2, 2), (3, 2))


def test_wgmma_on_an_older_chip_says_what_it_needs(launch):
    with pytest.raises(KernelError, match='ARCH = "sm_90a"'):
        launch('asm volatile("wgmma.fence.sync.aligned;");', np.zeros(1, "f4"))
