package libcuda

import (
	"encoding/binary"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

// The fake reads only declarations.
const ptx = `.version 7.0
.visible .global .align 4 .b8 table[24];
.entry noop() .entry saxpy() .entry store() .entry geometry()
` + "\x00"

// gpu is the last device of a new fake driver, current on the test's thread.
type gpu struct {
	*library
	t      testing.TB
	device driver.Device
	ctx    driver.Context
	stream driver.Stream
	module driver.Module
}

func newGPU(t testing.TB, o fakecuda.Options) *gpu {
	t.Helper()
	lib, err := load([]string{fakecuda.Build(t, o)})
	require.NoError(t, err)
	g := &gpu{library: lib, t: t}
	g.device = must(lib.DeviceGet(must(lib.DeviceGetCount())(t) - 1))(t)
	g.ctx = must(lib.PrimaryCtxRetain(g.device))(t)
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	g.ok(lib.CtxPushCurrent(g.ctx))
	g.stream = must(lib.StreamCreate())(t)
	module, log, r := lib.ModuleLoad([]byte(ptx))
	g.ok(r)
	require.Empty(t, log)
	g.module = module
	return g
}

func must[T any](v T, r driver.Result) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.Equal(t, driver.Success, r)
		return v
	}
}

func result[T any](_ T, r driver.Result) driver.Result { return r }

func (g *gpu) ok(r driver.Result) {
	g.t.Helper()
	require.Equal(g.t, driver.Success, r)
}

func (g *gpu) host(bytes int64) (driver.Ptr, []byte) {
	g.t.Helper()
	p, b, r := g.MemHostAlloc(bytes)
	g.ok(r)
	require.Len(g.t, b, int(bytes))
	clear(b)
	return p, b
}

// launch prepares one thread of a kernel whose arguments pack into words.
func (g *gpu) launch(kernel string, words ...uint64) *driver.Launch {
	g.t.Helper()
	one := [3]uint32{1, 1, 1}
	l := &driver.Launch{Function: must(g.ModuleGetFunction(g.module, kernel))(g.t), Grid: one, Block: one, Stream: g.stream}
	for _, w := range words {
		l.Params = binary.LittleEndian.AppendUint64(l.Params, w)
	}
	return l
}
