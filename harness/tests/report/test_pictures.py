"""`--html`: the pictures show what the kernel really does."""

import html
import re
from pathlib import Path

import numba
import numpy as np
import pytest

import gemmladder
from support import ROOT, run_json

TRANSPOSING = '''\
import cupy as cp
import numpy as np

KERNEL = cp.RawKernel(r"""
extern "C" __global__ void product(const float* a, const float* b, float* c, int M, int N, int K) {
  __shared__ float sums[32 * 2];
  int i = blockIdx.x * 32 + threadIdx.x, j = blockIdx.y;
  if (i >= M) return;
  volatile float* sum = &sums[2 * threadIdx.x];  // <b>every other bank</b>
  *sum = 0;
  for (int k = 0; k < K; k++) *sum += a[i * K + k] * b[k * N + j];
  c[i * N + j] = *sum;
}""", "product")


def gemm(a, b, c):
    (M, K), N = a.shape, b.shape[1]
    KERNEL(((M + 31) // 32, N), (32,), (a, b, c, np.int32(M), np.int32(N), np.int32(K)))
'''


def page_text():
    page = Path("page.html").read_text("utf-8")
    assert not re.search(r'<script|<b>|(src|href)="(?!data:)', page)
    return html.unescape(re.sub(r"<[^>]*>", "", page))


def test_a_gpu_profile_draws_the_lanes_and_costs_that_the_code_implies():
    Path("mine.py").write_text(TRANSPOSING)
    result, _ = run_json("profile", "mine.py", "--shape", "32x8x40", "--html", "page.html")
    in_global, in_shared = result["requests"]
    assert (in_global["line"], in_global["cost"], in_global["least"]) == (11, 32, 4)
    first = in_global["offsets"][0]
    assert in_global["offsets"] == [first + 4 * 40 * lane for lane in range(32)]
    assert (in_shared["offsets"], in_shared["cost"]) == ([8 * lane for lane in range(32)], 2)
    text = page_text()
    assert "takes 32 sectors, where 4 would do" in text and "Roofline" in text
    sectors = 8 * 40 * (32 + 1)  # for each block and step, a column of a and one value of b
    assert re.search(rf"{sectors:,}\s*[\d,]+\s*11\s*for \(int k", text)
    assert "<b>every other bank</b>" in text


def test_the_rows_of_an_ldmatrix_are_drawn_with_their_conflicts():
    reads_rows = r"""
      __shared__ __align__(16) float rows[16][16];
      for (int n = threadIdx.x; n < 256; n += 32) rows[n / 16][n % 16] = 0;
      __syncwarp();
      unsigned first, second, address = __cvta_generic_to_shared(rows[threadIdx.x % 16]);
      for (int n = 0; n < K; n++)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                     : "=r"(first), "=r"(second) : "r"(address));
      if (i >= M) return;
      float total = first + second, *sum = &total;"""
    body = re.sub(
        r"  if \(i >= M.*other bank</b>\n  \*sum = 0;", reads_rows, TRANSPOSING, flags=re.S
    )
    Path("mine.py").write_text(body)
    result, _ = run_json("profile", "mine.py", "--shape", "32x8x40", "--html", "page.html")
    request = result["requests"][1]
    start = request["offsets"][0]
    assert request["offsets"] == [start + 64 * row for row in range(16)] + [None] * 16
    # Rows 64 bytes apart put four of each matrix's eight in the same banks.
    assert (request["cost"], request["least"]) == (8, 2)
    assert "It is an ldmatrix" in page_text()


def test_an_nki_profile_shares_each_engines_time_among_its_lines():
    flags = ("--input", "1x128x10x10", "128x128x3x3", "128:float32", "--html", "page.html")
    layer, _ = run_json("profile", ROOT / "npu/o1_psum.py", *flags)
    on_tensor = sum(line["busy_us"] for line in layer["lines"] if line["engine"] == "Tensor")
    assert on_tensor == pytest.approx(layer["tensor_active_us"])
    assert all(one in page_text() for one in ("What each engine does", "Tensor (µs)", "nl.matmul"))


def test_a_function_given_to_the_api_has_its_time_beside_its_lines():
    @numba.njit
    def walks_down_columns(a, b, c):
        for i, j in np.ndindex(c.shape):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]

    result = gemmladder.profile(walks_down_columns, shape=(32, 32, 512), budget=0.1)
    first = walks_down_columns.py_func.__code__.co_firstlineno
    assert result.lines[0].line in (first + 3, first + 4)
    assert "share of the time" in result._repr_html_()


def skips_the_last_row_of_each_tile(a, b, c):
    c[:] = a @ b
    c[5::6] = 0


def spoils_the_ragged_columns(a, b, c):
    c[:] = a @ b
    c[:, c.shape[1] // 8 * 8 :] += 1


@pytest.mark.parametrize(
    ("kernel", "state", "tile"),
    [
        (skips_the_last_row_of_each_tile, lambda i, j, width: i % 6 == 5, (6, None)),
        (spoils_the_ragged_columns, lambda i, j, width: 2 * (j >= width // 8 * 8), (None, 8)),
    ],
)
def test_a_check_maps_the_wrong_elements_and_finds_the_tiles(kernel, state, tile):
    result = gemmladder.check(kernel)
    (places,) = result._records[0].failure.maps
    height, width = places.shape
    assert places.cells == [[state(i, j, width) for j in range(width)] for i in range(height)]
    assert places.tile == tile
    assert "Where it is wrong" in result._repr_html_() and "maps" not in result.to_json()["failure"]


def test_an_operation_of_your_own_is_mapped_at_a_shape_that_shows_the_pattern():
    Path("reference.py").write_text(
        "import numpy as np\nfrom jaxtyping import Float32\n"
        "Planes = Float32[np.ndarray, 'batch height width']\n"
        "def double(x: Planes) -> Planes:\n    return 2 * x\n"
    )
    Path("mine.py").write_text("def double(x, y):\n    y[:] = 2 * x\n    y[1::2, :, -1] = 0\n")
    result = gemmladder.check("mine.py")
    plane = result._records[0].failure.maps[0]
    height, width = plane.shape
    assert width > 1 and plane.cells == [[0] * (width - 1) + [1]] * height
    assert "in 1 of their 2 planes" in str(result)


def test_html_never_replaces_a_kernel(kernel):
    path = kernel("def gemm(a, b, c):\n    c[:] = a @ b\n")
    assert "ends in .html" in run_json("check", path, "--html", path, status=2)[1]
