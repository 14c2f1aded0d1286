package contract

import (
	"reflect"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

var memoryCases = []testCase{
	{name: "copies move bytes in stream order", run: func(g *rig) {
		a, b := upload[int32](g, 1, 2, 3, 4), upload[int32](g, 5, 6, 7, 8)
		g.ok(g.MemcpyDtoDAsync(b+4, a+8, 8, g.s))
		assert.Equal(g.t, []int32{5, 3, 4, 8}, download[int32](g, b, 4))
	}},
	{name: "a copy reads pinned memory when it runs", run: func(g *rig) {
		src, values := pinned(g, int32(1))
		p := g.alloc(4)
		open := g.hold(g.s)
		g.ok(g.MemcpyHtoDAsync(p, src, 4, g.s))
		values[0] = 2
		open()
		assert.Equal(g.t, []int32{2}, download[int32](g, p, 1))
	}},
	{name: "memsets have three widths", run: func(g *rig) {
		p := upload(g, make([]byte, 13)...)
		g.ok(g.MemsetAsync(p, 1, 1, 3, g.s))
		g.ok(g.MemsetAsync(p+4, 0x0302, 2, 2, g.s))
		g.ok(g.MemsetAsync(p+8, 0x07060504, 4, 1, g.s))
		g.is(driver.InvalidValue, g.MemsetAsync(p, 0, 3, 1, g.s))
		assert.Equal(g.t, []byte{1, 1, 1, 0, 2, 3, 2, 3, 4, 5, 6, 7, 0}, download[byte](g, p, 13))
	}},
	{name: "a copy past the end is refused", misuses: 1, run: func(g *rig) {
		dst, _ := pinned(g, make([]byte, 2048)...)
		g.is(driver.InvalidValue, g.MemcpyDtoHAsync(dst, g.alloc(1024), 2048, g.s))
		g.sync()
	}},
	{name: "a refused allocation does no harm", run: func(g *rig) {
		g.is(driver.InvalidValue, result(g.MemAlloc(0)))
		g.is(driver.OutOfMemory, result(g.MemAlloc(1<<40)))
		assert.Equal(g.t, []int32{1}, download[int32](g, upload[int32](g, 1), 1))
	}},
	{name: "a second free is refused", misuses: 1, run: func(g *rig) {
		p, r := g.MemAlloc(1024)
		g.ok(r)
		g.ok(g.MemFree(p))
		g.is(driver.InvalidValue, g.MemFree(p))
	}},
	{name: "an address leads to its allocation", run: func(g *rig) {
		p := g.alloc(4096)
		base, bytes, ordinal, r := g.PointerInfo(p + 100)
		g.ok(r)
		assert.Equal(g.t, p, base)
		assert.EqualValues(g.t, 4096, bytes)
		assert.Zero(g.t, ordinal)
		_, _, _, r = g.PointerInfo(16)
		g.is(driver.InvalidValue, r)
	}},
	{name: "pinned memory has the host's address", run: func(g *rig) {
		p, values := pinned(g, make([]byte, 4096)...)
		assert.EqualValues(g.t, reflect.ValueOf(values).Pointer(), p)
		base, bytes, _, r := g.PointerInfo(p + 100)
		g.ok(r)
		assert.Equal(g.t, p, base)
		assert.EqualValues(g.t, 4096, bytes)
	}},
	{name: "a refusal is logged for its caller", run: func(g *rig) {
		g.need(driver.ErrorLog)
		g.is(driver.InvalidValue, result(g.MemAlloc(0)))
		elsewhere(func() { assert.NotContains(g.t, g.TakeLog(), "Requested 0 byte allocation") })
		assert.Equal(g.t, []string{"Requested 0 byte allocation", "Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemAlloc_v2"}, g.TakeLog())
		assert.Empty(g.t, g.TakeLog())
	}},
	{name: "blocking calls wait for a running kernel", run: func(g *rig) {
		plain, r := g.MemAlloc(4 << 20)
		g.ok(r)
		host, _, r := g.MemHostAlloc(4 << 20)
		g.ok(r)
		var module driver.Module
		waits := func(name string, call func()) {
			g.launch(g.s, "spin", arg(50*time.Millisecond))
			call()
			g.is(driver.Success, g.StreamQuery(g.s), "the kernel outlived %s", name)
		}
		waits("MemFree", func() { g.ok(g.MemFree(plain)) })
		waits("MemFreeHost", func() { g.ok(g.MemFreeHost(host)) })
		waits("ModuleLoad", func() { module = g.load() })
		waits("ModuleUnload", func() { g.ok(g.ModuleUnload(module)) })
	}},
	{name: "other calls do not wait for a running kernel", run: func(g *rig) {
		pool, module := g.pool(), g.load()
		g.release(func() driver.Result { return g.ModuleUnload(module) })
		p := g.allocFrom(pool, 64<<20, g.other)
		event, r := g.EventCreate(false)
		g.ok(r)
		open := g.hold(g.s)
		defer open()
		stillHeld := func(name string) { g.is(driver.NotReady, g.StreamQuery(g.s), "%s waited", name) }

		g.alloc(4 << 20)
		stillHeld("MemAlloc")
		pinned(g, make([]byte, 4<<20)...)
		stillHeld("MemHostAlloc")
		g.stream()
		stillHeld("StreamCreate")
		g.ok(g.MemFreeAsync(p, g.other))
		g.ok(g.StreamSynchronize(g.other))
		stillHeld("MemFreeAsync")
		g.ok(g.MemPoolTrimTo(pool, 0))
		stillHeld("MemPoolTrimTo")
		g.ok(g.EventRecord(event, g.s))
		g.ok(g.EventDestroy(event))
		stillHeld("EventDestroy")
		g.ok(result(g.ModuleGetFunction(module, "saxpy")))
		stillHeld("ModuleGetFunction")
	}},
	{name: "loading a kernel makes other streams wait for a running one", run: func(g *rig) {
		module := g.load()
		g.release(func() driver.Result { return g.ModuleUnload(module) })
		g.launch(g.other, "noop")
		g.sync()
		open := g.hold(g.s)
		defer open()
		g.ok(result(g.ModuleGetFunction(module, "saxpy")))
		g.launch(g.other, "noop")
		// Something that must not happen has no signal, so it is given time to.
		for end := time.Now().Add(20 * time.Millisecond); time.Now().Before(end); {
			require.Equal(g.t, driver.NotReady, g.StreamQuery(g.other))
		}
	}},
}
