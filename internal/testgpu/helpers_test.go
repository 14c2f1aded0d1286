package testgpu_test

import (
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// sim is a simulated driver with device 0 current, the kernels, and two streams.
type sim struct {
	*testgpu.Driver
	t        *testing.T
	ctx      driver.Context
	module   driver.Module
	s, other driver.Stream
}

// simulate runs body in a bubble. There time is fake, synctest.Wait returns once
// all else is blocked, and a goroutine that outlives Close fails the test.
func simulate(t *testing.T, config testgpu.Config, body func(*sim)) {
	synctest.Test(t, func(t *testing.T) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		g := &sim{Driver: testgpu.New(config), t: t}
		defer g.Close()
		kernels.Register(g.Driver)
		g.ctx = must(g.PrimaryCtxRetain(0))
		g.ok(g.CtxPushCurrent(g.ctx))
		g.module = g.load()
		image, err := modimage.Parse(kernels.PTX)
		require.NoError(t, err)
		for _, k := range image.Kernels { // loading one later would wait for a hold
			must(g.ModuleGetFunction(g.module, k.Name))
		}
		g.s, g.other = must(g.StreamCreate()), must(g.StreamCreate())
		body(g)
	})
}

func must[T any](v T, r driver.Result) T {
	if r != driver.Success {
		panic(r.String())
	}
	return v
}

func result[T any](_ T, r driver.Result) driver.Result { return r }

func (g *sim) ok(r driver.Result) {
	g.t.Helper()
	require.Equal(g.t, driver.Success.String(), r.String())
}

func (g *sim) is(want, got driver.Result) {
	g.t.Helper()
	assert.Equal(g.t, want.String(), got.String())
}

func (g *sim) violated(text string) {
	g.t.Helper()
	assert.ErrorContains(g.t, errors.Join(g.Violations()...), text)
}

func (g *sim) load() driver.Module {
	m, _, r := g.ModuleLoad(slices.Concat(kernels.PTX, []byte{0}))
	g.ok(r)
	return m
}

func (g *sim) pinned(bytes int64) (driver.Ptr, []byte) {
	p, b, r := g.MemHostAlloc(bytes)
	g.ok(r)
	return p, b
}

func (g *sim) pooled(bytes int64, s driver.Stream) driver.Ptr {
	return must(g.MemAllocAsync(must(g.MemPoolCreate(0)), bytes, s))
}

// config is a launch of one thread, with arguments of 8 bytes each.
func (g *sim) config(s driver.Stream, name string, args ...driver.Ptr) *driver.Launch {
	one := [3]uint32{1, 1, 1}
	return &driver.Launch{Function: must(g.ModuleGetFunction(g.module, name)), Grid: one, Block: one, Stream: s, Params: raw.Bytes(args)}
}

func (g *sim) launch(s driver.Stream, name string, args ...driver.Ptr) {
	g.t.Helper()
	g.ok(g.LaunchKernel(g.config(s, name, args...)))
}

// run launches fn on g.s, with p as its one argument.
func (g *sim) run(p driver.Ptr, fn testgpu.Kernel) {
	g.Register("store", fn)
	g.launch(g.s, "store", p)
}

// begin makes a call on another thread, and returns once it has ended or blocked.
func (g *sim) begin(call func() driver.Result) <-chan driver.Result {
	done := make(chan driver.Result, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		g.CtxPushCurrent(g.ctx)
		defer g.CtxPopCurrent()
		done <- call()
	}()
	synctest.Wait()
	return done
}
