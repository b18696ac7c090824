// O8: Hopper's tensor cores, which read shared memory themselves, fed by its copy engine.
//
// O7's warps spent their time on addresses, copies and ldmatrix. Now one thread asks the tensor
// memory accelerator (TMA) for whole tiles, which it swizzles and pads with zeros, and one wgmma
// has a warpgroup, of four warps, multiply 64 x 16 by 16 x 256. Both run in the background.

#include "hopper.cuh"

constexpr int THREADS = TILE_M / ROWS * WARPGROUP;

using Stage = Tiles;
constexpr int STAGES = STAGE_BYTES / sizeof(Stage);

struct Shared {
    Stage stages[STAGES];
    Barrier full[STAGES];
};

__device__ void fill(Stage& stage, Barrier& full, const TensorMap& a, const TensorMap& b,
                     Place corner, int k0) {
    arrive_expecting(full, sizeof(Stage));
    copy_box(stage.a, a, {corner.y, k0}, full);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
        copy_box(stage.b[panel], b, {k0, corner.x + panel * PANEL}, full);
}

// The warpgroup's rows of the tile start at `top`.
__device__ void start_products(Sums& totals, const Stage& stage, int top) {
    begin_products(totals);
    add_product(totals, stage, stage, top);
    commit_products();
}

__device__ void store_sums(float* c, int M, int N, Place corner, const Sums& sums) {
    const bool is_whole = corner.x + TILE_N <= N && N % 2 == 0 && size_t(c) % 8 == 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const Place first = place_of(2 * half, corner);
        if (first.y >= M) return;
        float* row = c + size_t(first.y) * N + first.x;
        const float* pairs = sums + 2 * half;
        if (is_whole) {
#pragma unroll
            for (int x = 0; x < TILE_N; x += 8)
                *reinterpret_cast<float2*>(row + x) = {pairs[x / 2], pairs[x / 2 + 1]};
        } else {
#pragma unroll
            for (int x = 0; x < TILE_N; x += 8) {
                if (first.x + x < N) row[x] = pairs[x / 2];
                if (first.x + x + 1 < N) row[x + 1] = pairs[x / 2 + 1];
            }
        }
    }
}

__device__ Place corner_of(int tile, int N) {
    const int tiles_across = (N + TILE_N - 1) / TILE_N;
    return {tile / tiles_across * TILE_M, tile % tiles_across * TILE_N};
}

extern "C" __global__ void __launch_bounds__(THREADS)
gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* c,
     int M, int N, int K) {
    extern __shared__ Shared shared[];
    Stage* stages = shared->stages;
    Barrier* full = shared->full;
    if (threadIdx.x < STAGES) init(full[threadIdx.x], 1);
    __syncthreads();

    const int steps = (K + TILE_K - 1) / TILE_K;
    const int top = threadIdx.x / WARPGROUP * ROWS;
    const Place corner = corner_of(blockIdx.x, N);
    Sums totals = {};
    // The first steps only copy.
    for (int step = 1 - STAGES; step < steps; ++step) {
        const int ahead = step + STAGES - 1;
        if (threadIdx.x == 0 && ahead < steps)
            fill(stages[ahead % STAGES], full[ahead % STAGES], a, b, corner, ahead * TILE_K);
        if (step < 0) continue;
        wait(full[step % STAGES], step / STAGES);
        start_products(totals, stages[step % STAGES], top);
        wait_for_products<0>(totals);
        __syncthreads();  // no stage is refilled while a warpgroup still reads it
    }
    store_sums(c, M, N, {corner.y + top, corner.x}, totals);
}
