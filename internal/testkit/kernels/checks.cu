// Kernels that use gpusink.cuh. scripts/build-kernels turns this file into checks.ptx.
// Each has a twin in checks.go, which knows the lines of its checks.
#include "gpusink.cuh"

static __device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

static __device__ __noinline__ bool is_small(gpusink::Check check, int n) {
  return GPUSINK_CHECK(check, n < 100, "%d, %u, %lld, %llx, %.2f, %g, %d and %p", -n, 4000000000u, -(1ll << 40), ~0ull, 1.5f, 1e-3, 'a', (void *)16);
}

extern "C" {

// A bad token reads row 0, so that the work behind this kernel still finds sound values.
__global__ void embed(gpusink::Check check, const int *ids, const float *table, int vocab, float *out, int n) {
  if (thread() >= n) return;
  int id = ids[thread()];
  if (!GPUSINK_CHECK(check, id >= 0 && id < vocab, "token %d is outside a vocabulary of %d", id, vocab)) id = 0;
  out[thread()] = table[id];
}

__global__ void embed_fatal(gpusink::Check check, const int *ids, const float *table, int vocab, float *out, int n) {
  if (thread() >= n) return;
  int id = ids[thread()];
  GPUSINK_CHECK_FATAL(check, id >= 0 && id < vocab, "token %d is outside a vocabulary of %d", id, vocab);
  out[thread()] = table[id];
}

__global__ void embed_unchecked(const int *ids, const float *table, int vocab, float *out, int n) {
  if (thread() < n) out[thread()] = table[ids[thread()]];
}

// Only thread 1 fails, in a device function, and every thread passes the barrier.
__global__ void every_value(gpusink::Check check, int n, int *passed) {
  int count = __syncthreads_count(is_small(check, threadIdx.x == 1 ? n : 0));
  if (threadIdx.x == 0) *passed = count;
}

#define TEN "0123456789"
#define HUNDRED TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN
__global__ void long_text(gpusink::Check check) { GPUSINK_CHECK(check, false, "\x1b[2J\n" HUNDRED HUNDRED HUNDRED); }

}
