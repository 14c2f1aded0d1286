// Kernels whose blocks work together. Each block has 32 threads or more.
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

// Each block writes its number, and then reads the next block's.
extern "C" __global__ void grid_ring(int *numbers, int *out) {
  if (threadIdx.x == 0) numbers[blockIdx.x] = blockIdx.x;
  cg::this_grid().sync();
  if (threadIdx.x == 0) out[blockIdx.x] = numbers[(blockIdx.x + 1) % gridDim.x];
}

// Each block reads the number of the next one in its cluster from that block's shared memory.
extern "C" __global__ void cluster_ring(int *out) {
  __shared__ int number;
  cg::cluster_group cluster = cg::this_cluster();
  if (threadIdx.x == 0) number = blockIdx.x;
  cluster.sync();
  if (threadIdx.x == 0) out[blockIdx.x] = *cluster.map_shared_rank(&number, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
}
