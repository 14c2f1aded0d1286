package nccl

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

// fakeSource logs its calls as the C compiler decodes them.
const fakeSource = `
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct { char bytes[128]; } Id;
typedef struct { size_t size; unsigned magic, version; int blocking, cga, least, most; const char *net; } Config;
typedef struct { int rank, size, pending; } Comm;

static Comm only;
static char calls[4096];
#define LOG(...) snprintf(calls + strlen(calls), sizeof calls - strlen(calls), __VA_ARGS__)
const char *fakeCalls(void) { return calls; }

static __thread int depth;
int ncclGetVersion(int *version) { *version = 22803; return 0; }
int ncclGroupStart(void) { depth++; return 0; }
int ncclGroupEnd(void) { return depth ? (depth--, 0) : 5; }

int ncclGetUniqueId(Id *id) {
  for (int i = 0; i < 128; i++) id->bytes[i] = 255 - i;
  return 0;
}
int ncclCommInitRankConfig(Comm **comm, int size, Id id, int rank, Config *c) {
  Id want;
  ncclGetUniqueId(&want);
  if (memcmp(&id, &want, sizeof id)) return 4;
  if (c->size != sizeof *c || c->magic != 0xcafebeef || c->version < 21400 || c->blocking) return 5;
  if (c->cga != INT_MIN || c->least != INT_MIN || c->most != INT_MIN || c->net) return 5;
  LOG("join %d of %d\n", rank, size);
  only = (Comm){rank, size, 3};
  *comm = &only;
  return 7;
}
int ncclCommGetAsyncError(Comm *c, int *state) { *state = c->pending && c->pending-- ? 7 : 0; return 0; }
int ncclCommUserRank(Comm *c, int *rank) { *rank = c->rank; return 0; }
int ncclCommCount(Comm *c, int *size) { *size = c->size; return 0; }
int ncclCommCuDevice(Comm *c, int *device) { *device = 0; return 0; }
int ncclAllReduce(void *from, void *to, size_t n, int type, int op, Comm *c, void *stream) {
  if (c->pending) return 5;
  LOG("reduce %zx %zx n=%zu type=%d op=%d %zx\n", (size_t)from, (size_t)to, n, type, op, (size_t)stream);
  c->pending = 2;
  return 7;
}
int ncclBroadcast(void *from, void *to, size_t n, int type, int root, Comm *c, void *stream) {
  LOG("broadcast %zx %zx n=%zu type=%d root=%d %zx\n", (size_t)from, (size_t)to, n, type, root, (size_t)stream);
  return c == &only ? 0 : 4;
}
int ncclCommFinalize(Comm *c) { LOG("finalize\n"); c->pending = 2; return 7; }
int ncclCommDestroy(Comm *c) { LOG("destroy\n"); return c->pending ? 5 : 0; }
int ncclCommAbort(Comm *c) { LOG("abort\n"); return 0; }
const char *ncclGetLastError(Comm *c) { return "the last words\n"; }
`

// onFake gives a simulated device with the real binding, and the log of its calls.
func onFake(t *testing.T) (r *rig, calls func() []string) {
	r = onSimulated(t)
	path := fakecuda.Library(t, "libnccl.so.2", fakeSource)
	t.Setenv(libraryVariable, path)
	log := must(dl.Open(path))(r).Symbol("fakeCalls")
	return r, func() []string {
		f := dl.NewFrame()
		defer f.Release()
		return strings.Split(strings.TrimSpace(dl.String(f.CallWord(log))), "\n")
	}
}

func reduceOf[T Number](r *rig, c *Comm, op Op) string {
	dst, src := cuda.AllocOn[T](r.s, 5), cuda.Upload(r.s, make([]T, 5))
	AllReduce(c, r.s, dst, src, op)
	return fmt.Sprintf("reduce %x %x n=5", src.Addr(), dst.Addr())
}

func TestTheBindingPassesWhatCExpects(t *testing.T) {
	r, calls := onFake(t)
	c := must(Join(r.ctx, r.dev, must(NewID())(r), 3, 5))(r)
	var handle, native uintptr
	c.Run(r.s, "look", func(comm uintptr, n cuda.Native) int { handle, native = comm, n.Stream; return 0 })
	borrowed := must(Borrow(r.dev, handle, func() error { return nil }, nil))(r)
	assert.Equal(t, []int{3, 5}, []int{borrowed.Rank(), borrowed.Size()})

	type weight float32
	want := []string{"join 3 of 5"}
	for kind, reduce := range []func(*rig, *Comm, Op) string{
		reduceOf[int8], reduceOf[uint8], reduceOf[int32], reduceOf[uint32], reduceOf[int64], reduceOf[uint64],
		reduceOf[cuda.Float16], reduceOf[weight], reduceOf[float64], reduceOf[cuda.BFloat16],
	} {
		op := []Op{Sum, Product, Max, Min, Average}[kind%5]
		want = append(want, fmt.Sprintf("%s type=%d op=%d %x", reduce(r, c, op), kind, kind%5, native))
	}
	pairs := cuda.AllocOn[[2]int16](r.s, 3)
	Broadcast(c, r.s, pairs, 4)
	want = append(want, fmt.Sprintf("broadcast %x %[1]x n=12 type=1 root=4 %x", pairs.Addr(), native), "finalize", "destroy")
	require.NoError(t, r.dev.Shutdown(r.ctx))
	all := calls()
	verdict := func(call string) bool {
		return strings.Contains(call, fmt.Sprintf("n=1 type=%d op=%d", typeUint32, Max))
	}
	assert.Equal(t, want, slices.DeleteFunc(slices.Clone(all), verdict))
	assert.Len(t, all, len(want)+11, "each collective is followed by its verdict")
}

func TestEveryByteOfTheIDArrives(t *testing.T) {
	r, _ := onFake(t)
	for i := range len(ID{}) {
		id := must(NewID())(r)
		id[i]++
		_, err := Join(r.ctx, r.dev, id, 0, 2)
		require.Equal(t, &Error{Op: "join as rank 0 of 2", Code: 4, Message: "the last words"}, err, "byte %d", i)
	}
}

func TestAMissingLibraryIsItsOwnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libnccl.so.2")
	t.Setenv(libraryVariable, path)
	_, err := NewID()
	assert.Equal(t, []string{path}, as[*LibraryError](t, err).Tried)
	assert.ErrorContains(t, err, "GPUSINK_LIBNCCL is set, so nothing else was tried\n  see gpusink/docs/troubleshooting.md#nccl-library-not-found")
}

func TestAnOldLibraryIsRefused(t *testing.T) {
	t.Setenv(libraryVariable, fakecuda.Library(t, "libnccl.so.2", fakeSource, "-DncclCommFinalize=other"))
	_, err := NewID()
	assert.ErrorContains(t, as[*LibraryError](t, err), "not NCCL 2.14 or later: it lacks ncclCommFinalize")
}
