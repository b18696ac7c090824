// O7: tensor cores, with float16 operands and float32 sums.
//
// One mma.sync has a warp multiply 16 x 16 by 16 x 8, which took O6 64 instructions. ldmatrix deals
// the operands out to the lanes. Tiles are now used up so fast that two must be on their way.
// The launcher pads the rows of a and b to whole vectors, of eight halves.

constexpr int TILE_K = 32;
constexpr int THREADS = 128;  // four warps, with a quarter of the tile each
constexpr int STAGES = __CUDA_ARCH__ >= 800 ? 3 : 2;

// ldmatrix reads one vector from each of eight rows. Permuting each row's vectors by the row's
// number puts those eight in different banks.
template <int HEIGHT, int WIDTH>
struct Tile {
    uint4 vectors[HEIGHT * WIDTH];
    __device__ uint4& at(int y, int x) {
        return vectors[y * WIDTH + (x ^ (WIDTH >= 8 ? y % 8 : y / 2 % 4))];
    }
};

// One thread's part in filling a tile from `matrix`, at (top, left), with zeros past its edges.
template <int HEIGHT, int WIDTH>
struct Copy {
    static constexpr int COUNT = HEIGHT * WIDTH / THREADS;
    uint4 held[COUNT];  // without cp.async, the values wait in registers

    __device__ void start(Tile<HEIGHT, WIDTH>& tile, const uint4* matrix, int height, int width,
                          int top, int left) {
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
            const unsigned place = n * THREADS + threadIdx.x, y = place / WIDTH, x = place % WIDTH;
            const bool inside = top + y < height && left + x < width;
            const uint4* source = matrix + (inside ? size_t(top + y) * width + left + x : 0);
#if __CUDA_ARCH__ >= 800
            const unsigned target = __cvta_generic_to_shared(&tile.at(y, x));
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         :: "r"(target), "l"(source), "r"(inside ? 16 : 0));
#else
            held[n] = inside ? *source : uint4{};
#endif
        }
    }

    __device__ void finish(Tile<HEIGHT, WIDTH>& tile) {
#if __CUDA_ARCH__ < 800
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
            const unsigned place = n * THREADS + threadIdx.x;
            tile.at(place / WIDTH, place % WIDTH) = held[n];
        }
#endif
    }
};

// End a group of copies, and wait until only the last STAGES - 2 groups are still on their way.
__device__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
#endif
    __syncthreads();
}

// A 16 x 16 matrix, as four of 8 x 8. Each lane names one row of one of them.
template <bool TRANSPOSED>
__device__ uint4 load_matrix(const uint4& row) {
    const unsigned address = __cvta_generic_to_shared(&row);
    uint4 m;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(address) : "memory");
    return m;
}

__device__ void add_product(float4& d, uint4 a, unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else  // Turing takes half of k at a time
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
        : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// The warp's quarter starts at (y, x), and is BLOCKS x BLOCKS matrices of 16 x 16.
template <int TILE, int BLOCKS>
__device__ void multiply_tiles(Tile<TILE, TILE_K / 8>& a_tile, Tile<TILE_K, TILE / 8>& b_tile,
                               int y, int x, float4 (&totals)[BLOCKS][2 * BLOCKS]) {
    const int row = threadIdx.x % 16, half = threadIdx.x / 16 % 2;
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) {
        uint4 a[BLOCKS], b[BLOCKS];
#pragma unroll
        for (int n = 0; n < BLOCKS; ++n) {
            a[n] = load_matrix<false>(a_tile.at(y + 16 * n + row, k / 8 + half));
            b[n] = load_matrix<true>(b_tile.at(k + row, x / 8 + 2 * n + half));
        }
#pragma unroll
        for (int i = 0; i < BLOCKS; ++i)
#pragma unroll
            for (int j = 0; j < BLOCKS; ++j) {
                add_product(totals[i][2 * j], a[i], b[j].x, b[j].y);
                add_product(totals[i][2 * j + 1], a[i], b[j].z, b[j].w);
            }
    }
}

__device__ void store(float* c, int M, int N, int row, int column, float2 value) {
    if (row >= M || column >= N) return;
    float* place = c + size_t(row) * N + column;
    if (column + 1 < N && size_t(place) % 8 == 0) {
        *reinterpret_cast<float2*>(place) = value;
    } else {
        place[0] = value.x;
        if (column + 1 < N) place[1] = value.y;
    }
}

template <int TILE>
__global__ void __launch_bounds__(THREADS)
gemm(const uint4* a, const uint4* b, float* c, int M, int N, int K) {
    __shared__ Tile<TILE, TILE_K / 8> a_tiles[STAGES];
    __shared__ Tile<TILE_K, TILE / 8> b_tiles[STAGES];
    const int tiles_across = (N + TILE - 1) / TILE;
    const int top = blockIdx.x / tiles_across * TILE, left = blockIdx.x % tiles_across * TILE;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int y = warp / 2 * (TILE / 2), x = warp % 2 * (TILE / 2);

    constexpr int BLOCKS = TILE / 32;
    float4 totals[BLOCKS][2 * BLOCKS] = {};
    Copy<TILE, TILE_K / 8> a_copy;
    Copy<TILE_K, TILE / 8> b_copy;
    // The first steps only copy, and the last ones copy zeros.
    for (int step = 1 - STAGES; step * TILE_K < K; ++step) {
        const int ahead = step + STAGES - 1, next = ahead % STAGES;
        a_copy.start(a_tiles[next], a, M, (K + 7) / 8, top, ahead * TILE_K / 8);
        b_copy.start(b_tiles[next], b, K, (N + 7) / 8, ahead * TILE_K, left / 8);
        if (step >= 0) multiply_tiles(a_tiles[step % STAGES], b_tiles[step % STAGES], y, x, totals);
        a_copy.finish(a_tiles[next]);
        b_copy.finish(b_tiles[next]);
        wait_for_copies();
    }

#pragma unroll
    for (int i = 0; i < BLOCKS; ++i)
#pragma unroll
        for (int j = 0; j < 2 * BLOCKS; ++j) {
            const int row = top + y + 16 * i + lane / 4, column = left + x + 8 * j + lane % 4 * 2;
            store(c, M, N, row, column, {totals[i][j].x, totals[i][j].y});
            store(c, M, N, row + 8, column, {totals[i][j].z, totals[i][j].w});
        }
}
