// The baseline: each case as a C programmer would write it.
// Every function but native_open needs the context current.
#include <cuda.h>
#include <stdint.h>

typedef struct {
  CUresult code;
  const char *call;
} status;

enum { MOST_ARGS = 5 };

// One block of a kernel. An argument of under 8 bytes is in the low end of its word.
typedef struct {
  CUfunction function;
  unsigned threads;
  uint64_t args[MOST_ARGS];
} launch;

typedef struct {
  CUcontext context;
  CUmodule module;
  CUmemoryPool pool;
  CUstream stream;
} native;

status native_open(native *n, const char *ptx);
status native_launch(CUstream s, launch a, launch b, int count);
status native_launch_sync(CUstream s, launch l, int count);
status native_spread(CUstream *streams, int width, launch l, int count);
status native_threads(CUcontext context, CUstream *streams, launch *launches, int width, int each, int64_t *ns);
status native_capture(CUstream s, launch a, launch b, int count, CUgraphExec *exec);
status native_replay(CUstream s, CUgraphExec exec, int count, int64_t *calls_ns);
status native_alloc(CUstream s, CUmemoryPool pool, size_t bytes, int count);
status native_copy(CUstream s, CUdeviceptr device, void *host, size_t bytes, int up, int count);
status native_worst_launch(CUstream busy, launch slow, CUstream s, launch quick, int64_t ns, int64_t *worst);
CUresult native_await_fault(uintptr_t stream, int64_t ns);
