package dl_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

const functions = `
long dirty(int r) { return 0x1234567800000000 | (unsigned)r; }
const char *echo(const char *s) { return s; }
int outputs(int *i, float *f, long *l) { *i = -7; *f = 1.5; *l += 1L << 40; return 0; }
long digits(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {
  long all[] = {a, b, c, d, e, f, g, h, i, j, k}, n = 0;
  for (int x = 0; x < 11; x++) n = n * 16 + all[x];
  return n;
}
int weigh(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k,
          long l, long m, long n, long o, long p, long q, long r, long s, long t, long u, long v) {
  long all[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v}, sum = 0;
  for (int x = 0; x < 22; x++) sum += (x + 1) * all[x];
  return sum;
}
int misaligned(void) { return (long)__builtin_frame_address(0) % 16; }
int write_after(long (*back)(long, long, long), int *p) { *p = back(1, 2, 3); return 0; }
`

func open(t testing.TB) *dl.Library {
	t.Helper()
	lib, err := dl.Open(fakecuda.Library(t, "libfunctions.so", functions))
	require.NoError(t, err)
	return lib
}

func TestCalls(t *testing.T) {
	lib := open(t)
	assert.Equal(t, int32(700), dl.Call(lib.Symbol("dirty"), 700))
	f := dl.NewFrame()
	defer f.Release()
	assert.Equal(t, uint64(0x123456789ab), uint64(f.CallWord(lib.Symbol("digits"), 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)))
	require.Zero(t, f.Call(lib.Symbol("outputs"), f.Out(0), f.Out(1), f.In(2, 5)))
	assert.Equal(t, int32(-7), f.Int32(0))
	assert.Equal(t, float32(1.5), f.Float32(1))
	assert.Equal(t, uint64(1<<40+5), f.Word(2))
	for _, s := range []string{"", "naïve"} {
		assert.Equal(t, s, dl.String(f.CallWord(lib.Symbol("echo"), f.CString(s))))
	}
	assert.Empty(t, dl.String(0))
	assert.Equal(t, "one", dl.StringIn([]byte("one\x00two")))
	assert.Equal(t, "endless", dl.StringIn([]byte("endless")))
}

func TestACallPassesEveryArgumentInItsPlace(t *testing.T) {
	lib := open(t)
	for place := range dl.MaxArgs {
		args := make([]uintptr, dl.MaxArgs)
		args[place] = 1000
		assert.EqualValues(t, 1000*(place+1), dl.Call(lib.Symbol("weigh"), args...))
	}
	assert.Zero(t, dl.Call(lib.Symbol("misaligned")))
}

func TestASeriesMakesEveryCallThoughTheStackMoves(t *testing.T) {
	lib := open(t)
	back, err := dl.NewCallback(func(_, _, _ uintptr) uintptr { growStack(1000); return 9 })
	require.NoError(t, err)
	f := dl.NewFrame()
	defer f.Release()
	calls := f.Series(4)
	calls[0].Set(lib.Symbol("dirty"), 700, 0)
	calls[1].Set(lib.Symbol("write_after"), back, f.Out(0))
	calls[2].Set(lib.Symbol("misaligned"), 0, 0)
	calls[3].Set(lib.Symbol("dirty"), 201, 0)
	dl.CallSeries(calls)
	assert.Equal(t, []int32{700, 0, 0, 201, 9}, []int32{calls[0].Result, calls[1].Result, calls[2].Result, calls[3].Result, f.Int32(0)})
}

func growStack(depth int) byte {
	var pad [1024]byte
	if depth > 0 {
		pad[depth] = growStack(depth - 1)
	}
	return pad[depth]
}

func TestRefSurvivesAStackMove(t *testing.T) {
	lib := open(t)
	back, err := dl.NewCallback(func(a, b, c uintptr) uintptr {
		growStack(1000)
		runtime.GC()
		return 100*a + 10*b + c
	})
	require.NoError(t, err)
	f := dl.NewFrame()
	defer f.Release()
	var local int32
	f.Call(lib.Symbol("write_after"), back, dl.Ref(f, &local))
	assert.Equal(t, int32(123), local)
}

// BenchmarkCall is the cost of reaching C: the function does nothing.
func BenchmarkCall(b *testing.B) {
	fn := open(b).Symbol("dirty")
	b.ReportAllocs()
	for b.Loop() {
		dl.Call(fn, 0)
	}
}
