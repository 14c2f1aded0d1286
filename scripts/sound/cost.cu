// Everyday kernels, for the cost of the guard. scripts/sound/cost says how each is launched.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
typedef const float *In;

KERNEL saxpy(In x, In y, float *out, int n) {
  if (int i = THREAD; i < n) out[i] = 3 * x[i] + y[i];
}

KERNEL gather(const int *rows, In table, float *out, int n) {
  if (int i = THREAD; i < n) out[i] = table[rows[i]];
}

KERNEL copy(const float4 *from, float4 *to, int n) {
  for (int i = THREAD; i < n; i += THREADS) to[i] = from[i];
}

KERNEL histogram(const int *values, unsigned *counts, int n) {
  if (int i = THREAD; i < n) atomicAdd(counts + values[i] % 65536u, 1);
}

KERNEL reduce(In x, float *sums, int n) {
  __shared__ float part[256];
  float mine = 0;
  for (int i = THREAD; i < n; i += THREADS) mine += x[i];
  part[threadIdx.x] = mine;
  for (int half = 128; __syncthreads(), half > 0; half /= 2)
    if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
  if (threadIdx.x == 0) sums[blockIdx.x] = part[0];
}

// LANES threads share a row.
template <int LANES> __device__ void normalize(In x, In weights, float *out, int width) {
  auto mean = [=](float v) {
    for (int other = LANES / 2; other > 0; other /= 2) v += __shfl_xor_sync(~0u, v, other);
    return v / width;
  };
  size_t row = (size_t)(THREAD / LANES) * width;
  int lane = THREAD % LANES;
  float centre = 0, spread = 0;
  for (int i = lane; i < width; i += LANES) centre += x[row + i];
  centre = mean(centre);
  for (int i = lane; i < width; i += LANES) spread += (x[row + i] - centre) * (x[row + i] - centre);
  float scale = rsqrtf(mean(spread) + 1e-5f);
  for (int i = lane; i < width; i += LANES) out[row + i] = (x[row + i] - centre) * scale * weights[i];
}
KERNEL layernorm(In __restrict__ x, In __restrict__ weights, float *__restrict__ out, int width) { normalize<32>(x, weights, out, width); }

// A block of SIDE by SIDE threads makes a tile of 128 by 128.
template <int SIDE> __device__ void tiled(In a, In b, float *c, int n) {
  constexpr int TILE = 128, EACH = TILE / SIDE, DEPTH = 8;
  __shared__ float left[DEPTH][TILE], right[DEPTH][TILE];
  int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE, top = blockIdx.y * TILE, start = blockIdx.x * TILE;
  float sums[EACH][EACH] = {};
  for (int k = 0; k < n; k += DEPTH) {
#pragma unroll
    for (int turn = 0; turn < DEPTH * TILE / (SIDE * SIDE); turn++) {
      int i = turn * SIDE * SIDE + threadIdx.x;
      left[i % DEPTH][i / DEPTH] = a[(top + i / DEPTH) * n + k + i % DEPTH];
      right[i / TILE][i % TILE] = b[(k + i / TILE) * n + start + i % TILE];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < DEPTH * EACH * EACH; i++) {
      int d = i / (EACH * EACH), row = i / EACH % EACH, column = i % EACH;
      sums[row][column] += left[d][y * EACH + row] * right[d][column * SIDE + x];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < EACH * EACH; i++) c[(size_t)(top + y * EACH + i / EACH) * n + start + i % EACH * SIDE + x] = sums[i / EACH][i % EACH];
}
KERNEL sgemm(In a, In b, float *c, int n) { tiled<16>(a, b, c, n); }
KERNEL __launch_bounds__(1024) sgemm1024(In a, In b, float *c, int n) { tiled<32>(a, b, c, n); }

KERNEL naive(In a, In b, float *c, int n) {
  int row = THREAD / n, column = THREAD % n;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

KERNEL gelu(In x, float *out, int n) {
  if (int i = THREAD; i < n) out[i] = x[i] / 2 * (1 + tanhf(0.7978845608f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
}

KERNEL transpose(In x, float *out, int n) {
  __shared__ float tile[32][33];
  int column = threadIdx.x % 32;
  for (int row = threadIdx.x / 32; row < 32; row += 8) tile[row][column] = x[(blockIdx.y * 32 + row) * n + blockIdx.x * 32 + column];
  __syncthreads();
  for (int row = threadIdx.x / 32; row < 32; row += 8) out[(blockIdx.x * 32 + row) * n + blockIdx.y * 32 + column] = tile[column][row];
}

KERNEL stencil(In x, float *out, int n) {
  if (int i = THREAD; i > n && i < n * n - n - 1) out[i] = x[i - n] + x[i - 1] - 4 * x[i] + x[i + 1] + x[i + n];
}

// The last two are what the guard is worst at: it has to search for the bounds.
struct Tensors { In x[8]; float *out[8]; };
KERNEL tensors(Tensors t, int n) {
  for (int i = THREAD; i < n; i += THREADS) t.out[blockIdx.y][i] = 2 * t.x[blockIdx.y][i];
}

__device__ __noinline__ float dot(In a, In b, int n) {
  float sum = 0;
  for (int i = threadIdx.x % 32; i < n; i += 32) sum += a[i] * b[i];
  return sum;
}
KERNEL called(In x, In y, float *out, int n) { out[THREAD] = dot(x + THREAD / 32 * n, y, n); }
