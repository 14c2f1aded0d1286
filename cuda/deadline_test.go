package cuda_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestATimeoutNamesWhatIsRunningAndLosesNothing(t *testing.T) {
	everywhere(t, func(r *rig) {
		b := cuda.Upload(r.s, ramp(4))
		r.sync(r.s)
		began := time.Now()
		release := r.hold(r.s)
		r.s.Launch(nil, one)
		dst := make([]float32, 4)
		for _, err := range []error{r.s.Sync(soon(r)), b.Download(soon(r), r.s, dst), r.dev.Sync(soon(r))} {
			assert.ErrorIs(r, err, context.DeadlineExceeded)
			assert.False(r, cuda.ResultOK(err))
			assert.ErrorContains(r, err, `still running: kernel "gate", launch 1 on stream "main", from cuda/rig_test.go:`)
			assert.WithinRange(r, as[*cuda.TimeoutError](r, err).Since, began, time.Now())
		}
		release()
		assert.ErrorContains(r, r.s.Sync(r.ctx), "the kernel is nil")
		assert.Equal(r, make([]float32, 4), dst, "written after the call had returned")
		assert.Equal(r, ramp(4), download(r, r.s, b))
	})
}

func threads() int {
	n, _ := runtime.ThreadCreateProfile(nil)
	return n
}

func TestAbandonedWaitsLeaveNoThreads(t *testing.T) {
	everywhere(t, func(r *rig) {
		b := cuda.Upload(r.s, ramp(4))
		release, before := r.hold(r.s), threads()
		for i := range 1000 {
			ctx, cancel := context.WithTimeout(r.ctx, 150*time.Microsecond)
			if i%2 == 0 {
				is[*cuda.TimeoutError](r, r.s.Sync(ctx))
			} else {
				is[*cuda.TimeoutError](r, b.Download(ctx, r.s, make([]float32, 4)))
			}
			cancel()
		}
		for range 100 { // these wait inside the driver
			ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
			is[*cuda.TimeoutError](r, second(r.dev.LoadModule(ctx, tinyPTX)))
			cancel()
		}
		assert.Less(r, threads()-before, 2*runtime.GOMAXPROCS(0)+8)
		release()
		r.sync(r.s)
	})
}

func TestAFullStreamWaitsInGo(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.skipIfSanitized(fillsQueue)
		ctx, cancel := context.WithCancel(r.ctx)
		s, noop := r.stream(cuda.Context(ctx)), r.kernel("noop")
		release := r.hold(s)
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range 2000 {
				s.Launch(noop, one)
			}
		}()
		r.until("the stream is full", func() bool { return r.dev.Stats().Unfinished == 256 })
		is[*cuda.TimeoutError](r, s.Sync(soon(r)))
		is[*cuda.TimeoutError](r, cuda.Upload(r.s, ramp(1)).Download(soon(r), s, make([]float32, 1)))
		cancel()
		<-done
		assert.Equal(r, 256, r.faults.Calls(testgpu.OpLaunchKernel))
		release()
		assert.ErrorIs(r, s.Sync(r.ctx), context.Canceled)
	})
}

func TestALongWaitUsesTheDriversSignal(t *testing.T) {
	inBothModes(t, func(r *rig) {
		release := r.hold(r.s)
		go func() {
			r.until("it has asked", func() bool { return r.faults.Calls(testgpu.OpStreamAddCallback) == 1 })
			release()
		}()
		r.sync(r.s)
		assert.Equal(r, 1, r.faults.Calls(testgpu.OpStreamAddCallback))
	})
}

// A call that waited in the driver would return only when the held kernel had given up, after the test's own context.
func TestACallThatMakesManyEntriesKeepsItsDeadline(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.skipIfSanitized(fillsQueue)
		noop, triples := r.kernel("noop"), cuda.AllocOn[[3]byte](r.s, 4<<20)
		few := cuda.AllocOn[int32](r.s, 4)
		long := r.capture(func(c *cuda.Stream) {
			for range 200 {
				c.Launch(noop, one)
				few.Fill(c, 1)
			}
		})
		var library driver.Function
		r.raw(func() { library = r.rawKernel("noop") })
		for name, queue := range map[string]func(*cuda.Stream){
			"Replay": func(s *cuda.Stream) { s.Replay(long) },
			"Fill":   func(s *cuda.Stream) { triples.Fill(s, [3]byte{1, 2, 3}) },
			"Run": func(s *cuda.Stream) {
				s.Run("library", func(n cuda.Native) error {
					for range 12 {
						r.ok(r.base.LaunchKernel(&driver.Launch{Function: library, Stream: driver.Stream(n.Stream), Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{1, 1, 1}}))
					}
					return nil
				})
			},
		} {
			queue(r.s)
			r.sync(r.s)
			release := r.hold(r.s)
			ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
			for request := r.s.WithContext(ctx); ctx.Err() == nil; {
				queue(request)
			}
			cancel()
			require.NoError(r, r.ctx.Err(), name)
			assert.Less(r, r.dev.Stats().Unfinished, 100, name)
			release()
			_ = r.s.Sync(r.ctx) // The last call may have been skipped.
		}
	})
}
