package cuda_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/stream"
)

// litter is what foreign code may leave on its thread.
var litter = map[string]func(*rig, driver.Context){
	"a pushed context": func(r *rig, c driver.Context) { r.ok(r.base.CtxPushCurrent(c)) },
	"no context":       func(r *rig, _ driver.Context) { r.ok(r.base.CtxPopCurrent()) },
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

func TestForeignCodeLeavesNothingOnItsCallersThread(t *testing.T) {
	everywhere(t, func(r *rig) {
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
	everywhere(t, func(r *rig) {
		for _, ending := range []func(){func() {}, func() { panic("library") }} {
			x, y, lost := cuda.Upload(r.s, ramp(4)), cuda.AllocOn[float32](r.s, 4), cuda.AllocOn[float32](r.s, 4)
			r.s.Run("library", func(n cuda.Native) error {
				r.ok(r.base.StreamBeginCapture(driver.Stream(n.Stream), driver.CaptureGlobal))
				ending()
				return nil
			}, lost.Out())
			r.scale(r.s, x, y, 1)
			got := make([]float32, 4)
			err := y.Download(r.ctx, r.s, got)
			assert.ErrorContains(r, err, "it left a graph capture open")
			assert.True(r, cuda.ResultOK(err))
			assert.Equal(r, ramp(4), got)
			is[*cuda.MarkedError](r, tryDownload(r, r.s, lost))
		}
	})
}
