#include "gpusink.cuh"

// Each block copies one token's row of the table.
extern "C" __global__ void embed(gpusink::Check check, const int *tokens, const float *table, int vocab, float *hidden) {
  int token = tokens[blockIdx.x];
  if (!GPUSINK_CHECK(check, token >= 0 && token < vocab, "there is no token %d", token)) token = 0;
  hidden[blockIdx.x * blockDim.x + threadIdx.x] = table[token * blockDim.x + threadIdx.x];
}

// Each block finds the highest of its scores. Its size is a power of two.
extern "C" __global__ void pick(const float *scores, int *tokens) {
  extern __shared__ int best[];
  const float *row = scores + blockIdx.x * blockDim.x;
  int i = threadIdx.x;
  best[i] = i;
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (i < half && row[best[i + half]] > row[best[i]]) best[i] = best[i + half];
  }
  if (i == 0) tokens[blockIdx.x] = best[0];
}
