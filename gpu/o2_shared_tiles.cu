// O2: tiles of a and b in shared memory.
//
// In O1 each thread fetched all of its own operands. Here a block fetches a tile of each once, an
// element to a thread, and every value is then used TILE times. The launcher defines TILE.

extern "C" __global__ void gemm(const float* a, const float* b, float* c, int M, int N, int K) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    const int y = threadIdx.y, x = threadIdx.x;
    const int tiles_across = (N + TILE - 1) / TILE;
    const size_t row = blockIdx.x / tiles_across * TILE + y;
    const size_t column = blockIdx.x % tiles_across * TILE + x;

    float total = 0;
    for (size_t k0 = 0; k0 < K; k0 += TILE) {
        // A thread outside c still loads its share, and zeros stand in past the edges.
        a_tile[y][x] = row < M && k0 + x < K ? a[row * K + k0 + x] : 0;
        b_tile[y][x] = k0 + y < K && column < N ? b[(k0 + y) * N + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; ++k) total += a_tile[y][k] * b_tile[k][x];
        __syncthreads();  // no thread refills the tiles while another still reads them
    }
    if (row < M && column < N) c[row * N + column] = total;
}
