// O1: a thread for each element of c.
//
// The 32 lanes of a warp take neighbouring columns. So they share each value of a, and their 32
// values of b lie side by side and arrive as one coalesced request.

extern "C" __global__ void gemm(const float* a, const float* b, float* c, int M, int N, int K) {
    // The grid is flat, since its other axes end at 65,535 blocks.
    const int tiles_across = (N + blockDim.x - 1) / blockDim.x;
    const size_t row = blockIdx.x / tiles_across * blockDim.y + threadIdx.y;
    const size_t column = blockIdx.x % tiles_across * blockDim.x + threadIdx.x;
    if (row >= M || column >= N) return;

    float total = 0;
    for (size_t k = 0; k < K; ++k) total += a[row * K + k] * b[k * N + column];
    c[row * N + column] = total;
}
