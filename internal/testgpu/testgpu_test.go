package testgpu_test

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestBlockingCalls(t *testing.T) {
	for name, c := range map[string]struct {
		prepare      func(*sim) func() driver.Result
		launchesWait bool
	}{
		"MemFree": {launchesWait: true, prepare: func(g *sim) func() driver.Result {
			p := must(g.MemAlloc(4))
			return func() driver.Result { return g.MemFree(p) }
		}},
		"MemFreeHost": {launchesWait: true, prepare: func(g *sim) func() driver.Result {
			p, _ := g.pinned(4)
			return func() driver.Result { return g.MemFreeHost(p) }
		}},
		"ModuleLoad": {launchesWait: true, prepare: func(g *sim) func() driver.Result {
			return func() driver.Result { return loadResult(g, []byte(".version 7.0\n.target sm_75\n\x00")) }
		}},
		"ModuleUnload": {prepare: func(g *sim) func() driver.Result {
			m := g.load()
			return func() driver.Result { return g.ModuleUnload(m) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testgpu.Config{}, func(g *sim) {
				g.ok(c.prepare(g)())
				assert.Zero(g.t, g.BlockingCalls(), "an idle device")

				call, l, event := c.prepare(g), g.config(g.other, "noop"), must(g.EventCreate(false))
				release := g.Hold(g.s)
				called := g.begin(call)
				launched := g.begin(func() driver.Result { return g.LaunchKernel(l) })
				recorded := g.begin(func() driver.Result { return g.EventRecord(event, g.other) })
				assert.Empty(g.t, called)
				assert.Equal(g.t, 1, g.BlockingCalls())
				assert.Equal(g.t, c.launchesWait, len(launched) == 0)
				assert.Equal(g.t, c.launchesWait, len(recorded) == 0)
				g.is(driver.NotReady, g.StreamQuery(g.s))
				g.is(driver.Success, g.EventQuery(event))
				release()
				for _, r := range []driver.Result{<-called, <-launched, <-recorded} {
					g.ok(r)
				}
				assert.Empty(g.t, g.Violations())
			})
		})
	}
}

func TestLiveAndWhatOutlivesAContext(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		must(g.MemAlloc(100))
		g.pooled(20, g.s)
		_, fresh := g.pinned(3)
		assert.NotContains(g.t, fresh, byte(0))
		must(g.EventCreate(false))
		must(g.ExchangeCaptureMode(driver.CaptureRelaxed))
		assert.Equal(g.t, testgpu.Usage{
			DeviceBytes: 120, PoolReserved: 20, PinnedBytes: 3, Allocations: 2, Streams: 2, Events: 1,
			Modules: 1, Pools: 1, Contexts: 1, PushedContexts: 1, RelaxedThreads: 1,
		}, g.Live())

		must(g.ExchangeCaptureMode(driver.CaptureGlobal))
		g.ok(g.CtxPopCurrent())
		g.ok(g.PrimaryCtxRelease(0))
		assert.Equal(g.t, testgpu.Usage{DeviceBytes: 20, PoolReserved: 20, Allocations: 1, Pools: 1}, g.Live())
	})
}

func TestFullPoolWaitsForAnotherStreamsFree(t *testing.T) {
	const size = 700 << 10
	simulate(t, testgpu.Config{Memory: 1 << 20}, func(g *sim) {
		pool := must(g.MemPoolCreate(0))
		p := must(g.MemAllocAsync(pool, size, g.s))
		g.is(driver.OutOfMemory, result(g.MemAllocAsync(pool, size, g.other)))
		release := g.Hold(g.s)
		g.ok(g.MemFreeAsync(p, g.s))
		g.is(driver.OutOfMemory, result(g.MemAlloc(size)))

		q := must(g.MemAllocAsync(pool, size, g.other))
		g.is(driver.NotReady, g.StreamQuery(g.other))
		release()
		g.ok(g.StreamSynchronize(g.other))
		g.ok(g.StreamSynchronize(g.s))
		assert.EqualValues(g.t, size, g.Live().PoolReserved)

		g.ok(g.MemPoolDestroy(pool))
		g.ok(g.MemFreeAsync(q, g.other))
		assert.Zero(g.t, g.Live().PoolReserved)
		g.is(driver.Success, result(g.MemAlloc(size)))
	})
}

func TestFeatures(t *testing.T) {
	simulate(t, testgpu.Config{Version: 11070, Without: []driver.Feature{driver.Pools}}, func(g *sim) {
		for f := range driver.NumFeatures {
			assert.Equal(g.t, f == driver.WriteValue || f == driver.Callbacks || f == driver.Teams, g.Supports(f), f.String())
		}
		assert.Zero(g.t, must(g.DeviceGetAttribute(0, driver.MemoryPoolsSupported)))
		g.is(driver.NotSupported, result(g.MemPoolCreate(0)))
		g.is(driver.NotSupported, g.MemFreeAsync(must(g.MemAlloc(4)), g.s))
		g.is(driver.NotSupported, result(g.ModuleFunctionNames(g.module)))
	})
}

func TestNeedContext(t *testing.T) {
	simulate(t, testgpu.Config{NeedContext: true}, func(g *sim) {
		l, event := g.config(g.s, "noop"), must(g.EventCreate(false))
		g.ok(g.LaunchKernel(l))
		g.ok(g.CtxPopCurrent())
		for _, r := range []driver.Result{g.LaunchKernel(l), g.StreamQuery(g.s), g.EventQuery(event)} {
			g.is(driver.InvalidContext, r)
		}
		assert.Empty(g.t, g.Violations())
	})
}

func loadResult(g *sim, image []byte) driver.Result {
	_, _, r := g.ModuleLoad(image)
	return r
}

func TestImagesMustSuitTheDevice(t *testing.T) {
	ptx := func(version, target string) []byte {
		return []byte(".version " + version + "\n.target " + target + "\n.address_size 64\n\x00")
	}
	simulate(t, testgpu.Config{Version: 12080}, func(g *sim) {
		g.is(driver.Success, loadResult(g, ptx("8.7", "sm_90a")))
		g.is(driver.UnsupportedPTXVersion, loadResult(g, ptx("8.8", "sm_75")))
		g.is(driver.InvalidPTX, loadResult(g, ptx("8.7", "sm_100")))
		g.is(driver.Success, loadResult(g, samples.CubinSM90))
		g.is(driver.NoBinaryForGPU, loadResult(g, samples.CubinSM75))
	})
}

func TestCaptureBelongsToItsThread(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		g.ok(g.StreamBeginCapture(g.s, driver.CaptureThreadLocal))
		g.is(driver.Success, <-g.begin(func() driver.Result { return g.StreamQuery(g.other) }))
		g.is(driver.CaptureUnsupported, g.StreamQuery(g.other))
		g.is(driver.CaptureInvalidated, g.LaunchKernel(g.config(g.s, "noop")))
		ended := <-g.begin(func() driver.Result { return result(g.StreamEndCapture(g.s)) })
		assert.Equal(g.t, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", ended.Name())
	})
}

func TestAThousandWaitingStreamsNeedNoGoroutines(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		const n = 1000
		host, b := g.pinned(n + 1)
		b[0] = 7
		before, event, release := runtime.NumGoroutine(), must(g.EventCreate(false)), g.Hold(g.s)
		g.ok(g.EventRecord(event, g.s))
		// Each stream hands the byte on to the next.
		for i := range driver.Ptr(n) {
			s := must(g.StreamCreate())
			g.ok(g.StreamWaitEvent(s, event))
			g.ok(g.MemcpyDtoHAsync(host+i+1, host+i, 1, s))
			g.ok(g.EventRecord(event, s))
		}
		assert.LessOrEqual(g.t, runtime.NumGoroutine(), before)
		release()
		g.Wait()
		assert.Equal(g.t, bytes.Repeat([]byte{7}, n+1), b)
	})
}

func TestManySmallAllocations(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		pool, all := must(g.MemPoolCreate(0)), make([]driver.Ptr, 50_000)
		for i := range all {
			all[i] = must(g.MemAllocAsync(pool, 8, g.s))
		}
		assert.Equal(g.t, len(all), g.Live().Allocations)
		release := g.Hold(g.s)
		for _, p := range slices.Backward(all) {
			must(p, g.MemFreeAsync(p, g.s))
		}
		release()
		g.ok(g.StreamSynchronize(g.s))
		assert.Zero(g.t, g.Live().Allocations)
		assert.Zero(g.t, g.Live().PoolReserved)
		assert.Empty(g.t, g.Violations())
	})
}
