package cuda_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestShutdownRacesWithEverything(t *testing.T) {
	for _, options := range [][]cuda.DeviceOption{nil, {cuda.NoBlame()}} {
		everywhere(t, func(r *rig) {
			r.dirty = true // work refused during the race is reported
			shared, scale := cuda.Upload(r.s, ramp(64)), r.kernel("scale")
			var rounds, queued, ran atomic.Int64
			var wg sync.WaitGroup
			for i := range 6 {
				wg.Go(func() {
					for {
						s, err := r.dev.NewStream()
						if err != nil {
							is[*cuda.ClosedError](r, err)
							return
						}
						y := cuda.AllocOn[float32](s, 64)
						s.Launch(scale, cuda.Grid1D(64, 64), shared.In(), y.Out(), cuda.Value(float32(2)), cuda.Value(int32(64)))
						queued.Add(1)
						s.Callback(func(context.Context, error) error { ran.Add(1); return nil })
						s.RecordEvent()
						_, _ = cuda.AllocPinned[byte](r.ctx, r.dev, 100) // may be refused
						if got := make([]float32, 64); i%2 == 0 && cuda.ResultOK(y.Download(r.ctx, s, got)) {
							assert.EqualValues(r, 128, got[63])
						}
						if i%3 == 0 {
							assert.NoError(r, errors.Join(y.Close(), s.Close()))
						} else if i == 1 {
							runtime.GC()
						}
						rounds.Add(1)
					}
				})
			}
			r.until("they are all busy", func() bool { return rounds.Load() > 60 })
			if err := r.dev.Shutdown(r.ctx); err != nil {
				assert.Nil(r, as[*cuda.SyncError](r, err).Result)
			}
			wg.Wait()
			r.until("no goroutine is left", func() bool { return len(ourGoroutines()) == 0 })
			assert.Equal(r, queued.Load(), ran.Load())
			st := r.dev.Stats()
			assert.Equal(r, []int64{0, 0, 0}, []int64{int64(st.Live), int64(st.Leaked), st.DeviceBytes + st.PinnedBytes + st.CachedBytes})
			if r.sim != nil {
				r.sim.Wait()
				assert.Empty(r, r.sim.Violations())
				assert.Equal(r, testgpu.Usage{Contexts: 1}, r.sim.Live())
			}
		}, options...)
	}
}

func TestShutdownCanTimeOutAndBeCalledAgain(t *testing.T) {
	inBothModes(t, func(r *rig) {
		neighbour := must(r.device(0).NewStream())(r)
		theirs, ours := cuda.Upload(neighbour, ramp(4)), cuda.Upload(r.s, ramp(4))
		release := r.holdUsing(r.s, cuda.Indirect(ours.In()))
		r.s.Launch(nil, one)
		assert.ErrorIs(r, r.dev.Shutdown(soon(r)), context.DeadlineExceeded)
		assert.Zero(r, r.faults.Calls(append(blockingFrees, testgpu.OpMemFreeAsync, testgpu.OpPrimaryCtxRelease)...))
		is[*cuda.ClosedError](r, second(r.dev.NewStream()))
		release()
		assert.ErrorContains(r, r.dev.Shutdown(r.ctx), "the kernel is nil")
		assert.NoError(r, errors.Join(r.dev.Close(), ours.Close(), r.s.Close(), r.mod.Close()))
		assert.Equal(r, ramp(4), download(r, neighbour, theirs), "another user of the context")
	})
}

func TestADroppedDeviceIsReleased(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	before := r.sim.Live()
	func() {
		s := must(must(cuda.Open(0, using(r.sim)))(r).NewStream())(r)
		cuda.Upload(s, ramp(4))
	}()
	r.collect()
	r.until("it has let go", func() bool { return r.sim.Live() == before })
}

func TestShutdownEndsAfterAThreadCouldNotBePrepared(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	// The first is the release queue's, and the second the stream's own.
	r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpExchangeCaptureMode}, Nth: 2})
	assert.ErrorIs(t, r.s.Close(), code(driver.InvalidValue))
	assert.NoError(t, r.dev.Shutdown(r.ctx))
}

func TestShutdownInsideAScopedCallIsRefused(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	is[*cuda.MisuseError](t, r.dev.Do(func(cuda.Native) error { return r.dev.Close() }))
	is[*cuda.MisuseError](t, must(cuda.AllocPinned[int32](r.ctx, r.dev, 1))(r).Access(r.ctx, func([]int32) error { return r.dev.Close() }))
	saxpy(r)
}
