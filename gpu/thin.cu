// A float32 product with few rows or few columns, on the FMA units.
//
// Such a product uses each value of its large operand only a few times, so O10 and O11 cannot afford
// to split that operand first. This is O4's kernel, with O6's copies, a tile as thin as c, and a
// slice of K for each row of the grid. The launcher defines TILE_M and TILE_N.

constexpr int TILE_K = 64;
constexpr int THREADS = 128;
constexpr int EACH_N = 4;  // a thread has EACH_M x EACH_N sums
constexpr int THREADS_ACROSS = TILE_N / EACH_N;
constexpr int THREADS_DOWN = THREADS / THREADS_ACROSS;
constexpr int EACH_M = TILE_M / THREADS_DOWN;
constexpr int PADDING = 4;  // puts neighbouring rows in different banks

// Copying a float at a time suits rows of any length. A copy of no bytes writes a zero.
template <int HEIGHT, int WIDTH>
__device__ void start_copies(float (&tile)[HEIGHT][WIDTH + PADDING], const float* matrix, int rows,
                             int columns, int top, int left) {
    constexpr int STEP = THREADS / WIDTH;  // the rows that the block copies at once
    const int x = threadIdx.x % WIDTH;
    const int first = threadIdx.x / WIDTH;
    const int rows_inside = left + x < columns ? rows - top - first : 0;
    const float* source = matrix + size_t(top + first) * columns + left + x;
#pragma unroll
    for (int y = 0; y < HEIGHT; y += STEP, source += STEP * size_t(columns)) {
        const unsigned target = __cvta_generic_to_shared(&tile[first + y][x]);
        const int bytes = y < rows_inside ? sizeof(float) : 0;
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                     :: "r"(target), "l"(source), "r"(bytes) : "memory");
    }
}

// In PTX, because CuPy compiles with -ftz, which would flush a tiny factor to zero.
__device__ void add_product(float& sum, float a, float b) {
    asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(sum) : "f"(a), "f"(b));
}

extern "C" __global__ void __launch_bounds__(THREADS)
gemm(const float* a, const float* b, float* c, int M, int N, int K, int depth) {
    __shared__ __align__(16) float a_tile[TILE_M][TILE_K + PADDING];
    __shared__ __align__(16) float b_tile[TILE_K][TILE_N + PADDING];
    const int tiles_across = (N + TILE_N - 1) / TILE_N;
    const int top = blockIdx.x / tiles_across * TILE_M;
    const int left = blockIdx.x % tiles_across * TILE_N;
    const int y = threadIdx.x / THREADS_ACROSS;  // its rows are THREADS_DOWN apart
    const int x = threadIdx.x % THREADS_ACROSS * EACH_N;
    const int first_k = blockIdx.y * depth;

    float totals[EACH_M][EACH_N] = {};
    for (int k0 = first_k; k0 < min(first_k + depth, K); k0 += TILE_K) {
        start_copies<TILE_M, TILE_K>(a_tile, a, M, K, top, k0);
        start_copies<TILE_K, TILE_N>(b_tile, b, K, N, k0, left);
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        // Each step is summed apart, as on the tensor cores, so that one error bound covers both.
        float sums[EACH_M][EACH_N] = {};
#pragma unroll 8
        for (int k = 0; k < TILE_K; ++k)
            for (int i = 0; i < EACH_M; ++i)
                for (int j = 0; j < EACH_N; ++j)
                    add_product(sums[i][j], a_tile[y + i * THREADS_DOWN][k], b_tile[k][x + j]);
        for (int i = 0; i < EACH_M; ++i)
            for (int j = 0; j < EACH_N; ++j) totals[i][j] += sums[i][j];
        __syncthreads();
    }

    float* own_c = c + size_t(blockIdx.y) * M * N;
    for (int i = 0; i < EACH_M; ++i) {
        const int row = top + y + i * THREADS_DOWN;
        for (int j = 0; j < EACH_N; ++j)
            if (row < M && left + x + j < N) own_c[size_t(row) * N + left + x + j] = totals[i][j];
    }
}
