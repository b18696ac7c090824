// O3: the shape of the tile, and so of the block, is a parameter to sweep.
//
// A larger tile reuses each value more often, but leaves fewer blocks to run while one waits at a
// barrier. Where the balance lies depends on the GPU. The launcher defines TILE_M and TILE_N.

constexpr int TILE_K = 32;

extern "C" __global__ void __launch_bounds__(TILE_M * TILE_N)
gemm(const float* a, const float* b, float* c, int M, int N, int K) {
    __shared__ float a_tile[TILE_M][TILE_K];
    __shared__ float b_tile[TILE_K][TILE_N];
    const int y = threadIdx.y, x = threadIdx.x;
    const int tiles_across = (N + TILE_N - 1) / TILE_N;
    const size_t row = blockIdx.x / tiles_across * TILE_M + y;
    const size_t column = blockIdx.x % tiles_across * TILE_N + x;

    float total = 0;
    for (size_t k0 = 0; k0 < K; k0 += TILE_K) {
        // A thread outside c still loads its share, and zeros stand in past the edges.
        for (int k = x; k < TILE_K; k += TILE_N)
            a_tile[y][k] = row < M && k0 + k < K ? a[row * K + k0 + k] : 0;
        for (int k = y; k < TILE_K; k += TILE_M)
            b_tile[k][x] = k0 + k < K && column < N ? b[(k0 + k) * N + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE_K; ++k) total += a_tile[y][k] * b_tile[k][x];
        __syncthreads();  // no thread refills the tiles while another still reads them
    }
    if (row < M && column < N) c[row * N + column] = total;
}
