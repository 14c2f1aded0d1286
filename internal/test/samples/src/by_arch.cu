// Kernels that depend on the architecture that they are built for.

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void only_new(int *out) { *out = 90; }
typedef long long Word;
#else
extern "C" __global__ void only_old(int *out) { *out = 80; }
typedef int Word;
#endif

extern "C" __global__ void put_word(Word *out, Word value) { *out = value; }
