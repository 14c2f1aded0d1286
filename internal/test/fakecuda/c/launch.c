// Running kernels, and graphs of them. A capture takes launches and nothing else.

typedef struct launch {
  struct launch *earlier; // in a capture
  int kernel;
  unsigned shape[7]; // grid, block, shared bytes
  union {
    struct { int n; float a; CUdeviceptr x, y; };
    struct { int index, limit; };
    struct { CUdeviceptr p; int value; };
    struct { CUdeviceptr out; char padding[40]; int v[16], add; };
    struct { uint64_t claims, records, tag, piece; int *ids; float *table; int vocab; float *rows; int count; };
  } args;
} launch;

static int touch(CUdeviceptr p, size_t size) {
  return p % 4 ? MISALIGNED : holding(p, size, ANYWHERE) ? OK : ILLEGAL_ADDRESS;
}

// embed writes its record by the documented offsets, as the author of a PTX kernel would.
static void embed(const launch *l) {
  char *record = (char *)l->args.records;
  for (int i = 0; i < l->args.count; i++) {
    int id = l->args.ids[i], bad = id < 0 || id >= l->args.vocab;
    l->args.rows[i] = l->args.table[bad ? 0 : id];
    if (!bad || *(uint64_t *)record == l->args.tag) continue;
    memcpy(record + 8, (uint32_t[]){1, 0, 0, 17, i / l->shape[3], 0, 0, i % l->shape[3], 0, 0}, 40);
    memcpy(record + 48, (int64_t[]){0x0101, id, l->args.vocab}, 24);
    strcpy(record + 120, "checks.cu");
    strcpy(record + 256, "token %d is outside a vocabulary of %d");
    *(uint64_t *)record = l->args.tag;
  }
}

// execute gives the kernel's fault, if any.
static int execute(const launch *l) {
  int fault = OK;
  switch (l->kernel) {
  case SAXPY: {
    int64_t n = (int64_t)l->shape[0] * l->shape[3];
    if (l->args.n < n) n = l->args.n;
    if (n <= 0 || (fault = touch(l->args.x, 4 * n)) || (fault = touch(l->args.y, 4 * n))) break;
    for (int64_t i = 0; i < n; i++) ((float *)l->args.y)[i] += l->args.a * ((float *)l->args.x)[i];
    break;
  }
  case STORE:
  case LATE_STORE:
    if (!(fault = touch(l->args.p, 4))) *(int *)l->args.p = 1;
    break;
  case PROGRESS:
    if (!(fault = touch(l->args.p, 4))) *(int *)l->args.p = l->args.value;
    break;
  case PICK:
    if (!(fault = touch(l->args.out, 4))) *(int *)l->args.out = l->args.v[15] + l->args.add;
    break;
  case GEOMETRY:
    if (!(fault = touch(l->args.p, sizeof l->shape))) memcpy((void *)l->args.p, l->shape, sizeof l->shape);
    break;
  case EMBED:
    embed(l);
    break;
  case CHECK_INDEX:
    return l->args.index < l->args.limit ? OK : ASSERT;
  case TRAP:
    return LAUNCH_FAILED;
  }
  return fault;
}

static void run(object *s, const launch *l) {
  if (l->earlier) run(s, l->earlier);
  if (RUNS(s)) devices[s->device].fault = execute(l);
}

// take copies as much of an argument as any kernel here reads.
static void take(launch *l, size_t offset, const void *from, size_t size) {
  size_t room = sizeof l->args - offset;
  memcpy((char *)&l->args + offset, from, size < room ? size : room);
}

static int take_pointers(launch *l, void **params) {
  const size_t *sizes = kernels[l->kernel].sizes;
  for (size_t i = 0; sizes[i]; i++) take(l, param_offset(l->kernel, i), params[i], sizes[i]);
  return OK;
}

static int take_buffer(launch *l, void **extra, int is_twin) {
  const void *buffer = NULL;
  const size_t *size = NULL;
  for (; extra[0]; extra += 2) {
    if (extra[0] == (void *)1) buffer = extra[1];
    else if (extra[0] == (void *)2) size = extra[1];
    else return INVALID_VALUE;
  }
  if (!buffer || !size) return INVALID_VALUE;
  size_t own = param_offset(l->kernel, 6);
  if (is_twin ? *size <= own : *size != own) return OUT_OF_RESOURCES;
  take(l, 0, buffer, own);
  return OK;
}

API cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, CUstream stream, void **params, void **extra) {
  LOCKED;
  ON_STREAM(s, stream);
  OBJECT(f, function, FUNCTION);
  NEED(f->device == s->device, INVALID_HANDLE);
  NEED(gx && gy && gz && gx <= INT32_MAX && gy <= 65535 && gz <= 65535, INVALID_VALUE);
  NEED(bx && by && bz && bz <= 64 && (double)bx * by * bz <= 1024 && shared <= f->max_shared, INVALID_VALUE);
  NEED(!params != !extra || (!params && !kernels[f->kernel].sizes[0]), INVALID_VALUE);
  launch l = {s->launches, f->kernel, {gx, gy, gz, bx, by, bz, shared}};
  int r = extra ? take_buffer(&l, extra, f->is_twin) : take_pointers(&l, params);
  NEED(r == OK, r);
  NEED(s->capture != CAPTURE_RUINED, CAPTURE_INVALIDATED);
  if (s->capture) s->launches = memcpy(malloc(sizeof l), &l, sizeof l);
  else run(s, &l);
  DONE;
}

// The whole device holds this many blocks of any kernel.
enum { RESIDENT = 8 };

static unsigned cluster_blocks(const CUlaunchConfig *c) {
  for (const CUlaunchAttribute *a = c->attrs; a < c->attrs + c->numAttrs; a++)
    if (a->id == 4) return a->value.clusterDim.x * a->value.clusterDim.y * a->value.clusterDim.z;
  return 1;
}

API cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **params, void **extra) {
  unsigned blocks = c->gridDimX * c->gridDimY * c->gridDimZ;
  if (blocks % cluster_blocks(c)) return RESULT(INVALID_CLUSTER_SIZE);
  for (const CUlaunchAttribute *a = c->attrs; a < c->attrs + c->numAttrs; a++)
    if (a->id == 2 && a->value.cooperative && blocks > RESIDENT) return RESULT(TOO_LARGE);
  return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                        c->sharedMemBytes, c->hStream, params, extra);
}

API cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
  LOCKED;
  OBJECT(f, function, FUNCTION);
  *blocks = threads <= 1024 && shared <= f->max_shared ? RESIDENT / 4 : 0;
  DONE;
}

API cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *c) {
  LOCKED;
  OBJECT(f, function, FUNCTION);
  *clusters = c->sharedMemBytes <= f->max_shared ? RESIDENT / cluster_blocks(c) : 0;
  DONE;
}

API cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value) {
  *(uint64_t *)value = 0; // No graph here can allocate.
  return RESULT(device < 0 || device >= DEVICES ? INVALID_DEVICE : attribute == 2 ? OK : INVALID_VALUE);
}

API cuDeviceGraphMemTrim(CUdevice device) { return RESULT(device < 0 || device >= DEVICES ? INVALID_DEVICE : OK); }

API cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  LOCKED;
  OBJECT(s, stream, STREAM);
  NEED((unsigned)mode <= 2, INVALID_VALUE);
  NEED(!s->capture, ILLEGAL_STATE);
  s->capture = CAPTURING;
  DONE;
}

API cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, void *id, void *graph, void **nodes, size_t *count) {
  LOCKED;
  OBJECT(s, stream, STREAM);
  NEED(!id && !graph, INVALID_VALUE);
  *status = s->capture, *nodes = &s->launches, *count = s->launches != NULL;
  DONE;
}

API cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  LOCKED;
  OBJECT(s, stream, STREAM);
  NEED(s->capture, ILLEGAL_STATE);
  *graph = s->capture == CAPTURING ? create((object){GRAPH, s->device, .launches = s->launches}) : NULL;
  s->capture = NOT_CAPTURING;
  s->launches = NULL;
  return RESULT(*graph ? OK : CAPTURE_INVALIDATED);
}

API cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  LOCKED;
  OBJECT(g, graph, GRAPH);
  size_t n = 0;
  for (launch *l = g->launches; l; l = l->earlier, n++)
    if (nodes && n < *count) nodes[n] = (CUgraphNode)l;
  *count = n;
  DONE;
}

API cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  *type = 0;
  return RESULT(node ? OK : INVALID_VALUE);
}

API cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
  LOCKED;
  OBJECT(g, graph, GRAPH);
  NEED(flags == 0, INVALID_VALUE);
  *exec = create((object){GRAPH_EXEC, g->device, .launches = g->launches});
  DONE;
}

API cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  OBJECT(g, exec, GRAPH_EXEC);
  if (g->launches) run(s, g->launches);
  DONE;
}

API cuGraphExecDestroy(CUgraphExec exec) {
  LOCKED;
  OBJECT(g, exec, GRAPH_EXEC);
  g->kind = DEAD;
  DONE;
}

API cuGraphDestroy(CUgraph graph) {
  LOCKED;
  OBJECT(g, graph, GRAPH);
  g->kind = DEAD;
  DONE;
}
