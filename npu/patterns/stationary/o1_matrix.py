"""After: the matrix is stationary, and the vector streams past it.

A stationary tile loads faster than a moving one streams: a product with 128 columns of the matrix
takes the least that any can, 64 cycles. So 512 columns take 256. The result comes out transposed.
"""

import math

import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl

TILE, WIDTH = nl.tile_size.pmax, nl.tile_size.gemm_moving_fmax


@nki.jit
def matvec(vectors: nki.tensor, w: nki.tensor) -> nki.tensor:
    (K, V), (_, N) = vectors.shape, w.shape
    out = nl.ndarray((V, N), w.dtype, buffer=nl.shared_hbm)
    depth = math.ceil(K / TILE)
    in_v, in_w, in_one = nl.mgrid[0:TILE, 0:V], nl.mgrid[0:TILE, 0:WIDTH], nl.mgrid[0:TILE, 0:1]
    v_tiles = nl.ndarray((depth, nl.par_dim(TILE), V), vectors.dtype)
    for k in nl.affine_range(depth):
        row = k * TILE + in_v.p
        v_tiles[k, in_v.p, in_v.x] = nl.load(vectors[row, in_v.x], mask=row < K)
    for n in nl.affine_range(math.ceil(N / WIDTH)):
        w_tiles = nl.ndarray((depth, nl.par_dim(TILE), WIDTH), w.dtype)
        for k in nl.affine_range(depth):
            row, column = k * TILE + in_w.p, n * WIDTH + in_w.x
            w_tiles[k, in_w.p, in_w.x] = nl.load(w[row, column], mask=(row < K) & (column < N))
        for v in nl.affine_range(V):
            for part in nl.affine_range(WIDTH // TILE):
                total = nl.zeros((TILE, 1), nl.float32, buffer=nl.psum)
                p, x = nl.mgrid[0:TILE, 0:TILE]
                for k in nl.affine_range(depth):
                    vector = v_tiles[k, in_one.p, v + in_one.x][k * TILE + in_one.p < K]
                    matrix = w_tiles[k, p, part * TILE + x][k * TILE + p < K]
                    total += nisa.nc_matmul(matrix, vector)
                column = n * WIDTH + part * TILE + in_one.p
                row = v + in_one.x
                nl.store(out[row, column], nl.copy(total, dtype=out.dtype), mask=column < N)
    return out
