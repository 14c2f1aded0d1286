// Memory, pools and copies. Device memory is the C heap.

enum place { ANYWHERE, ON_DEVICE, ON_HOST };

typedef struct {
  CUdeviceptr base;
  size_t size;
  enum place place;
  int device;
  object *pool;
} block;

static void *blocks; // a search tree, in which blocks that overlap are equal

static int compare_blocks(const void *left, const void *right) {
  const block *a = left, *b = right;
  return a->base < b->base ? -(b->base - a->base >= a->size) : a->base - b->base >= b->size;
}

// holding gives the block that holds all of a range.
static block *holding(CUdeviceptr p, size_t size, enum place place) {
  block **node = tfind(&(block){p, 1}, &blocks, compare_blocks);
  block *b = node ? *node : NULL;
  return b && size <= b->size - (p - b->base) && (!place || b->place == place) ? b : NULL;
}

static int allocate(CUdeviceptr *p, block b) {
  void *bytes;
  size_t used = b.place == ON_DEVICE ? devices[b.device].used : 0;
  if (b.size == 0) return INVALID_VALUE;
  if (b.size > total_memory - used || posix_memalign(&bytes, 256, b.size)) return OUT_OF_MEMORY;
  if (b.place == ON_DEVICE) devices[b.device].used += b.size;
  if (b.pool && (b.pool->used += b.size) > b.pool->reserved) b.pool->reserved = b.pool->used;
  *p = b.base = (uintptr_t)bytes;
  tsearch(memcpy(malloc(sizeof b), &b, sizeof b), &blocks, compare_blocks);
  return OK;
}

static int release(CUdeviceptr p, enum place place) {
  block *b = holding(p, 1, place);
  if (!b || b->base != p) return INVALID_VALUE;
  if (devices[b->device].sticky) return devices[b->device].sticky;
  if (place == ON_DEVICE) devices[b->device].used -= b->size;
  if (b->pool) b->pool->used -= b->size;
  tdelete(b, &blocks, compare_blocks);
  free((void *)p);
  free(b);
  return OK;
}

API cuMemGetInfo_v2(size_t *available, size_t *total) {
  LOCKED;
  CURRENT(d);
  *available = total_memory - devices[d].used;
  *total = total_memory;
  DONE;
}

API cuMemAlloc_v2(CUdeviceptr *p, size_t size) {
  LOCKED;
  CURRENT(d);
  NEED_OR_LOG(size, "Requested 0 byte allocation");
  return RESULT(allocate(p, (block){0, size, ON_DEVICE, d}));
}

API cuMemFree_v2(CUdeviceptr p) {
  LOCKED;
  return RESULT(release(p, ON_DEVICE));
}

API cuMemHostAlloc(void **p, size_t size, unsigned flags) {
  LOCKED;
  CURRENT(d);
  NEED(flags == 3, INVALID_VALUE); // only portable and mapped memory is modelled
  CUdeviceptr address = 0;
  int r = allocate(&address, (block){0, size, ON_HOST, d});
  *p = (void *)address;
  return RESULT(r);
}

API cuMemFreeHost(void *p) {
  LOCKED;
  return RESULT(release((uintptr_t)p, ON_HOST));
}

API cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props) {
  LOCKED;
  NEED(props->allocType == 1 && props->handleTypes == 0 && props->location.type == 1, INVALID_VALUE);
  for (size_t i = 16; i < sizeof *props; i++) NEED(((const char *)props)[i] == 0, INVALID_VALUE);
  DEVICE(props->location.id);
  HEALTHY(props->location.id);
  *pool = create((object){POOL, props->location.id});
  DONE;
}

API cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute a, void *value) {
  LOCKED;
  OBJECT(pool, handle, POOL);
  NEED(a == 4, INVALID_VALUE);
  pool->threshold = *(uint64_t *)value;
  DONE;
}

API cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute a, void *value) {
  LOCKED;
  OBJECT(pool, handle, POOL);
  NEED(a == 4 || a == 5 || a == 7, INVALID_VALUE);
  *(uint64_t *)value = a == 4 ? pool->threshold : a == 5 ? pool->reserved : pool->used;
  DONE;
}

API cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  LOCKED;
  OBJECT(pool, handle, POOL);
  if (keep < pool->reserved) pool->reserved = keep > pool->used ? keep : pool->used;
  DONE;
}

API cuMemPoolDestroy(CUmemoryPool handle) {
  LOCKED;
  OBJECT(pool, handle, POOL);
  pool->kind = DEAD;
  DONE;
}

API cuMemAllocFromPoolAsync(CUdeviceptr *p, size_t size, CUmemoryPool handle, CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  OBJECT(pool, handle, POOL);
  *p = 0;
  return RESULT(size ? allocate(p, (block){0, size, ON_DEVICE, pool->device, pool}) : OK);
}

API cuMemFreeAsync(CUdeviceptr p, CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  return RESULT(p ? release(p, ON_DEVICE) : OK);
}

static API copy(CUdeviceptr dst, enum place to, CUdeviceptr src, enum place from, size_t size, CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  NEED(!size || (holding(dst, size, to) && holding(src, size, from)), INVALID_VALUE);
  if (size && RUNS(s)) memmove((void *)dst, (void *)src, size);
  DONE;
}

API cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
  return copy(dst, ANYWHERE, (uintptr_t)src, ON_HOST, size, stream);
}

API cuMemcpyDtoHAsync_v2(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy((uintptr_t)dst, ON_HOST, src, ANYWHERE, size, stream);
}

API cuMemcpyDtoDAsync_v2(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(dst, ANYWHERE, src, ANYWHERE, size, stream);
}

static API fill(CUdeviceptr dst, uint32_t value, size_t width, size_t count, CUstream stream) {
  LOCKED;
  ON_STREAM(s, stream);
  NEED(!count || (count <= total_memory && dst % width == 0 && holding(dst, count * width, ANYWHERE)), INVALID_VALUE);
  for (size_t i = 0; i < count && RUNS(s); i++) memcpy((char *)dst + i * width, &value, width);
  DONE;
}

API cuMemsetD8Async(CUdeviceptr p, unsigned char v, size_t n, CUstream s) { return fill(p, v, 1, n, s); }
API cuMemsetD16Async(CUdeviceptr p, unsigned short v, size_t n, CUstream s) { return fill(p, v, 2, n, s); }
API cuMemsetD32Async(CUdeviceptr p, unsigned v, size_t n, CUstream s) { return fill(p, v, 4, n, s); }

API cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr p, cuuint32_t value, unsigned flags) {
  static _Atomic int64_t calls;
  NEED(flags == 0 && ++calls != REFUSED_WRITE, INVALID_VALUE);
  return fill(p, value, 4, 1, stream);
}

// Work here runs as it is queued, so nothing can wait.
API cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr p, cuuint32_t value, unsigned flags) {
  NEED(stream && p && flags == 0 && *(cuuint32_t *)p >= value, INVALID_VALUE);
  return OK;
}
