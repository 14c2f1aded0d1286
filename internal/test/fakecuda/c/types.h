// With REAL_HEADER the compiler checks every signature against cuda.h.
#ifdef REAL_HEADER
#include <cuda.h>
#define API CUresult
#define RESULT(code) ((CUresult)(code))
#else
// A CUresult is an int, so the rest of its register may hold anything.
#define API uint64_t
#define RESULT(code) (0xdeadbeef00000000u | (uint32_t)(code))

typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUlimit, CUpointer_attribute,
    CUmemPool_attribute, CUjit_option, CUstreamCaptureMode, CUstreamCaptureStatus, CUgraphMem_attribute, CUgraphNodeType;
typedef unsigned long long CUdeviceptr;
typedef uint32_t cuuint32_t;
typedef void *CUcontext, *CUstream, *CUevent, *CUmodule, *CUfunction, *CUmemoryPool, *CUgraph, *CUgraphExec, *CUgraphNode;
typedef void (*CUstreamCallback)(CUstream, uint64_t status, void *);
typedef struct {
  int allocType, handleTypes;
  struct { int type, id; } location;
  unsigned char rest[72];
} CUmemPoolProps;
typedef struct {
  int id, pad;
  union { int cooperative; struct { unsigned x, y, z; } clusterDim; uint64_t pad[8]; } value;
} CUlaunchAttribute;
typedef struct {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute *attrs;
  unsigned numAttrs;
} CUlaunchConfig;
typedef unsigned long long CUmemGenericAllocationHandle;
typedef void CUmemAllocationProp, CUmemAccessDesc, *CUlogsCallbackHandle;
typedef void (*CUlogsCallback)(void *, uint64_t level, char *, size_t);
#endif

enum {
  OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201, INVALID_PTX = 218, INVALID_HANDLE = 400, ILLEGAL_STATE = 401,
  NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700, OUT_OF_RESOURCES = 701, ASSERT = 710,
  MISALIGNED = 716, LAUNCH_FAILED = 719, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
  TOO_LARGE = 720, INVALID_CLUSTER_SIZE = 912, UNKNOWN = 999,
};
