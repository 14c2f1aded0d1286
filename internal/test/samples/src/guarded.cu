// Kernels for the guard's tests. Each takes two buffers of 64 ints and a number, which is either good or makes
// the line that ends with the kernel's name go wrong. Every loop and wait ends by itself, guarded or not.
#ifndef __CUDACC_RTC__
#include <assert.h>
#include <stdio.h>
#endif
#define KERNEL(name) extern "C" __global__ void name(int *p, const int *in, long long at)
#define T threadIdx.x
#define FOREVER (1 << 22)

KERNEL(store) { p[at] = 7; }  // store
KERNEL(load) { p[0] = in[at]; }  // load
KERNEL(lastThread) {
  int i = blockIdx.x * blockDim.x + T;
  if (i <= at) p[i] = i;  // lastThread
}
KERNEL(earlyReturn) {
  __shared__ int s[64];
  if (T >= 40) return;
  s[T] = in[T + at];  // earlyReturn
  __syncthreads();
  p[T] = s[39 - T];
}
KERNEL(vector) { *(int4 *)(p + at) = make_int4(1, 2, 3, 4); }  // vector
KERNEL(bytes) { ((char *)p)[at] = 1; }  // bytes
KERNEL(add) { atomicAdd(p + at, 1); }  // add
KERNEL(swap) { p[1] = atomicCAS(p + at, 0, 1); }  // swap
KERNEL(input) { if (at) ((int *)in)[3] = 1; }  // input
KERNEL(gather) { p[0] = in[in[1] * at]; }  // gather
KERNEL(stencil) { p[0] = in[at - 1] + in[at] + in[at + 1]; }  // stencil

KERNEL(sum) {
  int s = 0;
  for (int i = 0; i < (int)at; i++) s += in[i];  // sum
  p[0] = s;
}
KERNEL(column) {
  int s = 0, stride = at;
  for (int i = 0; i < in[16]; i++) s += in[i * stride];  // column
  p[0] = s;
}
KERNEL(backwards) {
  for (long long i = 63; i >= at; i--) p[i] = i;  // backwards
}
KERNEL(endless) {
  for (long long i = 0; i < at && i < FOREVER; i++) p[i] = 1;  // endless
}
KERNEL(sentinel) {
  int n = 0;
  while (in[n] != at && n < FOREVER) n++;  // sentinel
  p[0] = n;
}
// A stride of 0 reaches threads that have not failed themselves.
KERNEL(stride) {
  __shared__ int step;
  if (!T) step = in[at];  // stride
  __syncthreads();
  int n = 0;
  if (T >= 32)
    for (int i = 0; i < 64 && n < FOREVER; i += step) n++;
  __syncthreads();
  p[T] = n;
}
KERNEL(handoff) {
  volatile int *flag = p;
  if (!blockIdx.x) {
    flag[at] = -1;  // handoff
    return;
  }
  int n = 0;
  while (flag[0] != -1 && n < FOREVER) n++;
  p[1] = n == FOREVER ? n : 0;
}

// These wait for another launch to store a 7, for at most so many nanoseconds.
static __device__ __forceinline__ int arrives(const volatile int *flag, long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  while (*flag != 7 && now - start < nanoseconds);
  return *flag == 7 ? 7 : -1;
}
static __device__ __noinline__ int arrivesInACall(const int *flag, long long nanoseconds) { return arrives(flag, nanoseconds); }
KERNEL(await) { p[0] = arrives(in, at); }
KERNEL(awaitInACall) { p[0] = arrivesInACall(in, at); }
KERNEL(awaitCounted) {
  p[T] = arrives(in, at);
  asm volatile("bar.sync 1, 32;");
}
// This takes as many turns as another launch has stored, and reaches no memory in them.
KERNEL(awaitCount) {
  unsigned x = 1;
  for (int i = 0, n = in[0]; i < n; i++) x = x * x + i;
  p[0] = x ? 7 : 1;
}
// This holds a stream until the host sets the flag.
extern "C" __global__ void gate(const volatile int *flag, long long) {
  for (int n = 0; !*flag && n < FOREVER; n++) {
  }
}

KERNEL(either) { (in[1] == 1 ? p : (int *)in)[at] = 1; }  // either
KERNEL(pingPong) {
  const int *a = in, *b = p;
  int s = 0;
#pragma unroll 1
  for (int i = 0; i < in[2]; i++) {
    s += a[at * i];  // pingPong
    const int *t = a;
    a = b, b = t;
  }
  p[0] = s;
}

static __device__ __noinline__ void put(int *to, long long at) { to[at] = 3; }  // called pointer sharedPointer localPointer
static __device__ __noinline__ void clear(int *to, long long at) { to[at & 63] = 0; }
static __device__ __noinline__ int depth(const int *from, int n) {
  return n ? depth(from + 8, n - 1) * 3 + *from : 0;  // recursion
}
__device__ void (*actions[])(int *, long long) = {clear, put, nullptr};
KERNEL(called) { put(p, at); }
KERNEL(recursion) { p[0] = depth(in, at); }
KERNEL(pointer) { actions[in[1]](p, at); }
KERNEL(noFunction) { actions[at](p, 0); }  // noFunction

__device__ int counters[16];
__constant__ int primes[4] = {2, 3, 5, 7};
KERNEL(global) { counters[at] = 1, p[0] = counters[15]; }  // global
KERNEL(constant) { p[0] = primes[at]; }  // constant

KERNEL(copy) {
  __shared__ __align__(16) int s[4];
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;" ::"r"((unsigned)__cvta_generic_to_shared(s)), "l"(in + at) : "memory");  // copy
  p[0] = s[3];
}
KERNEL(partCopy) {
  __shared__ __align__(16) int s[4];
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"((unsigned)__cvta_generic_to_shared(s)), "l"(in + 64), "r"((int)at) : "memory");  // partCopy
  p[0] = s[0];
}

KERNEL(asserts) {
  __shared__ int s[64];
  assert(T + at < 64);  // asserts
  s[T] = T;
  __syncthreads();
  p[T] = s[63 - T];
}
KERNEL(traps) {
  if (T + at >= 64) __trap();  // traps
  __syncthreads();
  p[T] = 1;
}

// Only the full level checks these.
KERNEL(shared) {
  __shared__ int a[64], b[64];
  a[T] = 1, b[T] = 2;
  __syncthreads();
  if (!T) a[at] = 9;  // shared
  __syncthreads();
  p[T] = a[63 - T] + b[63 - T];
}
KERNEL(sharedRow) {
  __shared__ int a[64];
  a[T] = T;
  __syncthreads();
  p[T] = a[at] + a[at + 1] + a[at + 2] + a[at + 3];  // sharedRow
}
KERNEL(dynamic) {
  extern __shared__ int d[];
  d[T + at] = 1;  // dynamic
  __syncthreads();
  p[T] = d[63 - T];
}
KERNEL(local) {
  int a[32];
  for (int i = 0; i < 32; i++) a[i] = in[i];
  a[at] = 5;  // local
  p[0] = a[in[7] & 31];
}
KERNEL(sharedPointer) {
  __shared__ int s[16];
  put(in[1] ? s : p, at);
  p[0] = s[15];
}
KERNEL(localPointer) {
  int a[16] = {};
  put(in[1] ? a : p, at);
  p[0] = a[15];
}

// These take their buffer in another way.
struct View { int n; int *p; };
extern "C" __global__ void inStruct(View v, long long at) { v.p[at] = v.n; }  // inStruct
extern "C" __global__ void inTable(int **rows, long long at) { rows[0][at] = 8; }  // inTable
extern "C" __global__ void rowSum(int **rows, int n, int *out) {
  int s = 0, *row = rows[0];
  for (int i = 0; i < n; i++) s += row[i];  // rowSum
  *out = s;
}

// These are sound whatever the number.
KERNEL(outAndBack) {
  int *far = p + at;
  asm volatile("" : "+l"(far));
  far[T - at] = in[T];
  put(far, -at);
}
KERNEL(distance) {
  long long d = in - p;
  asm volatile("" : "+l"(d));
  p[T] = p[d + T];
}
KERNEL(prints) { if (at == 77) printf("%d %s\n", in[3], "guarded"); p[0] = 1; }
// The last byte of a buffer is changed through the word that holds it.
extern "C" __global__ void byteAtomic(char *p, int at) {
  unsigned long long address = (unsigned long long)(p + at);
  atomicOr((unsigned *)(address & ~3ull), 1u << 8 * (address & 3));
}
// With 1,024 threads this has no register to spare.
extern "C" __global__ void wide(float *out, const float *in, int n) {
  float v[46];
#pragma unroll
  for (int i = 0; i < 46; i++) v[i] = in[i * n + T % 8];
  for (int k = 0; k < n; k++) {
#pragma unroll
    for (int i = 0; i < 46; i++) v[i] = v[i] * v[(i + 1) % 46] + in[(k * k) % 8 * 46 + i];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 46; i++) out[i * 1024 + T] = v[i];
}

// These need whole warps, so only a GPU runs them.
KERNEL(shuffle) {
  int v = in[T + at];  // shuffle
  for (int d = 16; d; d >>= 1) v += __shfl_xor_sync(~0u, v, d);
  p[T] = v;
}
KERNEL(arrival) {
  __shared__ unsigned long long bar;
  unsigned address = __cvta_generic_to_shared(&bar), done = 0;
  if (!T) asm volatile("mbarrier.init.shared.b64 [%0], 64;" ::"r"(address));
  __syncthreads();
  assert(T + at < 64);  // arrival
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address));
  for (int n = 0; !done && n < FOREVER; n++)
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(address));
  p[T] = done;
}
KERNEL(matrix) {
  extern __shared__ __align__(16) int tile[];
  tile[T] = T;
  __syncthreads();
  int v;
  // Only the first eight lanes' addresses count.
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(v) : "r"((unsigned)__cvta_generic_to_shared(tile + 4 * (T % 32 + at))) : "memory");  // matrix
  p[T] = v;
}

// A thread of these can neither go on nor leave. The barrier counts one warp, which waits for no other.
KERNEL(counted) {
  int v = in[T + at];  // counted
  asm volatile("bar.sync 1, 32;");
  p[T] = v;
}
// A thread that left would keep the lock from every later launch.
__device__ int lock;
KERNEL(locked) {
  for (int n = 0; atomicCAS(&lock, 0, 1) && n < FOREVER; n++) {
  }
  assert(at < 64);  // locked
  p[at] = 1;
  atomicExch(&lock, 0);
}

// Only what it reads ends this recursion soon enough for the stack. The number is the value that it looks for.
static __device__ __noinline__ int seek(const int *from, int wanted, int room) {
  if (*from == wanted) return 0;  // search
  return room ? max(seek(from + 8, wanted, room - 1), 1) ^ *from : FOREVER;
}
KERNEL(search) { p[0] = seek(in, at, 24) >= FOREVER ? FOREVER : 0; }

// Which pointer this uses is known only when it runs, so it counts as loaded.
struct Rows { int *p[4]; };
extern "C" __global__ void inArray(Rows rows, int row, long long at) { rows.p[row][at] = 6; }

// Other work may be waiting for this flag.
KERNEL(signals) {
  assert(at < 64);  // signals
  *(volatile int *)p = 7;
}
