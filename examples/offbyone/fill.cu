extern "C" __global__ void fill(float *y, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= n) y[i] = a; // This should be i < n.
}
