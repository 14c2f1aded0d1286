package cuda_test

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

var blockingFrees = []testgpu.Op{testgpu.OpMemFree, testgpu.OpMemFreeHost, testgpu.OpModuleUnload}

func TestNothingIsReleasedUnderItsWork(t *testing.T) {
	for name, let := range map[string]func(*rig, ...interface{ Close() error }){
		"dropped": func(*rig, ...interface{ Close() error }) {},
		"closed": func(r *rig, all ...interface{ Close() error }) {
			for _, c := range all {
				require.NoError(r, c.Close())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(r *rig) {
				out := cuda.AllocOn[float32](r.s, 4)
				var release func()
				func() {
					mod := must(r.dev.LoadModule(r.ctx, kernels.PTX))(r)
					scale, first, second := must(mod.Kernel("scale"))(r), r.stream(), r.stream()
					x, host := cuda.Upload(first, ramp(4)), must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
					release = r.hold(first)
					cuda.Copy(first, host, x)
					e := first.RecordEvent()
					second.WaitEvent(e)
					second.Launch(scale, cuda.Grid1D(4, 4), host.In(), out.Out(), cuda.Value(float32(3)), cuda.Value(int32(4)), cuda.Indirect(x.In()))
					let(r, mod, first, second, x, host, e)
				}()
				r.collect()
				r.until("the collected streams are closed", func() bool { return r.dev.Stats().Live == 8 })
				releases := append(blockingFrees, testgpu.OpMemFreeAsync, testgpu.OpStreamDestroy, testgpu.OpEventDestroy)
				assert.Zero(r, r.faults.Calls(releases...))
				release()
				assert.Equal(r, []float32{3, 6, 9, 12}, download(r, r.s, out))
				r.until("all is released", func() bool { return r.faults.Calls(releases...) == 4 && r.dev.Stats().Live == 3 })
				assert.Zero(r, r.faults.Calls(blockingFrees...))
				runtime.KeepAlive(out)
			})
		})
	}
}

func TestResultsAreRightUnderConstantCollection(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1))
	inBothModes(t, func(r *rig) {
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				x := cuda.Upload(r.s, ramp(64))
				for range 20 {
					s := r.stream()
					y := cuda.AllocOn[float32](s, 64)
					r.scale(s, x, y, 2)
					x = y
					runtime.GC()
				}
				assert.Equal(r, float32(64<<20), download(r, r.s, x)[63])
			})
		}
		wg.Wait()
	})
}

func TestCleanupMakesNoCallThatBlocks(t *testing.T) {
	test := func(r *rig) {
		for range 10 {
			must(cuda.Alloc[byte](r.ctx, r.dev, 1<<20))(r)
			must(cuda.AllocPinned[byte](r.ctx, r.dev, 1<<20))(r)
			must(r.dev.LoadModule(r.ctx, tinyPTX))(r)
		}
		release, other := r.hold(r.s), r.stream()
		r.collect()
		r.until("they are released", func() bool { return r.dev.Stats().Live == 4 })
		other.Launch(r.kernel("noop"), one)
		r.sync(other)
		assert.Zero(r, r.faults.Calls(blockingFrees...))

		release()
		require.NoError(r, r.dev.Trim(r.ctx))
		assert.Equal(r, 10, r.faults.Calls(testgpu.OpModuleUnload))
		assert.Zero(r, r.dev.Stats().CachedBytes)
		if r.sim != nil {
			assert.Zero(r, r.sim.Live().DeviceBytes+r.sim.Live().PoolReserved)
		}
	}
	everywhere(t, test, cuda.Guard(cuda.GuardOff))
	t.Run("no pools", func(t *testing.T) { test(simulated(t, testgpu.Config{Without: []driver.Feature{driver.Pools}})) })
}

func TestARecordedErrorKeepsNothingAlive(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	func() {
		b := cuda.Upload(r.s, ramp(4))
		r.spoil(r.s, b)
		r.s.Callback(func(context.Context, error) error { panic(b) })
	}()
	<-status(r.s)
	r.until("the buffer is freed", func() bool { r.collect(); return r.dev.Stats().DeviceBytes == 0 })
	assert.Len(t, as[*cuda.SyncError](t, r.s.Sync(r.ctx)).Work, 2)
}

func TestAThreadsContextIsLeftAsItWas(t *testing.T) {
	everywhere(t, func(r *rig) {
		check := func(want driver.Context) {
			saxpy(r)
			require.NoError(r, errors.Join(r.dev.Probe(r.ctx), must(cuda.Alloc[byte](r.ctx, r.dev, 1))(r).Close()))
			got, result := r.base.CtxGetCurrent()
			r.ok(result)
			assert.Equal(r, want, got)
			mode, result := r.base.ExchangeCaptureMode(driver.CaptureGlobal)
			r.ok(result)
			assert.Equal(r, driver.CaptureGlobal, mode)
		}
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		check(0)
		r.raw(func() { current, _ := r.base.CtxGetCurrent(); check(current) })
	})
}
