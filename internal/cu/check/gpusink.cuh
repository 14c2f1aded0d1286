// gpusink.cuh lets a kernel fail its own launch, and leave the device alive.
//
//   __global__ void embed(gpusink::Check check, const int *ids, int vocab, ...) {
//     int id = ids[i];
//     if (!GPUSINK_CHECK(check, id >= 0 && id < vocab, "token %d is outside a vocabulary of %d", id, vocab)) id = 0;
//
// The launch passes cuda.Check() for that parameter. This file needs no other, and compiles with nvcc
// and with NVRTC 11.2 or later, whose default dialect is C++03. The layouts are a stored format: see docs/reference/formats.md in gpusink.
#ifndef GPUSINK_CUH
#define GPUSINK_CUH

// GPUSINK_CHECK(check, condition, format, values...) is the condition's truth. If that is false, the
// launch fails at its next synchronization point, and the kernel goes on. The format is printf's, and
// takes up to eight integers, floats or pointers, which are evaluated only on failure. It takes no strings.
#define GPUSINK_CHECK(check, condition, ...) \
  ((condition) ? true : (::gpusink::detail::fail<false>((check), __FILE__, __LINE__, __VA_ARGS__), false))

// GPUSINK_CHECK_FATAL is for a kernel that cannot go on. It records the failure and traps, which
// poisons the device.
#define GPUSINK_CHECK_FATAL(check, condition, ...) \
  ((condition) ? (void)0 : ::gpusink::detail::fail<true>((check), __FILE__, __LINE__, __VA_ARGS__))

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
  Word kinds, values[8];  // Each value's kind is one byte.
  char file[136], format[256];
};

typedef char gpusink_reads_these_layouts[sizeof(Check) == 32 && sizeof(Record) == 512 ? 1 : -1];

enum { kVersion = 1, kSigned = 1, kUnsigned = 2, kFloat = 3 };

// The host could print only a string's address, so a pointer to characters does not compile.
template <class T> struct Pointee { enum { a_check_takes_no_strings_so_cast_to_void_for_the_address = kUnsigned }; };
template <> struct Pointee<char> {};
template <> struct Pointee<wchar_t> {};

// Narrower types are promoted to one of these, as they are for printf.
struct Value {
  Word kind, bits;
  __device__ Value() : kind(0), bits(0) {}
  __device__ Value(int v) : kind(kSigned), bits((long long)v) {}
  __device__ Value(long v) : kind(kSigned), bits((long long)v) {}
  __device__ Value(long long v) : kind(kSigned), bits(v) {}
  __device__ Value(unsigned int v) : kind(kUnsigned), bits(v) {}
  __device__ Value(unsigned long v) : kind(kUnsigned), bits(v) {}
  __device__ Value(unsigned long long v) : kind(kUnsigned), bits(v) {}
  __device__ Value(double v) : kind(kFloat), bits(__double_as_longlong(v)) {}
  __device__ Value(const volatile void *v) : kind(kUnsigned), bits((Word)v) {}
  template <class T>
  __device__ Value(const volatile T *v) : kind(Pointee<T>::a_check_takes_no_strings_so_cast_to_void_for_the_address), bits((Word)v) {}
};

// A Failure is passed by address, so that the path of a failure costs a kernel few registers.
struct Failure {
  const char *file, *format;
  int line;
  Word kinds, values[8];
};

// Text that fills its field has no NUL, which tells the reader that it may have been cut.
static __device__ __forceinline__ void copy(volatile char *to, int room, const char *text) {
#pragma unroll 1
  for (int i = 0; i < room && (to[i] = text[i], text[i] != 0); i++) {
  }
}

static __device__ __forceinline__ void write(volatile Record *r, const Check &check, const Failure *f) {
  r->version = kVersion, r->piece = check.piece, r->later = 0, r->line = f->line;
  r->block[0] = blockIdx.x, r->block[1] = blockIdx.y, r->block[2] = blockIdx.z;
  r->thread[0] = threadIdx.x, r->thread[1] = threadIdx.y, r->thread[2] = threadIdx.z;
  r->kinds = f->kinds;
#pragma unroll 1
  for (int i = 0; i < 8; i++) r->values[i] = f->values[i];
  const char *end = f->file;
  while (*end) end++;
  copy(r->file, sizeof r->file, end - f->file > (int)sizeof r->file ? end - sizeof r->file : f->file);
  copy(r->format, sizeof r->format, f->format);
  __threadfence_system();
  r->tag = check.tag;
}

template <bool fatal>
static __device__ __noinline__ void record(Check check, const Failure *f) {
  if (check.indirect) {
    const volatile Check *replay = (const volatile Check *)check.claims;
    check.claims = replay->claims, check.records = replay->records, check.tag = replay->tag;
  }
  // The first thread to fail claims the record. The claim is in device memory, since an atomic
  // in host memory is a thousand times slower.
  volatile Word *claims = (volatile Word *)check.claims;
  Word mine = check.tag + ((Word)check.piece << 40);
  if (claims[fatal] != mine && atomicExch((Word *)check.claims + fatal, mine) != mine) {
    volatile Record *r = (volatile Record *)check.records + fatal;
    if (r->tag == check.tag) {
      r->later = r->later + 1;  // An earlier piece of this replay has the record.
    } else {
      write(r, check, f);
    }
    __threadfence_system();
    if (fatal) claims[2] = check.tag;
  }
  if (fatal) {
    // A trap stops the thread that is writing too, so the others wait for it, though not for ever.
    for (long long start = clock64(); claims[2] != check.tag && clock64() - start < (1ll << 28);) {
    }
    __trap();
  }
}

template <bool fatal>
static __device__ __forceinline__ void fail(Check check, const char *file, int line, const char *format,
                                            Value a = Value(), Value b = Value(), Value c = Value(), Value d = Value(),
                                            Value e = Value(), Value f = Value(), Value g = Value(), Value h = Value()) {
  Word kinds = a.kind | b.kind << 8 | c.kind << 16 | d.kind << 24 | e.kind << 32 | f.kind << 40 | g.kind << 48 | h.kind << 56;
  Failure failure = {file, format, line, kinds, {a.bits, b.bits, c.bits, d.bits, e.bits, f.bits, g.bits, h.bits}};
  record<fatal>(check, &failure);
}

}  // namespace detail
}  // namespace gpusink

#endif
