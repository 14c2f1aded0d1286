// Kernels whose blocks, or whose warps' lanes, work together. They are like those of guarded.cu, and need sm_90.
#include <assert.h>
#include <cooperative_groups.h>
#include <mma.h>
namespace cg = cooperative_groups;
using namespace nvcuda::wmma;
#define KERNEL(name) extern "C" __global__ void name(int *p, const int *in, long long at)
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + T)
#define FOREVER (1 << 22)

// These need a cooperative launch of 64 threads in all. Each reverses what the threads have written.
template <class Group>
static __device__ __forceinline__ void reverse(const Group &group, int *p, int v) {
  p[I] = v;
  group.sync();
  v = p[63 - I];
  group.sync();
  p[I] = v;
}
static __device__ __noinline__ void reverseInACall(const cg::grid_group &grid, int *p, int v) { reverse(grid, p, v); }
KERNEL(grid) { reverse(cg::this_grid(), p, in[I + at]); }  // grid
KERNEL(gridInACall) { reverseInACall(cg::this_grid(), p, in[I + at]); }  // gridInACall
KERNEL(gridAsserts) {
  assert(I >= at);  // gridAsserts
  reverse(cg::this_grid(), p, in[I]);
}
KERNEL(gridTraps) {
  if (I < at) __trap();  // gridTraps
  reverse(cg::this_grid(), p, in[I]);
}

// These need one cluster of two blocks of 32 threads.
KERNEL(cluster) { reverse(cg::this_cluster(), p, in[I + at]); }  // cluster
KERNEL(clusterAsserts) {
  assert(I >= at);  // clusterAsserts
  reverse(cg::this_cluster(), p, in[I]);
}
// One block has a stride of 0 from the other, which is waiting for it.
KERNEL(clusterStride) {
  __shared__ int step;
  cg::cluster_group cluster = cg::this_cluster();
  cluster.sync();
  if (!I) *cluster.map_shared_rank(&step, 1) = in[at];  // clusterStride
  cluster.sync();
  int n = 0;
  if (blockIdx.x)
    for (int i = 0; i < 64 && n < 16 * FOREVER; i += step) n++;
  cluster.sync();
  p[I] = n;
}
static __device__ __noinline__ int peek(const int *from) { return from[31 - T]; }
// Each block reaches the other's shared memory in every way that there is.
KERNEL(neighbours) {
  __shared__ int fixed[32], count, *stored;
  extern __shared__ int dynamic[];
  cg::cluster_group cluster = cg::this_cluster();
  unsigned other = cluster.block_rank() ^ 1, near = __cvta_generic_to_shared(fixed + T), far;
  fixed[T] = in[I], dynamic[T] = 2 * in[I], count = 0, stored = cluster.map_shared_rank(fixed, other);
  cluster.sync();
  int v, *generic;
  asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(far) : "r"(near), "r"(other));
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(v) : "r"(far) : "memory");
  asm volatile("cvta.shared::cluster.u64 %0, %1;" : "=l"(generic) : "l"((unsigned long long)far));
  v += *generic + stored[T] + peek(cluster.map_shared_rank(dynamic, other)) + cluster.map_shared_rank(fixed, other)[31 - T];
  atomicAdd(cluster.map_shared_rank(&count, other), 1);
  cluster.sync();
  const int *row = dynamic + blockIdx.x * at;
  p[I] = v + count + row[0] + row[1] + row[2] + row[3];  // neighbours
}

// These need one warp. The buffers hold a matrix of 8 by 8 ints, or one of 8 by 32 four-bit numbers in its first 32.
typedef fragment<accumulator, 8, 8, 32, int> Sums;
KERNEL(matrixLoad) {
  Sums c;
  load_matrix_sync(c, in + at, 8, mem_row_major);  // matrixLoad
  store_matrix_sync(p, c, 8, mem_col_major);
}
KERNEL(matrixStore) {
  Sums c;
  fill_fragment(c, 5);
  store_matrix_sync(p, c, at, mem_row_major);  // matrixStore
}
KERNEL(matrixProduct) {
  fragment<matrix_a, 8, 8, 32, experimental::precision::u4, row_major> a;
  fragment<matrix_b, 8, 8, 32, experimental::precision::u4, col_major> b;
  Sums c;
  fill_fragment(c, 0);
  load_matrix_sync(a, in, 32);
  load_matrix_sync(b, in + at, 32);  // matrixProduct
  mma_sync(c, a, b, c);
  store_matrix_sync(p, c, 8, mem_row_major);
}
KERNEL(matrixShared) {
  __shared__ __align__(32) __half tile[16 * 24];
  for (int i = T; i < 16 * 24; i += 32) tile[i] = __ushort_as_half(i);
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  load_matrix_sync(a, tile, at);  // matrixShared
  p[T] = __half_as_ushort(a.x[0]) + __half_as_ushort(a.x[7]);
}
