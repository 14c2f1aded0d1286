package contract

import (
	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

var deviceCases = []testCase{
	{name: "features follow the version", run: func(g *rig) {
		info := g.Info()
		assert.GreaterOrEqual(g.t, info.Version, driver.OldestVersion)
		assert.Equal(g.t, info.Simulated, info.Path == "")
		for f := range driver.NumFeatures {
			assert.Equal(g.t, info.Version >= f.Since(), g.Supports(f), f.String())
		}
	}},
	{name: "the stack's limit can be set", run: func(g *rig) {
		bytes, r := g.StackLimit()
		g.ok(r)
		g.ok(g.SetStackLimit(2 * bytes))
		defer g.SetStackLimit(bytes)
		grown, _ := g.StackLimit()
		assert.Equal(g.t, []int64{1024, 2048}, []int64{bytes, grown})
	}},
	{name: "devices describe themselves", run: func(g *rig) {
		count, r := g.DeviceGetCount()
		g.ok(r)
		g.is(driver.InvalidDevice, result(g.DeviceGet(count)))
		g.is(driver.InvalidDevice, result(g.DeviceGet(-1)))
		name, r := g.DeviceGetName(g.dev)
		g.ok(r)
		assert.NotEmpty(g.t, name)
		for a, want := range map[driver.Attribute]int{
			driver.MaxThreadsPerBlock: 1024, driver.WarpSize: 32, driver.UnifiedAddressing: 1,
			driver.MaxBlockDimX: 1024, driver.MaxBlockDimY: 1024, driver.MaxBlockDimZ: 64,
			driver.MaxGridDimX: 1<<31 - 1, driver.MaxGridDimY: 65535, driver.MaxGridDimZ: 65535,
			driver.MaxSharedMemoryPerBlock: 48 << 10,
		} {
			got, r := g.DeviceGetAttribute(g.dev, a)
			g.ok(r)
			assert.Equal(g.t, want, got, "attribute %d", a)
		}
		g.is(driver.InvalidValue, result(g.DeviceGetAttribute(g.dev, 9999)))
	}},
	{name: "free memory is part of the total", run: func(g *rig) {
		g.alloc(1 << 20)
		size, r := g.DeviceTotalMem(g.dev)
		g.ok(r)
		free, total, r := g.MemGetInfo()
		g.ok(r)
		assert.Equal(g.t, size, total)
		assert.Positive(g.t, free)
		assert.LessOrEqual(g.t, free, total-1<<20)
	}},
	{name: "dumps are off", run: func(g *rig) { assert.Equal(g.t, driver.DumpSettings{}, g.Dumps()) }},
	{name: "the primary context is shared and counted", run: func(g *rig) {
		again, r := g.PrimaryCtxRetain(g.dev)
		g.ok(r)
		assert.Equal(g.t, g.ctx, again)
		g.ok(g.PrimaryCtxRelease(g.dev))
		g.launch(g.s, "noop")
		g.sync()
		owner, r := g.StreamGetCtx(g.s)
		g.ok(r)
		assert.Equal(g.t, g.ctx, owner)
		dev, r := g.CtxGetDevice()
		g.ok(r)
		assert.Equal(g.t, g.dev, dev)
	}},
	{name: "each thread has a stack of contexts", misuses: 1, run: func(g *rig) {
		current := func() driver.Context {
			c, r := g.CtxGetCurrent()
			g.is(driver.Success, r)
			return c
		}
		elsewhere(func() {
			assert.Zero(g.t, current())
			g.is(driver.Success, g.CtxPushCurrent(g.ctx))
			g.is(driver.Success, g.CtxPushCurrent(g.ctx))
			g.is(driver.Success, g.CtxPopCurrent())
			assert.Equal(g.t, g.ctx, current())
			g.is(driver.Success, g.CtxPopCurrent())
			assert.Zero(g.t, current())
			g.is(driver.InvalidContext, g.CtxPopCurrent())
		})
		assert.Equal(g.t, g.ctx, current())
	}},
	{name: "each thread has a capture mode", run: func(g *rig) {
		exchange := func(mode, want driver.CaptureMode) {
			old, r := g.ExchangeCaptureMode(mode)
			g.is(driver.Success, r)
			assert.Equal(g.t, want, old)
		}
		exchange(driver.CaptureRelaxed, driver.CaptureGlobal)
		elsewhere(func() { exchange(driver.CaptureGlobal, driver.CaptureGlobal) })
		exchange(driver.CaptureGlobal, driver.CaptureRelaxed)
	}},
	{name: "making things needs a context", misuses: 3, run: func(g *rig) {
		elsewhere(func() {
			g.is(driver.InvalidContext, result(g.MemAlloc(8)))
			g.is(driver.InvalidContext, result(g.EventCreate(false)))
			g.is(driver.InvalidContext, result(g.StreamCreate()))
		})
	}},
	{name: "using things needs no context", run: func(g *rig) {
		g.need(driver.WriteValue)
		pool, module := g.pool(), g.load()
		host, words := pinned[uint32](g, 0, 0)
		plain, r := g.MemAlloc(8)
		g.ok(r)
		event, r := g.EventCreate(false)
		g.ok(r)
		spare, r := g.StreamCreate()
		g.ok(r)
		elsewhere(func() {
			p, r := g.MemAllocAsync(pool, 4, g.s)
			for i, r := range []driver.Result{
				r,
				g.LaunchKernel(g.config(g.s, "noop")),
				g.MemsetAsync(p, 7, 4, 1, g.s),
				g.MemcpyDtoHAsync(host, p, 4, g.s),
				g.StreamWriteValue32(g.s, host+4, 9),
				g.StreamAddCallback(g.s, func(driver.Result) {}),
				g.EventRecord(event, g.s),
				g.StreamWaitEvent(g.other, event),
				result(g.StreamIsCapturing(g.s)),
				g.MemFreeAsync(p, g.s),
				g.StreamSynchronize(g.s),
				g.StreamQuery(g.s),
				g.EventQuery(event),
				g.EventDestroy(event),
				g.StreamDestroy(spare),
				g.MemFree(plain),
				g.ModuleUnload(module),
			} {
				g.is(driver.Success, r, "call %d", i)
			}
		})
		assert.Equal(g.t, []uint32{7, 9}, words)
	}},
}
