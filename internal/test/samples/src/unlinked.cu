// A kernel that reaches another file's function through one of its own.

extern __device__ int elsewhere(int);

__device__ __noinline__ int helper(int n) { return elsewhere(n) + 1; }

extern "C" __global__ void indirect(int *out) { *out = helper(*out); }

extern "C" __global__ void alone(int *out) { *out = 1; }
