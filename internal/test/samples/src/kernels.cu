// The source of the sample modules. After a change, run scripts/build-samples.

// y = a*x + y.
extern "C" __global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

// x = a*x, under a C++ name.
__global__ void mangled_scale(int n, float a, float *x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= a;
}

// 16 bytes, aligned to 8, with no padding.
struct Affine {
  double scale;
  float shift;
  int count;
};

// x = f.scale*x + f.shift, for the first f.count of x.
extern "C" __global__ void affine(Affine f, float *x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < f.count) x[i] = f.scale * x[i] + f.shift;
}

__device__ int table[4] = {10, 20, 30, 40};

// Copies table to out. Launch at least four threads.
extern "C" __global__ void read_table(int *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < 4) out[i] = table[i];
}
