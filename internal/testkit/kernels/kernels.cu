// Small kernels that succeed, take a known time, or fail in each way a GPU can.
// scripts/build-kernels turns this file into kernels.ptx. Each kernel has a twin in twins.go.
#include <assert.h>

static __device__ unsigned long long now() {
  unsigned long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

static __device__ void busy(unsigned long long ns) {
  unsigned long long start = now();
  while (now() - start < ns) {}
}

static __device__ float widen(unsigned short bits) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(bits));
  return f;
}

// Padded inside and at its end, so that a wrong layout shows.
struct Affine {
  float a;
  double b;
  int c;
};

extern "C" {

__global__ void noop() {}

__global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

// A slow kernel that always ends.
__global__ void spin(unsigned long long ns) { busy(ns); }

// Illegal address when p is unmapped, misaligned address when p is odd.
__global__ void store(int *p) { *p = 1; }

__global__ void late_store(int *p, unsigned long long ns) { busy(ns); *p = 1; }

__global__ void check_index(int i, int n) { assert(i < n); }

__global__ void trap() { __trap(); }

__global__ void scale(const float *x, float *y, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i];
}

__global__ void affine(Affine p, const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = p.a * x[i] + p.b + p.c;
}

__global__ void half_to_float(const unsigned short *x, unsigned short h, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = widen(x[i]) + widen(h);
}

// One block, with 4n bytes of dynamic shared memory.
__global__ void reverse(int *p, int n) {
  extern __shared__ int staged[];
  for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = p[i];
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) p[i] = staged[n - 1 - i];
}

// Reads memory that no argument names.
__global__ void gather(const int *const *table, int *out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = *table[i];
}

__device__ int counter[4];

// Adds once to each counter, whatever the grid.
__global__ void bump(int by) {
  if (blockIdx.x | blockIdx.y | blockIdx.z | threadIdx.x | threadIdx.y | threadIdx.z) return;
  for (int i = 0; i < 4; i++) counter[i] += by;
}

// Holds its stream until the host sets a flag in pinned memory, or ns have passed.
__global__ void gate(volatile int *flag, unsigned long long ns) {
  unsigned long long start = now();
  while (*flag == 0 && now() - start < ns) {}
}

}
