// O0: the definition of the product, run by a single thread.
//
// A GPU hides the latency of memory behind thousands of threads. One thread waits for every load.

extern "C" __global__ void gemm(const float* a, const float* b, float* c, int M, int N, int K) {
    for (size_t row = 0; row < M; ++row) {
        for (size_t column = 0; column < N; ++column) {
            float total = 0;
            for (size_t k = 0; k < K; ++k) total += a[row * K + k] * b[k * N + column];
            c[row * N + column] = total;
        }
    }
}
