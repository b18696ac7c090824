"""O6: blocked in all three dimensions.

Each value loaded now serves at least 1024 products, and each transfer moves 2 KiB or more to a
partition, so DMA at last outruns the Tensor engine. Blocking K keeps SBUF's share the same at any
size. Its price is that sums outlive PSUM, and are kept in SBUF, in float32.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

TILE_M = nl.tile_size.gemm_stationary_fmax
TILE_N = nl.tile_size.gemm_moving_fmax
TILE_K = nl.tile_size.pmax
TILES_M, TILES_N, TILES_K = 16, 2, 8  # in a block
BLOCK_M, BLOCK_N, BLOCK_K = TILES_M * TILE_M, TILES_N * TILE_N, TILES_K * TILE_K


def load_block(matrix: nki.tensor, top: int, left: int, width: int) -> nki.tensor:
    height, length = matrix.shape
    block = nl.ndarray((TILES_K, nl.par_dim(TILE_K), width), matrix.dtype)
    p, x = nl.mgrid[0:TILE_K, 0:width]
    for k in nl.affine_range(TILES_K):
        row, column = top + k * TILE_K + p, left + x
        block[k, p, x] = nl.load(matrix[row, column], mask=(row < height) & (column < length))
    return block


@nki.jit
def matmul(a_t: nki.tensor, b: nki.tensor) -> nki.tensor:
    (K, M), (_, N) = a_t.shape, b.shape
    c = nl.ndarray((M, N), b.dtype, buffer=nl.shared_hbm)
    in_a = nl.mgrid[0:TILE_K, 0:TILE_M]
    in_b = nl.mgrid[0:TILE_K, 0:TILE_N]
    in_c = nl.mgrid[0:TILE_M, 0:TILE_N]
    in_row = nl.mgrid[0:TILE_M, 0:BLOCK_N]
    for block_n in nl.affine_range(math.ceil(N / BLOCK_N)):
        for block_m in nl.affine_range(math.ceil(M / BLOCK_M)):
            top, left = block_m * BLOCK_M, block_n * BLOCK_N
            sums = nl.zeros((TILES_M, nl.par_dim(TILE_M), BLOCK_N), nl.float32)
            for block_k in nl.sequential_range(math.ceil(K / BLOCK_K)):
                a_block = load_block(a_t, block_k * BLOCK_K, top, BLOCK_M)
                b_block = load_block(b, block_k * BLOCK_K, left, BLOCK_N)
                for m in nl.affine_range(TILES_M):
                    for n in nl.affine_range(TILES_N):
                        total = nl.zeros((TILE_M, TILE_N), nl.float32, buffer=nl.psum)
                        for k in nl.affine_range(TILES_K):
                            first = block_k * BLOCK_K + k * TILE_K
                            a_k, a_m = first + in_a.p, m * TILE_M + in_a.x
                            b_k, b_n = first + in_b.p, n * TILE_N + in_b.x
                            stationary = a_block[k, in_a.p, a_m][(a_k < K) & (top + a_m < M)]
                            moving = b_block[k, in_b.p, b_n][(b_k < K) & (left + b_n < N)]
                            total += nisa.nc_matmul(stationary, moving)
                        sums[m, in_c.p, n * TILE_N + in_c.x] += total[in_c.p, in_c.x]
            for m in nl.affine_range(TILES_M):
                c_m, c_n = top + m * TILE_M + in_row.p, left + in_row.x
                result = nisa.tensor_copy(sums[m, in_row.p, in_row.x], dtype=c.dtype)
                nl.store(c[c_m, c_n], result, mask=(c_m < M) & (c_n < N))
    return c
