package testgpu_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestViolations(t *testing.T) {
	for _, c := range []struct {
		name, says string
		commit     func(*sim)
	}{
		{"a kernel uses freed memory", "use after free", func(g *sim) {
			p := must(g.MemAlloc(4))
			g.ok(g.MemFree(p))
			assert.NotEqual(g.t, p, must(g.MemAlloc(4)))
			g.launch(g.s, "store", p)
			g.is(driver.IllegalAddress, g.StreamSynchronize(g.s))
		}},
		{"a copy uses freed memory", "use after free", func(g *sim) {
			p := must(g.MemAlloc(4))
			g.ok(g.MemFree(p))
			g.is(driver.InvalidValue, g.MemcpyDtoDAsync(must(g.MemAlloc(4)), p, 4, g.s))
		}},
		{"a free overtakes another stream", "freed under unfinished work", func(g *sim) {
			p := g.pooled(4, g.s)
			g.Hold(g.other)
			g.launch(g.other, "store", p)
			g.ok(g.MemFreeAsync(p, g.s))
		}},
		{"a kernel overtakes an earlier free", "use after free", func(g *sim) {
			p := g.pooled(4, g.s)
			g.Hold(g.s)
			g.ok(g.MemFreeAsync(p, g.s))
			g.launch(g.other, "store", p)
			g.is(driver.IllegalAddress, g.StreamSynchronize(g.other))
		}},
		{"a free under a kernel that followed a pointer", "freed under unfinished work", func(g *sim) {
			p := g.pooled(4, g.s)
			g.run(0, func(c *testgpu.Call) {
				testgpu.At[int32](c, p, 1)
				<-c.Done()
			})
			synctest.Wait()
			g.ok(g.MemFreeAsync(p, g.other))
		}},
		{"pinned memory is freed under a copy", "freed under unfinished work", func(g *sim) {
			host, _ := g.pinned(4)
			release := g.Hold(g.s)
			g.ok(g.MemcpyHtoDAsync(must(g.MemAlloc(4)), host, 4, g.s))
			freed := g.begin(func() driver.Result { return g.MemFreeHost(host) })
			release()
			g.ok(<-freed)
		}},
		{"a use overtakes its allocation", "before its allocation", func(g *sim) {
			g.Hold(g.s)
			g.launch(g.other, "store", g.pooled(4, g.s))
			g.ok(g.StreamSynchronize(g.other))
		}},
		{"a double free", "double free", func(g *sim) {
			p := g.pooled(4, g.s)
			g.Hold(g.s)
			g.ok(g.MemFreeAsync(p, g.s))
			g.is(driver.InvalidValue, g.MemFreeAsync(p, g.other))
		}},
		{"a free of an inner address", "not an allocation", func(g *sim) {
			g.is(driver.InvalidValue, g.MemFree(must(g.MemAlloc(8))+4))
		}},
		{"a copy with its sides swapped", "not host memory", func(g *sim) {
			host, _ := g.pinned(4)
			g.is(driver.InvalidValue, g.MemcpyHtoDAsync(host, must(g.MemAlloc(4)), 4, g.s))
		}},
		{"a destroyed stream", "stale or unknown handle: driver.Stream", func(g *sim) {
			g.ok(g.StreamDestroy(g.s))
			g.is(driver.InvalidHandle, g.StreamQuery(g.s))
		}},
		{"a kernel of an unloaded module", "stale or unknown handle: driver.Function", func(g *sim) {
			l := g.config(g.s, "noop")
			g.ok(g.ModuleUnload(g.module))
			g.is(driver.InvalidHandle, g.LaunchKernel(l))
		}},
		{"a released context", "context was released", func(g *sim) {
			g.ok(g.PrimaryCtxRelease(0))
			g.is(driver.ContextIsDestroyed, result(g.MemAlloc(4)))
		}},
		{"a release too many", "more often than retained", func(g *sim) {
			g.is(driver.InvalidContext, g.PrimaryCtxRelease(1))
		}},
		{"another device's event", "event of device 1 used on device 0", func(g *sim) {
			g.ok(g.CtxPushCurrent(must(g.PrimaryCtxRetain(1))))
			g.is(driver.InvalidHandle, g.EventRecord(must(g.EventCreate(false)), g.s))
		}},
		{"another device's memory", "memory of device 1 used on device 0", func(g *sim) {
			g.ok(g.CtxPushCurrent(must(g.PrimaryCtxRetain(1))))
			p := must(g.MemAlloc(4))
			g.ok(g.CtxPopCurrent())
			g.launch(g.s, "store", p)
			g.is(driver.IllegalAddress, g.StreamSynchronize(g.s))
		}},
		{"no context", "no context is current", func(g *sim) {
			g.ok(g.CtxPopCurrent())
			g.is(driver.InvalidContext, g.StreamQuery(0))
		}},
		{"a pop too many", "nothing was pushed", func(g *sim) {
			g.ok(g.CtxPopCurrent())
			g.is(driver.InvalidContext, g.CtxPopCurrent())
		}},
		{"a callback calls the driver", "inside a stream callback", func(g *sim) {
			g.ok(g.StreamAddCallback(g.s, func(driver.Result) { g.is(driver.NotPermitted, g.StreamQuery(g.other)) }))
			g.ok(g.StreamSynchronize(g.s))
		}},
		{"a callback panics", "the callback panicked: boom", func(g *sim) {
			g.ok(g.StreamAddCallback(g.s, func(driver.Result) { panic("boom") }))
			g.launch(g.s, "noop")
			g.ok(g.StreamSynchronize(g.s))
		}},
		{"too few arguments", "takes 8 bytes of arguments, but got 0", func(g *sim) {
			g.is(driver.InvalidValue, g.LaunchKernel(g.config(g.s, "store")))
		}},
		{"no Go function", "kernel noop has no Go function", func(g *sim) {
			g.Register("noop", nil)
			g.is(driver.NotSupported, g.LaunchKernel(g.config(g.s, "noop")))
		}},
		{"a kernel panics", "kernel store panicked: boom", func(g *sim) {
			g.run(0, func(*testgpu.Call) { panic("boom") })
			g.is(driver.LaunchFailed, g.StreamSynchronize(g.s))
		}},
		{"a kernel exits", "kernel store called runtime.Goexit", func(g *sim) {
			g.run(0, func(*testgpu.Call) { runtime.Goexit() })
			g.is(driver.LaunchFailed, g.StreamSynchronize(g.s))
		}},
		{"an argument of another size", "argument 0 has 8 bytes, but int32 has 4", func(g *sim) {
			g.run(0, func(c *testgpu.Call) { testgpu.Arg[int32](c, 0) })
			g.is(driver.LaunchFailed, g.StreamSynchronize(g.s))
		}},
		{"a full stream", "the stream is full", func(g *sim) {
			l, release := g.config(g.s, "noop"), g.Hold(g.s)
			for range 1020 {
				g.ok(g.LaunchKernel(l))
			}
			assert.Empty(g.t, g.Violations())
			launched := g.begin(func() driver.Result { return g.LaunchKernel(l) })
			assert.Empty(g.t, launched)
			release()
			g.ok(<-launched)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			simulate(t, testgpu.Config{Devices: 2}, func(g *sim) {
				c.commit(g)
				g.violated(c.says)
			})
		})
	}
}

func TestOrderedFreeIsNoViolation(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		p, used := g.pooled(4, g.s), must(g.EventCreate(false))
		release := g.Hold(g.other)
		g.launch(g.other, "store", p)
		g.ok(g.EventRecord(used, g.other))
		g.ok(g.StreamWaitEvent(g.s, used))
		g.ok(g.MemFreeAsync(p, g.s))
		assert.Equal(g.t, 1, g.Live().Allocations)
		release()
		release()
		g.Wait()
		assert.Zero(g.t, g.Live().Allocations)
		assert.Empty(g.t, g.Violations())
	})
}

// A progress word is given back as soon as it shows its last write.
func TestAWordMayBeFreedOnceItsWriteIsSeen(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		for range 5000 {
			p, memory := g.pinned(4)
			word := &raw.Slice[uint32](memory)[0]
			*word = 0
			g.ok(g.StreamWriteValue32(g.s, p, 1))
			for atomic.LoadUint32(word) == 0 {
				runtime.Gosched()
			}
			g.ok(g.MemFreeHost(p))
		}
		assert.Empty(g.t, g.Violations())
	})
}
