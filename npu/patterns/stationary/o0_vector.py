"""Before: the vector is stationary, and the matrix streams past it.

A product takes a cycle for each moving column, however few of the array's 128 columns the
stationary operand fills. Here it fills one, and 512 columns of the matrix take 512 cycles.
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
            total = nl.zeros((1, WIDTH), nl.float32, buffer=nl.psum)
            for k in nl.affine_range(depth):
                vector = v_tiles[k, in_one.p, v + in_one.x][k * TILE + in_one.p < K]
                matrix = w_tiles[k, in_w.p, in_w.x][k * TILE + in_w.p < K]
                total += nisa.nc_matmul(vector, matrix)
            column = n * WIDTH + nl.arange(WIDTH)[None, :]
            row = v + nl.arange(1)[:, None]
            nl.store(out[row, column], nl.copy(total, dtype=out.dtype), mask=column < N)
    return out
