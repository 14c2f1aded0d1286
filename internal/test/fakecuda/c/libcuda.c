// The fake driver is one translation unit, so that only its API is exported.
#define _GNU_SOURCE
#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "types.h"
#include "state.c"
#include "log.c"
#include "device.c"
#include "memory.c"
#include "mapping.c"
#include "stream.c"
#include "module.c"
#include "launch.c"

#ifndef REAL_HEADER
// The real driver exports these too. Binding one is a mistake.
#define WRONG(name) API name(void) { return RESULT(UNKNOWN); }
WRONG(cuDeviceTotalMem) WRONG(cuDevicePrimaryCtxRelease)
WRONG(cuCtxPushCurrent) WRONG(cuCtxPopCurrent) WRONG(cuCtxGetDevice_v2)
WRONG(cuMemGetInfo) WRONG(cuMemAlloc) WRONG(cuMemFree) WRONG(cuMemGetAddressRange)
WRONG(cuMemcpyHtoDAsync) WRONG(cuMemcpyDtoHAsync) WRONG(cuMemcpyDtoDAsync)
WRONG(cuStreamDestroy) WRONG(cuStreamWriteValue32) WRONG(cuStreamGetCtx_v2)
WRONG(cuStreamBeginCapture) WRONG(cuGraphInstantiate) WRONG(cuEventDestroy)
WRONG(cuModuleGetGlobal) WRONG(cuLaunchKernel_ptsz)
#endif
