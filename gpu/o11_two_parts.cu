// O11: float32 as two float16 parts, with each row of a and each column of b scaled to fit.
//
// A float16 has 11 bits to a bfloat16's 8, so two parts and three products do the work of O10's
// three and six. The price is range. Each row and column is scaled by a power of two that suits its
// largest value, its peak, and values under 2^-27 of their peak lose bits. O10 suits such data.

#include "hopper.cuh"
#include "schedule.cuh"
#include "stores.cuh"

constexpr int CONSUMERS = TILE_M / ROWS;
constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP;

constexpr int PARTS = 2;
// The second part is stored this much larger, so that those of small values do not underflow.
constexpr float GAIN = 2048;

using Stage = Tiles[PARTS];
constexpr int STAGES = STAGE_BYTES / sizeof(Stage);

struct Shared {
    Stage stages[STAGES];
    Boxes boxes;
    Barrier full[STAGES], empty[STAGES];
};

// Both sides go round the stages in the same order, across all of the block's jobs.
struct Turn {
    unsigned count;
    __device__ int stage() const { return count % STAGES; }
    __device__ int round() const { return count / STAGES; }
};

// Each block of a cluster fetches its share of b's panels, for all of them.
__device__ void fill(Stage& stage, Barrier& full, const TensorMap& a, const TensorMap& b,
                     Place corner, int k0) {
    arrive_expecting(full, sizeof(Stage));
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
        copy_box(stage[part].a, a, {corner.y, k0}, full, part);
#pragma unroll
        for (int first = 0; first < PANELS; first += CLUSTER) {
            const int panel = first + rank_in_cluster();
            const Place source = {k0, corner.x + panel * PANEL};
            multicast_box<CLUSTER>(stage[part].b[panel], b, source, full, part);
        }
    }
}

__device__ void produce(Shared& shared, const TensorMap& a, const TensorMap& b, Schedule schedule) {
    Turn turn = {};
    for (int number = first_job(); number < schedule.jobs(); number += clusters()) {
        const Job job = schedule.job(number);
        for (int k0 = job.first_k; k0 < job.end_k; k0 += TILE_K, ++turn.count) {
            wait(shared.empty[turn.stage()], turn.round() - 1);  // which passes at once in round 0
            fill(shared.stages[turn.stage()], shared.full[turn.stage()], a, b, job.corner, k0);
        }
    }
}

// Every producer of the cluster writes to the stage, so each must hear that it is free.
__device__ void release(Shared& shared, Turn turn) {
    const int rank = threadIdx.x % WARPGROUP;
    if (rank < CLUSTER) arrive_in_block(shared.empty[turn.stage()], rank);
}

// The warpgroup's rows of the tile start at `top`. The parts numbered i and j make a product of
// order i + j, which is GAIN to that power too large. The smallest products go first.
__device__ void multiply(Sums& sums, const Stage& stage, int top) {
#pragma unroll
    for (int order = PARTS - 1; order >= 0; --order) {
#pragma unroll
        for (int n = 0; n < SUMS; ++n) sums[n] *= 1 / GAIN;
        begin_products(sums);
#pragma unroll
        for (int part = 0; part <= order; ++part)
            add_product(sums, stage[part], stage[order - part], top);
        commit_products();
        wait_for_products<0>(sums);
    }
}

__device__ float power_of_two(int exponent) { return __int_as_float((exponent + 127) << 23); }

// A line is divided by two to this power, which puts its peak between 2^14 and 2^15.
__device__ int exponent_for(unsigned peak) { return max(int(peak >> 23) - 127 - 14, -126); }

// `peaks` has the bits of the peak of each row of a, and then of each column of b. It is padded,
// so that a sum past the edge of c, which is never stored, needs no test here.
__device__ void scale_back(Sums& totals, const unsigned* peaks, int M, Place corner) {
    const unsigned* column_peaks = peaks + M;
#pragma unroll
    for (int n = 0; n < SUMS; ++n) {
        const Place place = place_of(n, corner);
        const int exponent = exponent_for(peaks[place.y]) + exponent_for(column_peaks[place.x]);
        // In halves, since the whole power may not fit in a float32 where the result does.
        const int half = exponent >> 1;
        totals[n] = totals[n] * power_of_two(half) * power_of_two(exponent - half);
    }
}

__device__ void consume(Shared& shared, int top, Output c, Schedule schedule,
                        const unsigned* peaks) {
    Turn turn = {};
    for (int number = first_job(); number < schedule.jobs(); number += clusters()) {
        const Job job = schedule.job(number);
        Sums totals = {};
        for (int k0 = job.first_k; k0 < job.end_k; k0 += TILE_K, ++turn.count) {
            wait(shared.full[turn.stage()], turn.round());
            // Tensor cores truncate, and over a long sum that bias would swamp the small parts.
            // So they sum one stage, and the FMA units, which round, add the stages up.
            Sums sums = {};
            multiply(sums, shared.stages[turn.stage()], top);
            release(shared, turn);
#pragma unroll
            for (int n = 0; n < SUMS; ++n) totals[n] += sums[n];
        }
        const Place corner = {job.corner.y + top, job.corner.x};
        scale_back(totals, peaks, c.M, corner);
        store_tile(shared.boxes, c, job.slice, corner, totals);
    }
    finish_stores();
}

extern "C" __global__ void __launch_bounds__(THREADS) __cluster_dims__(CLUSTER, 1, 1)
gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
     const __grid_constant__ TensorMap c_map, int has_c_map, float* c,
     int M, int N, int K, int depth, const unsigned* peaks) {
    extern __shared__ Shared shared[];
    if (threadIdx.x < STAGES) {
        init(shared->full[threadIdx.x], 1);
        init(shared->empty[threadIdx.x], CONSUMERS * CLUSTER);
    }
    sync_cluster();

    const int warpgroup = threadIdx.x / WARPGROUP;
    if (warpgroup < CONSUMERS)
        consume(*shared, warpgroup * ROWS, {c_map, has_c_map != 0, c, M, N}, {M, N, K, depth},
                peaks);
    else if (threadIdx.x % WARPGROUP == 0)
        produce(*shared, a, b, {M, N, K, depth});
    __syncwarp();
    sync_cluster();  // no block leaves while another may still arrive on its barriers
}

constexpr int RUN = 32;  // values that one thread looks through for a peak

// Without their signs, floats are in the same order as their bits.
__device__ unsigned size_of(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

// A warp takes RUN x 32 values of a row.
__device__ void find_row_peaks(const float* a, unsigned* peaks, int K, unsigned thread) {
    const int runs = divided_up(K, RUN * 32);
    const int row = thread / 32 / runs;
    const int first = thread / 32 % runs * RUN * 32 + thread % 32;
    unsigned peak = 0;
#pragma unroll
    for (int n = 0; n < RUN; ++n)
        peak = max(peak, size_of(a[size_t(row) * K + min(first + 32 * n, K - 1)]));
    peak = __reduce_max_sync(~0u, peak);
    if (thread % 32 == 0) atomicMax(&peaks[row], peak);
}

// A thread takes RUN values of a column.
__device__ void find_column_peaks(const float* b, unsigned* peaks, int K, int N, unsigned thread) {
    const int column = thread % N;
    const int first = thread / N * RUN;
    if (first >= K) return;
    unsigned peak = 0;
#pragma unroll
    for (int n = 0; n < RUN; ++n)
        peak = max(peak, size_of(b[size_t(min(first + n, K - 1)) * N + column]));
    atomicMax(&peaks[column], peak);
}

extern "C" __global__ void find_peaks(const float* a, const float* b, unsigned* peaks,
                                      int M, int N, int K, unsigned a_threads) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread < a_threads)
        find_row_peaks(a, peaks, K, thread);
    else
        find_column_peaks(b, peaks + M, K, N, thread - a_threads);
}

// Takes the next part off a value, and leaves the rest there, times GAIN.
__device__ Half take_part(float& value) {
    Half part;
    float taken;
    asm("cvt.rn.f16.f32 %0, %2; cvt.f32.f16 %1, %0;" : "=h"(part), "=f"(taken) : "f"(value));
    value = (value - taken) * GAIN;
    return part;
}

constexpr int NEIGHBOURS = 4;  // that one thread splits
struct alignas(8) Neighbours { Half values[NEIGHBOURS]; };

// Writes each part of a matrix to a plane of its own, in which rows are padded to 16 bytes.
__device__ void split_matrix(const float* matrix, Neighbours* planes, int rows, int columns,
                             unsigned thread, const unsigned* peaks, bool is_by_row) {
    const int pitch = divided_up(columns, 2 * NEIGHBOURS) * 2;
    const int row = thread / pitch;
    if (row >= rows) return;
    Neighbours parts[PARTS];
#pragma unroll
    for (int n = 0; n < NEIGHBOURS; ++n) {
        const int column = min(thread % pitch * NEIGHBOURS + n, columns - 1);  // TMA skips padding
        float value = matrix[size_t(row) * columns + column];
        const float scale = power_of_two(-exponent_for(peaks[is_by_row ? row : column]));
        // In PTX, because CuPy compiles with -ftz, which would flush a tiny value to zero.
        asm("mul.rn.f32 %0, %0, %1;" : "+f"(value) : "f"(scale));
#pragma unroll
        for (int part = 0; part < PARTS; ++part) parts[part].values[n] = take_part(value);
    }
#pragma unroll
    for (int part = 0; part < PARTS; ++part)
        planes[size_t(part) * rows * pitch + thread] = parts[part];
}

// One launch does both operands, since a launch costs more than a small matrix does.
extern "C" __global__ void split(const float* a, const float* b, Neighbours* a_parts,
                                 Neighbours* b_parts, int M, int N, int K, unsigned a_threads,
                                 const unsigned* peaks) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread < a_threads)
        split_matrix(a, a_parts, M, K, thread, peaks, true);
    else
        split_matrix(b, b_parts, K, N, thread - a_threads, peaks + M, false);
}
