// Reserved addresses, memory that is mapped into them, and what is known of an address.

static void *reservations; // a search tree like blocks

static block *reservation(CUdeviceptr p) {
  block **node = tfind(&(block){p, 1}, &reservations, compare_blocks);
  return node ? *node : NULL;
}

API cuMemAddressReserve(CUdeviceptr *p, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
  LOCKED;
  void *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  NEED(start != MAP_FAILED, OUT_OF_MEMORY);
  block b = {*p = (uintptr_t)start, size};
  tsearch(memcpy(malloc(sizeof b), &b, sizeof b), &reservations, compare_blocks);
  DONE;
}

API cuMemCreate(CUmemGenericAllocationHandle *memory, size_t size, const CUmemAllocationProp *props, unsigned long long flags) {
  *memory = size;
  DONE;
}

API cuMemMap(CUdeviceptr p, size_t size, size_t offset, CUmemGenericAllocationHandle memory, unsigned long long flags) {
  LOCKED;
  CURRENT(d);
  NEED(size == memory && reservation(p) && reservation(p) == reservation(p + size - 1), INVALID_VALUE);
  block b = {p, size, ON_DEVICE, d};
  tsearch(memcpy(malloc(sizeof b), &b, sizeof b), &blocks, compare_blocks);
  DONE;
}

API cuMemSetAccess(CUdeviceptr p, size_t size, const CUmemAccessDesc *access, size_t count) {
  return RESULT(mprotect((void *)p, size, PROT_READ | PROT_WRITE) ? INVALID_VALUE : OK);
}

// As on hardware, the range of reserved memory is its whole reservation.
API cuPointerGetAttribute(void *value, CUpointer_attribute a, CUdeviceptr p) {
  LOCKED;
  block *mapped = holding(p, 1, ANYWHERE), *range = reservation(p) ? reservation(p) : mapped;
  NEED(range, INVALID_VALUE);
  if (a == 9) *(int *)value = mapped ? mapped->device : 0;
  else if (a == 11) *(CUdeviceptr *)value = range->base;
  else if (a == 12) *(size_t *)value = range->size;
  else if (a == 13) *(char *)value = mapped != NULL;
  else return RESULT(INVALID_VALUE);
  DONE;
}

// This knows only device memory, which is all that cuda.h promises.
API cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr p) {
  LOCKED;
  CURRENT(d);
  block *b = holding(p, 1, ON_DEVICE);
  NEED(b, NOT_FOUND);
  *base = b->base;
  *size = b->size;
  DONE;
}
