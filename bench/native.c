#include "native.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define TRY(function, ...) \
  do { \
    CUresult code = function(__VA_ARGS__); \
    if (code) return (status){code, #function}; \
  } while (0)

#define LAUNCH(s, l, params) TRY(cuLaunchKernel, (l).function, 1, 1, 1, (l).threads, 1, 1, 0, s, params, NULL)
#define PARAMS(l) {&(l).args[0], &(l).args[1], &(l).args[2], &(l).args[3], &(l).args[4]}

static const status ok;

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static status prepare(native *n, CUdevice device, const char *ptx) {
  CUmemPoolProps props = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  cuuint64_t keep = 1 << 30;
  TRY(cuModuleLoadData, &n->module, ptx);
  TRY(cuStreamCreate, &n->stream, CU_STREAM_NON_BLOCKING);
  TRY(cuMemPoolCreate, &n->pool, &props);
  TRY(cuMemPoolSetAttribute, n->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep);
  return ok;
}

status native_open(native *n, const char *ptx) {
  CUdevice device;
  TRY(cuDeviceGet, &device, 0);
  TRY(cuDevicePrimaryCtxRetain, &n->context, device);
  TRY(cuCtxPushCurrent, n->context);
  status prepared = prepare(n, device, ptx);
  CUcontext popped;
  TRY(cuCtxPopCurrent, &popped);
  return prepared;
}

static status in_turn(CUstream s, launch a, launch b, int count) {
  void *a_params[] = PARAMS(a), *b_params[] = PARAMS(b);
  for (int i = 0; i < count; i++) {
    if (i % 2 == 0) LAUNCH(s, a, a_params);
    else LAUNCH(s, b, b_params);
  }
  return ok;
}

// Launches a and b in turn, and waits at the end.
status native_launch(CUstream s, launch a, launch b, int count) {
  status launched = in_turn(s, a, b, count);
  if (launched.code) return launched;
  TRY(cuStreamSynchronize, s);
  return ok;
}

// Makes a graph of a and b in turn, with nothing between them.
status native_capture(CUstream s, launch a, launch b, int count, CUgraphExec *exec) {
  CUgraph graph;
  TRY(cuStreamBeginCapture, s, CU_STREAM_CAPTURE_MODE_RELAXED);
  status launched = in_turn(s, a, b, count);
  CUresult ended = cuStreamEndCapture(s, &graph);
  if (launched.code) return launched;
  if (ended) return (status){ended, "cuStreamEndCapture"};
  TRY(cuGraphInstantiateWithFlags, exec, graph, 0);
  TRY(cuGraphDestroy, graph);
  return ok;
}

// Replays a graph, and waits at the end. calls_ns leaves out that wait.
status native_replay(CUstream s, CUgraphExec exec, int count, int64_t *calls_ns) {
  int64_t began = now();
  for (int i = 0; i < count; i++) TRY(cuGraphLaunch, exec, s);
  *calls_ns = now() - began;
  TRY(cuStreamSynchronize, s);
  return ok;
}

status native_launch_sync(CUstream s, launch l, int count) {
  void *params[] = PARAMS(l);
  for (int i = 0; i < count; i++) {
    LAUNCH(s, l, params);
    TRY(cuStreamSynchronize, s);
  }
  return ok;
}

// Launches on each stream in turn, from one thread.
status native_spread(CUstream *streams, int width, launch l, int count) {
  void *params[] = PARAMS(l);
  for (int i = 0; i < count; i++) LAUNCH(streams[i % width], l, params);
  for (int i = 0; i < width; i++) TRY(cuStreamSynchronize, streams[i]);
  return ok;
}

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  int ready, open;
} start_gate;

typedef struct {
  pthread_t thread;
  start_gate *gate;
  CUcontext context;
  CUstream stream;
  launch launch;
  int count;
  status result;
  int64_t ended;
} worker;

static void *work(void *arg) {
  worker *w = arg;
  w->result = (status){cuCtxSetCurrent(w->context), "cuCtxSetCurrent"};
  pthread_mutex_lock(&w->gate->lock);
  w->gate->ready++;
  pthread_cond_broadcast(&w->gate->changed);
  while (!w->gate->open) pthread_cond_wait(&w->gate->changed, &w->gate->lock);
  pthread_mutex_unlock(&w->gate->lock);
  if (!w->result.code) w->result = native_launch(w->stream, w->launch, w->launch, w->count);
  w->ended = now();
  return NULL;
}

// Gives each stream a thread. The time leaves out making and ending the threads.
status native_threads(CUcontext context, CUstream *streams, launch *launches, int width, int each, int64_t *ns) {
  start_gate gate = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
  worker workers[width];
  status result = ok;
  int made = 0;
  for (; made < width; made++) {
    workers[made] = (worker){.gate = &gate, context, streams[made], launches[made], each};
    if (pthread_create(&workers[made].thread, NULL, work, &workers[made])) {
      result = (status){CUDA_ERROR_OPERATING_SYSTEM, "pthread_create"};
      break;
    }
  }
  pthread_mutex_lock(&gate.lock);
  while (gate.ready < made) pthread_cond_wait(&gate.changed, &gate.lock);
  int64_t began = now();
  gate.open = 1;
  pthread_cond_broadcast(&gate.changed);
  pthread_mutex_unlock(&gate.lock);
  *ns = 0;
  for (int i = 0; i < made; i++) {
    pthread_join(workers[i].thread, NULL);
    if (!result.code) result = workers[i].result;
    if (workers[i].ended - began > *ns) *ns = workers[i].ended - began;
  }
  return result;
}

status native_alloc(CUstream s, CUmemoryPool pool, size_t bytes, int count) {
  for (int i = 0; i < count; i++) {
    CUdeviceptr p;
    TRY(cuMemAllocFromPoolAsync, &p, bytes, pool, s);
    TRY(cuMemFreeAsync, p, s);
    TRY(cuStreamSynchronize, s);
  }
  return ok;
}

status native_copy(CUstream s, CUdeviceptr device, void *host, size_t bytes, int up, int count) {
  for (int i = 0; i < count; i++) {
    if (up) TRY(cuMemcpyHtoDAsync, device, host, bytes, s);
    else TRY(cuMemcpyDtoHAsync, host, device, bytes, s);
    TRY(cuStreamSynchronize, s);
  }
  return ok;
}

// Finds the longest launch call on s during ns of a slow kernel on another stream.
status native_worst_launch(CUstream busy, launch slow, CUstream s, launch quick, int64_t ns, int64_t *worst) {
  void *slow_params[] = PARAMS(slow), *quick_params[] = PARAMS(quick);
  LAUNCH(busy, slow, slow_params);
  *worst = 0;
  for (int64_t end = now() + ns, before; (before = now()) < end;) {
    LAUNCH(s, quick, quick_params);
    int64_t took = now() - before;
    if (took > *worst) *worst = took;
    TRY(cuStreamSynchronize, s);
  }
  TRY(cuStreamSynchronize, busy);
  return ok;
}

// Returns as soon as the stream is anything but busy, or after ns.
CUresult native_await_fault(uintptr_t stream, int64_t ns) {
  CUresult code;
  for (int64_t end = now() + ns; (code = cuStreamQuery((CUstream)stream)) == CUDA_ERROR_NOT_READY && now() < end;) usleep(20);
  return code;
}
