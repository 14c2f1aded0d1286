// Devices and contexts.

API cuInit(unsigned flags) {
  LOCKED;
  NEED(flags == 0, INVALID_VALUE);
  initialized = INIT_RESULT == OK;
  return RESULT(INIT_RESULT);
}

API cuDriverGetVersion(int *version) {
  *version = VERSION;
  DONE;
}

API cuDeviceGetCount(int *count) {
  NEED(initialized, NOT_INITIALIZED);
  *count = DEVICES;
  DONE;
}

API cuDeviceGet(CUdevice *device, int ordinal) {
  DEVICE(ordinal);
  *device = ordinal;
  DONE;
}

API cuDeviceGetName(char *name, int size, CUdevice d) {
  DEVICE(d);
  snprintf(name, size, "Fake GPU %d", d);
  DONE;
}

API cuDeviceGetAttribute(int *value, CUdevice_attribute a, CUdevice d) {
  static const int values[] = {
      [1] = 1024, [2] = 1024, [3] = 1024, [4] = 64, [5] = INT32_MAX, [6] = 65535, [7] = 65535,
      [8] = 49152, [10] = 32, [16] = 4, [41] = 1, [75] = 9, [76] = 0, [97] = 232448, [115] = 1,
  };
  DEVICE(d);
  NEED_OR_LOG(a > 0 && a < sizeof values / sizeof *values, "Unknown device attribute");
  *value = values[a];
  DONE;
}

API cuDeviceTotalMem_v2(size_t *bytes, CUdevice d) {
  DEVICE(d);
  *bytes = total_memory;
  DONE;
}

API cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice d) {
  LOCKED;
  DEVICE(d);
  HEALTHY(d);
  if (!devices[d].context) devices[d].context = create((object){CONTEXT, d});
  devices[d].default_stream.device = d;
  devices[d].retains++;
  *context = devices[d].context;
  DONE;
}

API cuDevicePrimaryCtxRelease_v2(CUdevice d) {
  LOCKED;
  DEVICE(d);
  NEED(devices[d].retains > 0, INVALID_CONTEXT);
  devices[d].retains--;
  DONE;
}

API cuCtxPushCurrent_v2(CUcontext context) {
  LOCKED;
  NEED(find(context, CONTEXT), INVALID_CONTEXT);
  NEED(context_depth < sizeof context_stack / sizeof *context_stack, OUT_OF_MEMORY);
  context_stack[context_depth++] = context;
  DONE;
}

API cuCtxPopCurrent_v2(CUcontext *context) {
  NEED(context_depth > 0, INVALID_CONTEXT);
  context_depth--;
  if (context) *context = context_stack[context_depth];
  DONE;
}

API cuCtxGetCurrent(CUcontext *context) {
  *context = context_depth ? context_stack[context_depth - 1] : NULL;
  DONE;
}

static size_t stack_limit = 1024;

API cuCtxGetLimit(size_t *value, CUlimit limit) {
  LOCKED;
  NEED(current_device() >= 0, INVALID_CONTEXT);
  NEED(limit == 0, INVALID_VALUE);
  *value = stack_limit;
  DONE;
}

API cuCtxSetLimit(CUlimit limit, size_t value) {
  LOCKED;
  NEED(current_device() >= 0, INVALID_CONTEXT);
  NEED(limit == 0, INVALID_VALUE);
  stack_limit = value;
  DONE;
}

API cuCtxGetDevice(CUdevice *device) {
  LOCKED;
  NEED(current_device() >= 0, INVALID_CONTEXT);
  *device = current_device();
  DONE;
}

API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  static __thread CUstreamCaptureMode current;
  CUstreamCaptureMode old = current;
  NEED((unsigned)*mode <= 2, INVALID_VALUE);
  current = *mode;
  *mode = old;
  DONE;
}
