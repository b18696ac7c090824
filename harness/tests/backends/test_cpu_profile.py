import re
import struct
from pathlib import Path

import pytest

import gemmladder
from gemmladder.backends.cpu.hot_loop import Samples, find_hot_loop
from gemmladder.worker import host
from support import MATMUL, ROOT

TILED = """
    @njit
    def gemm(a, b, c):
        N = b.shape[1]
        for jj in range(0, N, 256):
            for i in range(a.shape[0]):
                for k in range(a.shape[1]):
                    a_ik = a[i, k]
                    for j in range({index}(jj), {index}(min(jj + 256, N))):
                        c[i, j] += a_ik * b[k, j]
"""


def profile(path):
    result = gemmladder.profile(path, shape=(192, 256, 320), budget=0.4, timeout=200)
    assert result
    return result.to_json(), str(result)


def source_of(line):
    return Path(line["file"]).read_text().splitlines()[line["line"] - 1]


def test_a_tiled_loop_that_lost_its_simd(kernel):
    _, text = profile(kernel(TILED.format(index="int")))
    assert "has no SIMD" in text or "lost most of its SIMD" in text


def test_its_twin_kept_it(kernel):
    result, text = profile(kernel(TILED.format(index="np.uint64")))
    assert result["hot_loop"]["lanes"] >= 4
    assert "SIMD" not in text
    inner = [line for line in result["lines"] if re.search(r"for j |c\[i, j\]", source_of(line))]
    assert sum(line["samples"] for line in inner) > result["samples"] / 2


def test_a_c_kernels_time_is_charged_to_its_own_lines_and_not_to_a_header():
    Path("mine.cpp").write_text(
        """#include <algorithm>
        void gemm(const float* A, const float* B, float* C, int M, int N, int K) {
          for (int i = 0; i < M * K; i++) {
            const float* b = B + i % K * N;
            float *c = C + i / K * N, a = A[i];
            std::transform(b, b + N, c, c, [=](float x, float y) { return y + a * x; });
          }
        }"""
    )
    result = gemmladder.profile("mine.cpp", shape=(64, 2048, 64), budget=0.1)
    assert "std::transform" in source_of(result.lines[0])
    assert "share of the time" in result._repr_html_()


@pytest.mark.parametrize(
    ("level", "vectors", "fmas"),
    [
        ("o0_naive", False, False),
        ("o1_reordered", True, False),
        ("o3_parallel", True, False),
        ("o4_fastmath", True, True),
        ("o5_packed", True, True),
    ],
)
def test_each_level_uses_its_technique_and_no_blas(level, vectors, fmas):
    result, _ = profile(ROOT / "cpu" / f"{level}.py")
    loop = result["hot_loop"]
    assert (loop["lanes"] > 1, loop["fmas"] > 0) == (vectors, fmas)
    assert not loop["gathers"]
    assert "BLAS" not in result["time_by_place"]
    if level == "o3_parallel":  # from inside a prange, through a function that it calls
        hottest = result["lines"][0]
        assert "for j in" in source_of(hottest) or "c_row[j] +=" in source_of(hottest)
    if level == "o5_packed":
        assert (loop["vector_bits"], loop["spills"]) == (result["host_vector_bits"], 0)


def test_blas_is_recognised_and_placed_on_the_roofline(kernel):
    result, text = profile(kernel(MATMUL))
    assert "in a BLAS library" in text
    roof = result["roofline"]
    assert roof["intensity"] == 2 * 192 * 256 * 320 / (4 * (192 * 320 + 320 * 256 + 192 * 256))
    ceilings = roof["peak_gflops"], roof["intensity"] * roof["bandwidth_gb_s"]
    assert roof["attainable_gflops"] == min(ceilings)


def test_a_float64_accumulator_is_pointed_out(kernel):
    _, text = profile(
        kernel("""
            @njit
            def gemm(a, b, c):
                for i, j in np.ndindex(c.shape):
                    total = 0.0
                    for k in range(a.shape[1]):
                        total += a[i, k] * b[k, j]
                    c[i, j] = total
        """)
    )
    assert "computes in float64" in text


@pytest.mark.skipif(host.cores() < 2, reason="needs two cores")
def test_thread_speedup_compares_one_thread_with_all(kernel):
    path = kernel("""
        from numba import njit
        def gemm(a, b, c):
            c[:] = a @ b
            time.sleep(0.3 * (a.shape == (192, 320) and numba.get_num_threads() == 1))
    """)
    assert profile(path)[0]["thread_speedup"] > 2


def test_an_x86_loops_loads_are_told_from_its_stores():
    # vmulps ymm1, ymm0, [rsi]; vaddps ymm1, ymm1, [rdi]; vmovups [rdi], ymm1; dec ecx; jnz back
    code = "c5fc590e c5f4580f c5fc110f ffc9 75f0".replace(" ", "")
    loop = find_hot_loop(Samples(samples=[(4096, 9, "")], pages={4096: code}), "x86_64")
    assert (loop.multiplies, loop.adds, loop.loads, loop.stores) == (1, 1, 2, 1)


@pytest.mark.parametrize("fma", [0x4E21CC02, 0x65A18002], ids=["fmla v2.4s", "fmad z2.s"])
def test_an_arm_loop_is_read(fma):
    # ldr q0, [x0]; the FMA, in NEON or in SVE; subs x1, x1, #1; b.ne back to the ldr
    code = struct.pack("<4I", 0x3DC00000, fma, 0xF1000421, 0x54FFFFA1)
    samples = Samples(samples=[(4096 + 4, 9, "")], pages={4096: code.hex()})
    loop = find_hot_loop(samples, "aarch64")
    assert (loop.vector_bits, loop.fmas, len(loop.instructions)) == (128, 1, 4)
    assert (loop.loads, loop.stores) == (1, 0)
