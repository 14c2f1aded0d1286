// A parameter whose offset depends on the architecture: 32 on sm_80, 48 on sm_90.

struct alignas(64) Wide {
  int v[16];
};

extern "C" __global__ void pick(int *out, Wide w, int add) { *out = w.v[15] + add; }
