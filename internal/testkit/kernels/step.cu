// A kernel whose launches all look alike, and of which one faults. scripts/build-kernels turns this
// file into step.ptx, with line information. Its twin is in step.go, which knows its lines.
#include <assert.h>

enum { kLoad, kMisaligned, kAssert, kTrap, kLastStore };

// count holds how many launches have run. The one that finds it at "at" faults in the given way.
extern "C" __global__ void step(int *count, int at, int how) {
  int n = *count;
  for (long long start = clock64(); clock64() - start < 30000;) {
  }
  __syncthreads();
  if (threadIdx.x != 37) return;
  bool bad = n == at;
  n += ((volatile int *)count)[bad && how == kLoad ? 1ll << 40 : 1];
  *(volatile int *)((char *)(count + 2) + (bad && how == kMisaligned)) = 0;
  __threadfence();
  assert(!(bad && how == kAssert));
  if (bad && how == kTrap) __trap();
  *(bad && how == kLastStore ? (int *)16 : count) = n + 1;
}
