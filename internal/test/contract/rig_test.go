package contract

import (
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// gateLimit ends a gate that a broken case never opens.
const gateLimit = 5 * time.Second

var kernelNames = []string{
	"noop", "saxpy", "spin", "store", "late_store", "check_index", "trap",
	"scale", "affine", "half_to_float", "reverse", "gather", "bump", "gate",
}

// rig is device 0 with its context current on the test's thread, the kernels
// loaded, and two streams. What its methods make is released when the test ends.
type rig struct {
	driver.Driver
	t         *testing.T
	dev       driver.Device
	ctx       driver.Context
	module    driver.Module
	functions map[string]driver.Function
	s, other  driver.Stream
	// poisoned turns the cleanup off: nothing can be released after a fault.
	poisoned bool
}

func newRig(t *testing.T, d driver.Driver) *rig {
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	g := &rig{Driver: d, t: t, functions: map[string]driver.Function{}}
	var r driver.Result
	g.dev, r = d.DeviceGet(0)
	g.ok(r)
	g.ctx, r = d.PrimaryCtxRetain(g.dev)
	g.ok(r)
	g.release(func() driver.Result { return d.PrimaryCtxRelease(g.dev) })
	g.ok(d.CtxPushCurrent(g.ctx))
	g.release(d.CtxPopCurrent)

	g.module = g.load()
	g.release(func() driver.Result { return d.ModuleUnload(g.module) })
	for _, name := range kernelNames {
		g.functions[name], r = d.ModuleGetFunction(g.module, name)
		g.ok(r)
	}
	g.s, g.other = g.stream(), g.stream()
	// A first launch may set things up, which could wait for a gate.
	g.launch(g.s, "noop")
	g.launch(g.other, "noop")
	g.sync()
	return g
}

func (g *rig) ok(r driver.Result) {
	g.t.Helper()
	require.Equal(g.t, driver.Success.String(), r.String())
}

func (g *rig) is(want, got driver.Result, context ...any) {
	g.t.Helper()
	assert.Equal(g.t, want.String(), got.String(), context...)
}

func (g *rig) need(features ...driver.Feature) {
	for _, f := range features {
		if !g.Supports(f) {
			g.t.Skipf("the driver has no %v", f)
		}
	}
}

func (g *rig) release(fn func() driver.Result) {
	g.t.Cleanup(func() {
		if !g.poisoned {
			g.is(driver.Success, fn(), "cleanup")
		}
	})
}

// releaseIdle is release for what queued work may still use.
func (g *rig) releaseIdle(fn func() driver.Result) {
	g.release(func() driver.Result {
		g.sync()
		return fn()
	})
}

func (g *rig) sync() {
	g.t.Helper()
	g.ok(g.StreamSynchronize(g.s))
	g.ok(g.StreamSynchronize(g.other))
}

// poll repeats a query until it has an answer.
func poll(query func() driver.Result) driver.Result {
	for {
		if r := query(); r != driver.NotReady {
			return r
		}
	}
}

// elsewhere runs fn on a thread with no context. fn must not end the test.
func elsewhere(fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		fn()
	}()
	<-done
}

func (g *rig) load() driver.Module {
	m, log, r := g.ModuleLoad(slices.Concat(kernels.PTX, []byte{0}))
	require.Equal(g.t, driver.Success, r, log)
	return m
}

func (g *rig) stream() driver.Stream {
	s, r := g.StreamCreate()
	g.ok(r)
	g.release(func() driver.Result { return g.StreamDestroy(s) })
	return s
}

func (g *rig) event(timing bool) driver.Event {
	e, r := g.EventCreate(timing)
	g.ok(r)
	g.release(func() driver.Result { return g.EventDestroy(e) })
	return e
}

func (g *rig) alloc(bytes int64) driver.Ptr {
	p, r := g.MemAlloc(bytes)
	g.ok(r)
	g.release(func() driver.Result { return g.MemFree(p) })
	return p
}

// pool makes a pool that keeps all that is freed.
func (g *rig) pool() driver.Pool {
	g.need(driver.Pools)
	p, r := g.MemPoolCreate(g.dev)
	g.ok(r)
	g.releaseIdle(func() driver.Result { return g.MemPoolDestroy(p) })
	g.ok(g.MemPoolSetThreshold(p, 1<<40))
	return p
}

func (g *rig) allocFrom(pool driver.Pool, bytes int64, s driver.Stream) driver.Ptr {
	g.t.Helper()
	p, r := g.MemAllocAsync(pool, bytes, s)
	g.ok(r)
	return p
}

// pinned gives host memory that holds values.
func pinned[T any](g *rig, values ...T) (driver.Ptr, []T) {
	p, b, r := g.MemHostAlloc(int64(len(raw.Bytes(values))))
	g.ok(r)
	g.releaseIdle(func() driver.Result { return g.MemFreeHost(p) })
	copy(b, raw.Bytes(values))
	return p, raw.Slice[T](b)
}

// upload gives device memory that holds values, in the order of stream s.
func upload[T any](g *rig, values ...T) driver.Ptr {
	bytes := int64(len(raw.Bytes(values)))
	src, _ := pinned(g, values...)
	p := g.alloc(bytes)
	g.ok(g.MemcpyHtoDAsync(p, src, bytes, g.s))
	return p
}

func download[T any](g *rig, p driver.Ptr, n int) []T {
	dst, values := pinned(g, make([]T, n)...)
	g.ok(g.MemcpyDtoHAsync(dst, p, int64(n*raw.Size[T]()), g.s))
	g.ok(g.StreamSynchronize(g.s))
	return slices.Clone(values)
}

func arg[T any](v T) []byte { return raw.BytesOf(&v) }

// config is a launch of one block. Each argument is aligned to its size, up to 8.
func (g *rig) config(s driver.Stream, name string, args ...[]byte) *driver.Launch {
	l := &driver.Launch{Function: g.functions[name], Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{32, 1, 1}, Stream: s}
	for _, a := range args {
		for len(l.Params)%min(len(a), 8) != 0 {
			l.Params = append(l.Params, 0)
		}
		l.Params = append(l.Params, a...)
	}
	return l
}

func (g *rig) launch(s driver.Stream, name string, args ...[]byte) {
	g.t.Helper()
	g.ok(g.LaunchKernel(g.config(s, name, args...)))
}

// hold keeps a kernel running on s until open is called. Call it after making
// the case's resources, so that a failed case opens it before releasing them.
func (g *rig) hold(s driver.Stream) (open func()) {
	p, flag := pinned(g, int32(0))
	g.launch(s, "gate", arg(p), arg(gateLimit))
	open = func() { atomic.StoreInt32(&flag[0], 1) }
	g.release(func() driver.Result {
		open()
		return driver.Success
	})
	return open
}
