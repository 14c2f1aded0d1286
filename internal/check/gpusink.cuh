// gpusink.cuh lets a kernel fail its own launch, and leave the device alive.
//
//   __global__ void embed(gpusink::Check check, const int *ids, int vocab, ...) {
//     int id = ids[i];
//     if (!GPUSINK_CHECK(check, id >= 0 && id < vocab, "token %d is outside a vocabulary of %d", id, vocab)) id = 0;
//
// The launch passes cuda.Check() for that parameter. This file needs no other, and compiles with nvcc
// and with NVRTC 11.2 or later. The layouts are a stored format: see docs/checks.md in gpusink.
#ifndef GPUSINK_CUH
#define GPUSINK_CUH

// GPUSINK_CHECK(check, condition, format, values...) is the condition's truth. If that is false, the
// launch fails at its next synchronization point, and the kernel goes on. The format is printf's, and
// takes up to eight integers, floats or pointers, which are evaluated only on failure.
#define GPUSINK_CHECK(check, condition, ...) \
  ((condition) ? true : (::gpusink::detail::fail((check), __FILE__, __LINE__, __VA_ARGS__), false))

// GPUSINK_CHECK_FATAL is for a kernel that cannot go on. It records the failure and traps, which
// poisons the device.
#define GPUSINK_CHECK_FATAL(check, condition, ...) \
  ((condition) ? (void)0 : ::gpusink::detail::die((check), __FILE__, __LINE__, __VA_ARGS__))

namespace gpusink {

// Check is a kernel's parameter. Pass it on to device functions by value.
struct Check {
  unsigned long long claims;   // This is the address of three words in device memory.
  unsigned long long records;  // This is the address of two Records in host memory.
  unsigned long long tag;      // It differs for each launch that uses those.
  unsigned int piece;          // This is the launch's place in its graph, or 0.
  unsigned int indirect;       // If it is 1, claims is the address of a Check with the first three fields.
};

namespace detail {

typedef unsigned long long Word;

struct Record {
  Word tag;
  unsigned int version, piece, later, line, block[3], thread[3];
  unsigned char kinds[8];
  Word values[8];
  char file[136], format[256];
};

static_assert(sizeof(Check) == 32 && sizeof(Record) == 512, "gpusink reads these layouts");

enum { kVersion = 1, kSigned = 1, kUnsigned = 2, kFloat = 3 };

struct Value {
  unsigned char kind;
  Word bits;
};

// Narrower types are promoted to one of these, as they are for printf.
static __device__ __forceinline__ Value value(int v) { return Value{kSigned, (Word)(long long)v}; }
static __device__ __forceinline__ Value value(long v) { return Value{kSigned, (Word)(long long)v}; }
static __device__ __forceinline__ Value value(long long v) { return Value{kSigned, (Word)v}; }
static __device__ __forceinline__ Value value(unsigned int v) { return Value{kUnsigned, v}; }
static __device__ __forceinline__ Value value(unsigned long v) { return Value{kUnsigned, v}; }
static __device__ __forceinline__ Value value(unsigned long long v) { return Value{kUnsigned, v}; }
static __device__ __forceinline__ Value value(double v) { return Value{kFloat, (Word)__double_as_longlong(v)}; }
static __device__ __forceinline__ Value value(const volatile void *v) { return Value{kUnsigned, (Word)v}; }

static __device__ __forceinline__ void put(volatile Record *r, int i) {
  for (; i < 8; i++) r->kinds[i] = 0;
}

template <class First, class... Rest>
static __device__ __forceinline__ void put(volatile Record *r, int i, First first, Rest... rest) {
  Value v = value(first);
  r->kinds[i] = v.kind;
  r->values[i] = v.bits;
  put(r, i + 1, rest...);
}

// Text that fills its field has no NUL, which tells the reader that it may have been cut.
static __device__ __forceinline__ void copy(volatile char *to, int room, const char *text) {
#pragma unroll 1
  for (int i = 0; i < room && (to[i] = text[i], text[i] != 0); i++) {
  }
}

static __device__ __forceinline__ Check resolve(Check check) {
  if (check.indirect) {
    const volatile Check *replay = (const volatile Check *)check.claims;
    check.claims = replay->claims, check.records = replay->records, check.tag = replay->tag;
  }
  return check;
}

// record reports whether this thread was the launch's first to fail in that way. The claim is in
// device memory, since an atomic in host memory is a thousand times slower.
template <class... Values>
static __device__ __forceinline__ bool record(Check check, int which, const char *file, int line, const char *format, Values... values) {
  static_assert(sizeof...(Values) <= 8, "a gpusink check takes at most eight values");
  Word *claim = (Word *)check.claims + which, mine = check.tag + ((Word)check.piece << 40);
  if (*(volatile Word *)claim == mine || atomicExch(claim, mine) == mine) return false;

  volatile Record *r = (volatile Record *)check.records + which;
  if (r->tag == check.tag) {  // An earlier piece of this replay has the record.
    r->later = r->later + 1;
  } else {
    r->version = kVersion, r->piece = check.piece, r->later = 0, r->line = line;
    r->block[0] = blockIdx.x, r->block[1] = blockIdx.y, r->block[2] = blockIdx.z;
    r->thread[0] = threadIdx.x, r->thread[1] = threadIdx.y, r->thread[2] = threadIdx.z;
    put(r, 0, values...);
    const char *end = file;
    while (*end) end++;
    copy(r->file, sizeof r->file, end - file > (int)sizeof r->file ? end - sizeof r->file : file);
    copy(r->format, sizeof r->format, format);
    __threadfence_system();
    r->tag = check.tag;
  }
  __threadfence_system();
  return true;
}

template <class... Values>
static __device__ __noinline__ void fail(Check check, const char *file, int line, const char *format, Values... values) {
  record(resolve(check), 0, file, line, format, values...);
}

// A trap stops the thread that is writing the record too, so the others wait for it, though not for ever.
template <class... Values>
static __device__ __noinline__ void die(Check check, const char *file, int line, const char *format, Values... values) {
  check = resolve(check);
  volatile Word *written = (volatile Word *)check.claims + 2;
  if (record(check, 1, file, line, format, values...)) *written = check.tag;
  for (long long start = clock64(); *written != check.tag && clock64() - start < (1ll << 28);) {
  }
  __trap();
}

}  // namespace detail
}  // namespace gpusink

#endif
