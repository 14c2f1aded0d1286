package cuda_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/stream"
)

// litter is what foreign code may leave on its thread.
var litter = map[string]func(*rig, driver.Context){
	"a pushed context":  func(r *rig, c driver.Context) { r.ok(r.base.CtxPushCurrent(c)) },
	"no context":        func(r *rig, _ driver.Context) { r.ok(r.base.CtxPopCurrent()) },
	"two more contexts": func(r *rig, c driver.Context) { r.ok(r.base.CtxPushCurrent(c)); r.ok(r.base.CtxPushCurrent(c)) },
	"another mode": func(r *rig, _ driver.Context) {
		r.ok(resultOf(r.base.ExchangeCaptureMode(driver.CaptureThreadLocal)))
	},
}

func resultOf[T any](_ T, r driver.Result) driver.Result { return r }

// threadState takes the locked thread's contexts off it.
func (r *rig) threadState() (depth int, mode driver.CaptureMode) {
	for top, _ := r.base.CtxGetCurrent(); top != 0; top, _ = r.base.CtxGetCurrent() {
		r.ok(r.base.CtxPopCurrent())
		depth++
	}
	mode, result := r.base.ExchangeCaptureMode(driver.CaptureGlobal)
	r.ok(result)
	return depth, mode
}

func (r *rig) context() (c driver.Context) {
	require.NoError(r, r.dev.Do(func(n cuda.Native) error { c = driver.Context(n.Context); return nil }))
	return c
}

// alsoUnwrapped is everywhere, and then with nothing around the binding, which makes several calls in one go.
func alsoUnwrapped(t *testing.T, test func(*rig)) {
	everywhere(t, test)
	run := func(t *testing.T) {
		r := unwrapped(t)
		r.base = must(libcuda.Load())(r)
		test(r)
		assert.NoError(t, r.dev.Close())
	}
	t.Run("binding", func(t *testing.T) {
		withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) { run(t) })
	})
	t.Run("gpu binding", func(t *testing.T) { hardware.Driver(t); run(t) })
}

func TestForeignCodeLeavesNothingOnItsCallersThread(t *testing.T) {
	alsoUnwrapped(t, func(r *rig) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		c := r.context()
		for where, call := range map[string]func(func()) error{
			"Do": func(fn func()) error { return r.dev.Do(func(cuda.Native) error { fn(); return nil }) },
			"Run": func(fn func()) error {
				r.s.Run("library", func(cuda.Native) error { fn(); return nil })
				return r.s.Sync(r.ctx)
			},
			"Attach": func(fn func()) error { return must(r.dev.Attach(func() error { fn(); return nil }))(r).Close() },
			"Borrow": func(fn func()) error { return must(cuda.Borrow[byte](r.dev, 0, 0, fn))(r).Close() },
		} {
			for what, leave := range litter {
				for depth := range 3 {
					for range depth {
						r.ok(r.base.CtxPushCurrent(c))
					}
					want := driver.CaptureMode(depth)
					r.ok(resultOf(r.base.ExchangeCaptureMode(want)))
					if depth%2 == 0 {
						assert.NoError(r, call(func() { leave(r, c) }))
					} else {
						assert.ErrorContains(r, call(func() { leave(r, c); panic("library") }), "panic: library")
					}
					gotDepth, gotMode := r.threadState()
					assert.Equal(r, depth, gotDepth, "%s in %s", what, where)
					assert.Equal(r, want, gotMode, "%s in %s", what, where)
				}
			}
		}
	})
}

// The rig fails a test that leaves a context or a mode on any thread.
func TestForeignCodeLeavesNothingOnOurThreads(t *testing.T) {
	for what, leave := range litter {
		t.Run(what, func(t *testing.T) {
			r := simulated(t, testgpu.Config{})
			c, aborted := r.context(), make(chan struct{})
			must(r.s.Watch(stream.Source{
				Poll:  func() error { leave(r, c); return assert.AnError },
				Abort: func(error) error { leave(r, c); close(aborted); return nil },
			}))(r)
			assert.ErrorIs(r, r.s.Sync(r.ctx), assert.AnError)
			<-aborted
			borrowed := must(cuda.BorrowContext(uintptr(c), func() { litter["a pushed context"](r, c) }, using(r.faults)))(r)
			require.NoError(r, borrowed.Shutdown(r.ctx))
		})
	}
}

func TestACaptureThatIsLeftOpenFailsItsWorkAlone(t *testing.T) {
	alsoUnwrapped(t, func(r *rig) {
		for _, ending := range []func(){func() {}, func() { panic("library") }} {
			x, y, lost := cuda.Upload(r.s, ramp(4)), cuda.AllocOn[float32](r.s, 4), cuda.AllocOn[float32](r.s, 4)
			r.s.Run("library", func(n cuda.Native) error {
				r.ok(r.base.StreamBeginCapture(driver.Stream(n.Stream), driver.CaptureGlobal))
				ending()
				return nil
			}, lost.Out())
			cuda.Copy(r.s, y, x)
			got := make([]float32, 4)
			err := y.Download(r.ctx, r.s, got)
			assert.ErrorContains(r, err, "it left a graph capture open")
			assert.True(r, cuda.ResultOK(err))
			assert.Equal(r, ramp(4), got)
			is[*cuda.MarkedError](r, tryDownload(r, r.s, lost))
		}
	})
}

func TestARunDoesNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates, and empties pools at random")
	}
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		r := unwrapped(t)
		b := cuda.Upload(r.s, ramp(1))
		run := func() {
			ran := false
			if r.s.Run("library", func(cuda.Native) error { ran = true; return nil }, b.InOut()); !ran {
				t.Fatal("it was skipped")
			}
		}
		for range 1000 { // This grows the journal and the markers.
			run()
		}
		assert.Zero(t, testing.AllocsPerRun(5000, run))
		require.NoError(t, r.dev.Close())
	})
}

func TestARunWhoseThreadCannotBePreparedLeavesItAsItWas(t *testing.T) {
	for _, op := range []testgpu.Op{testgpu.OpCtxGetCurrent, testgpu.OpCtxPushCurrent} {
		for depth := range 3 {
			r := simulated(t, testgpu.Config{})
			c := r.context()
			r.s.Run("warms up", func(cuda.Native) error { return nil })
			r.sync(r.s)
			runtime.LockOSThread()
			for range depth {
				r.ok(r.base.CtxPushCurrent(c))
			}
			r.failNext(op)
			r.s.Run("library", func(cuda.Native) error { t.Error("it ran"); return nil })
			gotDepth, gotMode := r.threadState()
			runtime.UnlockOSThread()
			assert.Equal(t, depth, gotDepth, op)
			assert.Equal(t, driver.CaptureGlobal, gotMode, op)
			assert.ErrorIs(t, r.s.Sync(r.ctx), code(driver.InvalidValue))
		}
	}
}
