package cuda_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/sink"
)

// status queues a callback and gives what it is told.
func status(s *cuda.Stream, buffers ...cuda.Arg) <-chan error {
	told := make(chan error, 2)
	s.Callback(func(_ context.Context, status error) error { told <- status; return nil }, buffers...)
	return told
}

func TestCallbacksRunOnceInOrderAfterTheWork(t *testing.T) {
	inBothModes(t, func(r *rig) {
		release := r.hold(r.s)
		var order, want []int
		first := status(r.s)
		for i := range 100 {
			r.s.Launch(r.kernel("noop"), one)
			r.s.Callback(func(_ context.Context, status error) error { order = append(order, i); return status })
			want = append(want, i)
		}
		is[*cuda.TimeoutError](r, r.s.Sync(soon(r)))
		assert.Empty(r, first, "it ran before the work had ended")
		release()
		r.sync(r.s)
		assert.Equal(r, want, order)
		assert.Len(r, first, 1)
	})
}

func TestCallbacksRunWithoutASync(t *testing.T) {
	inBothModes(t, func(r *rig) {
		release := r.hold(r.s)
		told := status(r.s)
		r.hold(r.s) // later work does not hold it up
		release()
		assert.NoError(r, <-told)
	})
}

func TestASlowCallbackHoldsUpNoWork(t *testing.T) {
	inBothModes(t, func(r *rig) {
		proceed := make(chan struct{})
		started := make(chan struct{})
		r.s.Callback(func(context.Context, error) error { close(started); <-proceed; return nil })
		queued := line(-1)
		<-started
		for range 600 { // more than a stream holds
			r.s.Launch(r.kernel("noop"), one)
		}
		require.NoError(r, r.s.RecordEvent().Wait(r.ctx))
		assert.NoError(r, <-status(r.stream()))
		timeout := as[*cuda.TimeoutError](r, r.s.Sync(soon(r)))
		require.NotNil(r, timeout.Running)
		assert.Equal(r, "callback", timeout.Running.Op)
		assert.Contains(r, []string{queued, ""}, timeout.Running.Site)
		close(proceed)
		r.sync(r.s)
	})
}

func TestACallbacksFailureComesBackAndIsTold(t *testing.T) {
	everywhere(t, func(r *rig) {
		release, mine := r.hold(r.s), errors.New("publish failed")
		r.s.Callback(func(context.Context, error) error { return mine })
		queued := line(-1)
		r.s.Callback(func(context.Context, error) error { panic("oops") })
		r.s.Callback(func(context.Context, error) error { runtime.Goexit(); return nil })
		told := status(r.s)
		release()
		err := r.s.Sync(r.ctx)
		assert.ErrorIs(r, err, mine)
		assert.ErrorContains(r, err, `callback on stream "main", from `+queued+": publish failed")
		assert.ErrorContains(r, err, "panic: oops")
		assert.ErrorContains(r, err, "Goexit")
		assert.ErrorIs(r, <-told, mine)
		assert.NoError(r, <-status(r.s), "it has been delivered")
	})
}

func TestCallbacksAndEventsAreToldWithoutConsuming(t *testing.T) {
	everywhere(t, func(r *rig) {
		b, other := cuda.Upload(r.s, ramp(4)), r.stream()
		release := r.hold(r.s)
		before, early := status(r.s), r.s.RecordEvent()
		r.spoil(r.s, b)
		after, late := status(r.s), r.s.RecordEvent()
		release()
		assert.NoError(r, <-before)
		assert.NoError(r, early.Wait(r.ctx))
		is[*cuda.MisuseError](r, <-after)
		is[*cuda.MisuseError](r, late.Wait(r.ctx))
		is[*cuda.MisuseError](r, r.s.Sync(r.ctx))
		is[*cuda.MisuseError](r, late.Wait(r.ctx))

		assert.NoError(r, <-status(other))
		is[*cuda.MarkedError](r, <-status(other, b.In()))
		is[*cuda.MarkedError](r, other.RecordEvent(b.In()).Wait(r.ctx))
		r.sync(other)
	})
}

func TestACallbackFollowsTheWritersOfItsBuffers(t *testing.T) {
	inBothModes(t, func(r *rig) {
		b, other := cuda.Upload(r.s, ramp(4)), r.stream()
		release := r.holdUsing(r.s, cuda.Indirect(b.InOut()))
		told := status(other, b.In())
		is[*cuda.TimeoutError](r, other.Sync(soon(r)))
		release()
		assert.NoError(r, <-told)
	})
}

func TestACallbackMayQueueCloseAndSync(t *testing.T) {
	inBothModes(t, func(r *rig) {
		b, got := cuda.Upload(r.s, ramp(4)), make([]float32, 4)
		r.s.Callback(func(ctx context.Context, _ error) error {
			for range 300 {
				r.scale(r.s, b, b, 1)
			}
			r.scale(r.s, b, b, 2)
			elsewhere := make(chan error)
			go func() { elsewhere <- r.s.Sync(ctx) }()
			return errors.Join(<-elsewhere, b.Download(ctx, r.s, got), b.Close(), r.dev.Sync(ctx), r.s.Sync(r.ctx))
		})
		r.sync(r.s)
		assert.Equal(r, []float32{2, 4, 6, 8}, got)

		r.s.Callback(func(context.Context, error) error { return r.dev.Close() })
		assert.ErrorContains(r, r.s.Sync(r.ctx), "would wait for itself")
	})
}

func TestCallbacksBehindAndAfterAFault(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		release := r.hold(r.s)
		r.fault(r.s)
		behind := status(r.s)
		release()
		assert.ErrorIs(r, as[*cuda.PoisonedError](r, <-behind), code(driver.IllegalAddress))
		after := status(r.s)
		is[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		assert.Len(r, after, 1)
		is[*cuda.PoisonedError](r, <-after)
		assert.Empty(r, behind)
	})
}

func TestEvents(t *testing.T) {
	inBothModes(t, func(r *rig) {
		other := r.stream()
		release := r.hold(r.s)
		start := r.s.RecordEvent()
		r.s.Launch(r.kernel("spin"), one, cuda.Value(uint64(2*time.Millisecond)))
		end := r.s.RecordEvent()
		other.WaitEvent(end)

		reached, err := end.Poll()
		require.NoError(r, err)
		assert.False(r, reached)
		assert.ErrorContains(r, second(cuda.Elapsed(start, end)), "not been reached")
		is[*cuda.TimeoutError](r, end.Wait(soon(r)))
		is[*cuda.TimeoutError](r, other.Sync(soon(r)))
		release()
		r.sync(other)
		reached, err = end.Poll()
		require.NoError(r, err)
		assert.True(r, reached)
		assert.Greater(r, must(cuda.Elapsed(start, end))(r), 1900*time.Microsecond)
		require.NoError(r, end.Close())
		is[*cuda.ClosedError](r, end.Wait(r.ctx))
	})
}

func TestAnEventOrdersTwoDevices(t *testing.T) {
	r := simulated(t, testgpu.Config{Devices: 2})
	far := must(r.device(1).NewStream())(r)
	release := r.hold(r.s)
	e := r.s.RecordEvent()
	far.WaitEvent(e)
	require.NoError(t, e.Close())
	is[*cuda.TimeoutError](t, far.Sync(soon(r)))
	release()
	r.sync(far)

	dead := r.s.RecordEvent()
	r.fault(r.s)
	<-r.dev.Poisoned()
	far.WaitEvent(dead)
	assert.ErrorContains(t, far.Sync(r.ctx), "device 0 is poisoned")
	assert.NoError(t, far.Device().Err(), "one device's fault does not poison another")
}

func TestACallbackThatNamesAClosedBufferIsToldSo(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	b := cuda.Upload(r.s, ramp(4))
	require.NoError(t, b.Close())
	is[*cuda.ClosedError](t, <-status(r.s, b.In()))
	assert.Len(t, as[*cuda.SyncError](t, r.s.Sync(r.ctx)).Work, 1)
}

func TestRecordingFromTheDriversThread(t *testing.T) {
	everywhere(t, func(r *rig) {
		var own sink.Sink
		failure := errors.New("seen on the driver's thread")
		r.s.Run("their callback", func(n cuda.Native) error {
			r.ok(r.base.StreamAddCallback(driver.Stream(n.Stream), func(driver.Result) {
				own.Record(failure)
				r.dev.Record(failure)
			}))
			return nil
		})
		assert.Equal(r, []error{failure}, as[*cuda.SyncError](r, r.s.Sync(r.ctx)).Deferred)
		assert.Same(r, failure, own.Drain())
	})
}

func TestShutdownWaitsForACallbackOnAClosedStream(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	require.NoError(t, r.s.Close())
	proceed, mine := make(chan struct{}), errors.New("its own")
	r.s.Callback(func(context.Context, error) error { <-proceed; return mine })
	is[*cuda.TimeoutError](t, r.dev.Shutdown(soon(r)))
	close(proceed)
	assert.ErrorIs(t, r.dev.Shutdown(r.ctx), mine)
}

func TestCallbacksStayBoundedAfterTheStreamsContextEnds(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	ctx, cancel := context.WithCancel(r.ctx)
	s := r.stream(cuda.Context(ctx))
	release := r.hold(s)
	cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 5000 {
			s.Callback(func(context.Context, error) error { return nil })
		}
	}()
	r.until("it is full", func() bool { return r.dev.Stats().Callbacks >= 4096 })
	is[*cuda.TimeoutError](t, s.Sync(soon(r)))
	assert.Equal(t, 1, r.dev.Stats().Unfinished)
	assert.Equal(t, 4096, r.dev.Stats().Callbacks)
	release()
	<-done
}

func TestAnEventThatNamesAFailedAllocationStillOrders(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	other, release := r.stream(), r.hold(r.s)
	e := r.s.RecordEvent(cuda.AllocOn[byte](r.s, tebibyte).In())
	other.WaitEvent(e)
	is[*cuda.TimeoutError](t, other.Sync(soon(r)))
	release()
	r.sync(other)
	is[*cuda.OutOfMemoryError](t, e.Wait(r.ctx))
	is[*cuda.OutOfMemoryError](t, r.s.Sync(r.ctx))
}
