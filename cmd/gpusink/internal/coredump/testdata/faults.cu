// Each case faults in one way, so that scripts/make-dumps can collect its core dump.
// The tests know these lines by number.
#include <assert.h>
#include <stdio.h>
#include <string.h>

static __device__ void pause(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {
  }
}

static __device__ bool chosen() { return blockIdx.x == 3 && threadIdx.x == 37; }

static __device__ __forceinline__ float inlined(const float *table, long long i) { return table[i]; }

static __device__ __noinline__ float called(const float *table, long long i) { return table[i]; }

extern "C" __global__ void gather(const float *table, long long row, float *out) {
  pause(40000);
  out[threadIdx.x] = table[chosen() ? row : 0];
}

extern "C" __global__ void gather_inlined(const float *table, long long row, float *out) {
  out[threadIdx.x] = inlined(table, chosen() ? row : 0);
}

extern "C" __global__ void gather_called(const float *table, long long row, float *out) {
  out[threadIdx.x] = called(table, chosen() ? row : 0);
}

extern "C" __global__ void store(int *p) {
  if (chosen()) *p = 1;
}

extern "C" __global__ void bounded(int limit) {
  assert(!chosen() || limit > 0);
}

extern "C" __global__ void stop() {
  if (chosen()) __trap();
}

namespace model {
template <int N> __global__ void scale(const float *table, long long row, float *out) {
  out[threadIdx.x] = N * table[blockIdx.y == 2 && blockIdx.z == 1 && threadIdx.y == 3 ? row : 0];
}
}

int main(int argc, char **argv) {
  const long long far = 1ll << 40;
  float *table, *out;
  cudaStream_t streams[8];
  if (argc != 2 || cudaMalloc(&table, 1 << 20) || cudaMalloc(&out, 512)) return 2;
  for (auto &s : streams)
    if (cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking)) return 2;
  printf("%s: table %p, out %p\n", argv[1], table, out);
  fflush(stdout);

  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  cudaStream_t s = streams[0];
  if (is("load")) gather<<<4, 128, 0, s>>>(table, far, out);
  if (is("inlined")) gather_inlined<<<4, 128, 0, s>>>(table, far, out);
  if (is("called")) gather_called<<<4, 128, 0, s>>>(table, far, out);
  if (is("last-store")) store<<<4, 128, 0, s>>>((int *)16);
  if (is("misaligned")) store<<<4, 128, 0, s>>>((int *)((char *)out + 1));
  if (is("assert")) bounded<<<4, 128, 0, s>>>(-7);
  if (is("trap")) stop<<<4, 128, 0, s>>>();
  if (is("template")) model::scale<4><<<dim3(2, 3, 2), dim3(32, 4), 0, s>>>(table, far, out);
  if (is("busy")) { // Other grids of the same kernel are running when one faults.
    for (int round = 0; round < 60; round++)
      for (int k = 0; k < 8; k++) gather<<<4, 128, 0, streams[k]>>>(table, round == 40 && k == 5 ? far : 8 * round + k, out);
  }
  if (is("graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);
    for (int i = 0; i < 20; i++) gather<<<4, 128, 0, s>>>(table, i == 12 ? far : i, out);
    if (cudaStreamEndCapture(s, &graph) || cudaGraphInstantiate(&replay, graph) || cudaGraphLaunch(replay, s)) return 2;
  }

  // With dumps on, the driver may report success before it reports the fault.
  for (int tries = 0; tries < 2000000; tries++)
    if (cudaDeviceSynchronize() != cudaSuccess) return 0;
  return 1;
}
