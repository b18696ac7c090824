"""O5: the loads of B hoisted out of the loop over M.

A tile of B is four times the size of one of A, so B is the operand to keep. The loop over N goes
outside, and a column of B's tiles stays in SBUF while all of A passes by.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

TILE_M = nl.tile_size.gemm_stationary_fmax
TILE_N = nl.tile_size.gemm_moving_fmax
TILE_K = nl.tile_size.pmax


@nki.jit
def matmul(a_t: nki.tensor, b: nki.tensor) -> nki.tensor:
    (K, M), (_, N) = a_t.shape, b.shape
    c = nl.ndarray((M, N), b.dtype, buffer=nl.shared_hbm)
    in_a = nl.mgrid[0:TILE_K, 0:TILE_M]
    in_b = nl.mgrid[0:TILE_K, 0:TILE_N]
    in_c = nl.mgrid[0:TILE_M, 0:TILE_N]
    for n in nl.affine_range(math.ceil(N / TILE_N)):
        b_tiles = nl.ndarray((math.ceil(K / TILE_K), nl.par_dim(TILE_K), TILE_N), b.dtype)
        for k in nl.affine_range(math.ceil(K / TILE_K)):
            b_k, b_n = k * TILE_K + in_b.p, n * TILE_N + in_b.x
            b_tiles[k, in_b.p, in_b.x] = nl.load(b[b_k, b_n], mask=(b_k < K) & (b_n < N))
        for m in nl.affine_range(math.ceil(M / TILE_M)):
            total = nl.zeros((TILE_M, TILE_N), nl.float32, buffer=nl.psum)
            for k in nl.affine_range(math.ceil(K / TILE_K)):
                a_k, a_m = k * TILE_K + in_a.p, m * TILE_M + in_a.x
                b_k = k * TILE_K + in_b.p
                a_tile = nl.load(a_t[a_k, a_m], mask=(a_k < K) & (a_m < M))
                stationary, moving = a_tile[in_a.p, in_a.x], b_tiles[k, in_b.p, in_b.x]
                total += nisa.nc_matmul(stationary[a_k < K], moving[b_k < K])
            c_m, c_n = m * TILE_M + in_c.p, n * TILE_N + in_c.x
            result = nisa.tensor_copy(total, dtype=c.dtype)
            nl.store(c[c_m, c_n], result, mask=(c_m < M) & (c_n < N))
    return c
