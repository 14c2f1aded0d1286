// Records the launches of CUB's algorithms for TestSoundKernels, with no GPU. It stands in for the CUDA
// runtime, and hands out addresses that have nothing behind them. PART chooses the algorithms, and ELEMENT the type.
//
//	cub NAME reads NAME.ptx, which is this file's own, and writes NAME.json and NAME.N.
#include <algorithm>
#include <cub/cub.cuh>
#include <cuda/std/functional>
#include <fstream>
#include <map>
#include <sstream>
#include <vector>

using T = ELEMENT;

static std::string name, ptx;
static std::ostringstream buffers, steps;
static int count;

static std::map<const void *, std::string> &kernels() {
  static std::map<const void *, std::string> all;
  return all;
}

// upload gives buffer i the address (0x7e00 + i) << 32.
template <class V> static V *upload(const std::vector<V> &data) {
  std::string file = name + "." + std::to_string(count);
  std::ofstream(file).write((const char *)data.data(), data.size() * sizeof(V));
  buffers << (count ? "," : "") << '"' << file << '"';
  return (V *)((0x7e00ull + count++) << 32);
}

template <class V> static V *zeros(size_t n) { return upload(std::vector<V>(n)); }

// Small whole numbers add up to the same bits in any order.
template <class V> static V *numbers(size_t n, int most, bool sorted = false) {
  std::vector<V> data(n);
  for (auto &v : data) v = rand() % most;
  if (sorted) std::sort(data.begin(), data.end());
  return upload(data);
}

static const char *comma() { return steps.tellp() ? ",\n" : ""; }

static cudaError_t launch(const void *function, dim3 grid, dim3 block, void **args, size_t shared) {
  std::string kernel = kernels()[function], line;
  steps << comma() << "{\"kernel\":\"" << kernel << "\",\"grid\":[" << grid.x << "," << grid.y << "," << grid.z << "],\"block\":["
        << block.x << "," << block.y << "," << block.z << "],\"shared\":" << shared << ",\"args\":[";
  size_t start = ptx.find(".entry " + kernel + "(");
  std::istringstream params(ptx.substr(start, ptx.find(')', start) - start));
  for (int i = 0; std::getline(params, line);) {
    size_t at = line.find(".param ."), array = line.find('[');
    if (at == line.npos) continue;
    int size = array != line.npos ? atoi(&line[array + 1]) : atoi(&line[at + 9]) / 8;
    steps << (i ? ",\"" : "\"");
    for (int j = 0; j < size; j++) steps << "0123456789abcdef"[((unsigned char *)args[i])[j] >> 4] << "0123456789abcdef"[((char *)args[i])[j] & 15];
    steps << '"', i++;
  }
  steps << "]}";
  return cudaSuccess;
}

static struct { dim3 grid, block; size_t shared; } pushed;

#ifndef __CUDA_ARCH__
extern "C" {
void **__cudaRegisterFatBinary(void *) { static void *handle; return &handle; }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
char __cudaInitModule(void **) { return 1; }
void __cudaRegisterVar(void **, char *, char *, const char *, int, size_t, int, int) {}
void __cudaRegisterFunction(void **, const char *host, char *, const char *device, int, uint3 *, uint3 *, dim3 *, dim3 *, int *) { kernels()[host] = device; }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, CUstream_st *) { pushed = {grid, block, shared}; return 0; }
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void *) { *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared; return cudaSuccess; }
cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *host) { *kernel = (cudaKernel_t)host; return cudaSuccess; }
cudaError_t __cudaLaunchKernel(cudaKernel_t k, dim3 grid, dim3 block, void **args, size_t shared, cudaStream_t) { return launch(k, grid, block, args, shared); }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *c, const void *k, void **args) { return launch(k, c->gridDim, c->blockDim, args, c->dynamicSmemBytes); }
cudaError_t cudaMemsetAsync(void *p, int value, size_t bytes, cudaStream_t) {
  steps << comma() << "{\"fill\":" << (size_t)p << ",\"value\":" << value << ",\"bytes\":" << bytes << "}";
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void *, const void *, size_t, cudaMemcpyKind, cudaStream_t) { return cudaErrorNotSupported; }
cudaError_t cudaGetDevice(int *device) { *device = 0; return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *n) { *n = 1; return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
const char *cudaGetErrorString(cudaError_t) { return "error"; }
const char *cudaGetErrorName(cudaError_t) { return "error"; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *a, const void *) { *a = {}, a->ptxVersion = a->binaryVersion = 90; return cudaSuccess; }
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *n, const void *, int, size_t, unsigned) { *n = 2; return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr a, int) {
  *value = a == cudaDevAttrMultiProcessorCount ? 16 : a == cudaDevAttrComputeCapabilityMajor ? 9 : a == cudaDevAttrComputeCapabilityMinor ? 0
         : a == cudaDevAttrMaxSharedMemoryPerBlock ? 48 << 10 : a == cudaDevAttrMaxThreadsPerBlock ? 1024 : 1 << 30;
  return cudaSuccess;
}
}
#endif

// An algorithm is first asked how much room it needs. That room is left out of the comparison.
#define RUN(algorithm, ...) do { \
    size_t bytes = 0; \
    if (cub::algorithm(nullptr, bytes, __VA_ARGS__)) exit(1); \
    buffers << ",\"" << bytes << '"'; \
    if (cub::algorithm((void *)((0x7e00ull + count++) << 32), bytes, __VA_ARGS__)) exit(1); \
  } while (0)

struct Odd { __device__ bool operator()(T v) const { return (long long)v & 1; } };

static void algorithms(int n) {
  T *in = numbers<T>(n, 100);
#define OUT(V, n) V *out = zeros<V>(n)
  // Parts 4 and 5 are one algorithm each of 0 and 1, which take minutes to load if they are not optimized.
#if PART == 0 || PART == 4
  { OUT(T, n); RUN(DeviceScan::ExclusiveSum, in, out, n); }
#elif PART == 1 || PART == 5
  int *found = zeros<int>(1);
  { OUT(T, n); RUN(DeviceSelect::If, in, out, found, n, Odd{}); }
#endif
#if PART == 0
  { OUT(T, 1); RUN(DeviceReduce::Sum, in, out, n); }
  { OUT(T, 1); RUN(DeviceReduce::Max, in, out, n); }
  { OUT(T, n); RUN(DeviceAdjacentDifference::SubtractLeftCopy, in, out, n, cuda::std::minus<>{}); }
  { OUT(T, 7); int *at = upload(std::vector<int>{0, 1, 1, n / 9, n / 4, n / 3, n / 2, n}); RUN(DeviceSegmentedReduce::Sum, in, out, 7, at, at + 1); }
  { OUT(int, 50); RUN(DeviceHistogram::HistogramEven, in, out, 51, T(0), T(100), n); }
#elif PART == 1
  { OUT(T, n); RUN(DeviceSelect::Unique, in, out, found, n); }
  { OUT(T, n); RUN(DevicePartition::If, in, out, found, n, Odd{}); }
  { OUT(T, n); int *runs = zeros<int>(n); RUN(DeviceRunLengthEncode::Encode, in, out, runs, found, n); }
#elif PART == 2
  { OUT(T, n); RUN(DeviceRadixSort::SortKeys, in, out, n); }
#elif PART == 3
  { T *keys = numbers<T>(n, 100); RUN(DeviceMergeSort::SortKeys, keys, n, cuda::std::less<>{}); }
  { OUT(T, 2 * n); T *a = numbers<T>(n, 100, true), *b = numbers<T>(n, 100, true); RUN(DeviceMerge::MergeKeys, a, n, b, n, out); }
#endif
}

int main(int, char **argv) {
  name = argv[1];
  std::getline(std::ifstream(name + ".ptx"), ptx, '\0');
  algorithms(77), algorithms(20011);
  std::ofstream(name + ".json") << "{\"ptx\":\"" << name << ".ptx\",\"buffers\":[" << buffers.str() << "],\"steps\":[\n" << steps.str() << "]}\n";
}
