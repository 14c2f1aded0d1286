package cuda_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// rawStream needs the context current.
func (r *rig) rawStream() driver.Stream {
	s, result := r.base.StreamCreate()
	r.ok(result)
	r.Cleanup(func() { r.raw(func() { r.ok(r.base.StreamDestroy(s)) }) })
	return s
}

// capturing runs fn on another goroutine during a global-mode capture of s, and
// checks that the capture survives.
func (r *rig) capturing(s driver.Stream, fn func()) {
	r.raw(func() {
		r.ok(r.base.StreamBeginCapture(s, driver.CaptureGlobal))
		done := make(chan struct{})
		go func() { defer close(done); fn() }()
		<-done
		graph, result := r.base.StreamEndCapture(s)
		r.ok(result)
		r.ok(r.base.GraphDestroy(graph))
	})
}

func TestAnotherThreadsCaptureSurvivesUs(t *testing.T) {
	inBothModes(t, func(r *rig) {
		var theirs driver.Stream
		r.raw(func() { theirs = r.rawStream() })
		saxpy(r)
		r.capturing(theirs, func() {
			saxpy(r)
			assert.NoError(r, must(cuda.Alloc[byte](r.ctx, r.dev, 64))(r).Close())
			assert.NoError(r, r.stream().RecordEvent().Wait(r.ctx))
			r.s.Launch(r.kernel("noop"), one)
			assert.NoError(r, <-status(r.s)) // found by the watcher
			r.collect()
			assert.NoError(r, r.dev.Sync(r.ctx))
			assert.Zero(r, r.dev.Stats().DeviceBytes)
		})
	})
}

func TestATrimLeavesACaptureInsideRunValid(t *testing.T) {
	inBothModes(t, func(r *rig) {
		require.NoError(r, cuda.AllocOn[byte](r.s, 64).Close())
		r.sync(r.s)
		r.s.Run("capture", func(n cuda.Native) error {
			r.capturing(driver.Stream(n.Stream), func() { assert.NoError(r, r.dev.Trim(r.ctx)) })
			return nil
		})
		r.sync(r.s)
	})
}

func TestWorkOnAStreamBeingCapturedIsRefused(t *testing.T) {
	inBothModes(t, func(r *rig) {
		var theirs driver.Stream
		r.raw(func() { theirs = r.rawStream() })
		s := must(r.dev.BorrowStream(uintptr(theirs), nil))(r)
		b := cuda.Upload(s, ramp(4))
		release := r.hold(s) // polled all through the capture
		r.capturing(theirs, func() {
			b.Fill(s, 0)
			release()
			err := s.Sync(r.ctx)
			assert.ErrorContains(r, as[*cuda.SyncError](r, err).Work[0], "capturing the stream into a graph")
			assert.False(r, cuda.ResultOK(err))
		})
		is[*cuda.MarkedError](r, tryDownload(r, s, b))
		require.NoError(r, b.ClearMark())
		assert.Equal(r, ramp(4), download(r, s, b))
		require.NoError(r, s.Close())
		require.NoError(r, r.dev.Sync(r.ctx))
	})
}

func TestBorrowedThingsAreReturnedNotDestroyed(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.raw(func() {
			context, _ := r.base.CtxGetCurrent()
			theirStream := r.rawStream()
			ptr, result := r.base.MemAlloc(16)
			r.ok(result)
			returned := make(chan string, 3)
			done := func(what string) func() { return func() { returned <- what } }

			dev := must(cuda.BorrowContext(uintptr(context), done("context"), using(r.faults)))(r)
			assert.Equal(r, r.dev.Name(), dev.Name())
			s := must(dev.BorrowStream(uintptr(theirStream), done("stream")))(r)
			assert.ErrorContains(r, second(cuda.Borrow[uint32](dev, uintptr(ptr), 1<<28, done("never"))), "past the end")
			b := must(cuda.Borrow[uint32](dev, uintptr(ptr), 4, done("buffer")))(r)
			r.ok(r.base.MemsetAsync(ptr, 7, 4, 4, theirStream))
			assert.Equal(r, []uint32{7, 7, 7, 7}, download(r, s, b))

			release := r.hold(r.s)
			s.WaitEvent(r.s.RecordEvent())
			b.Fill(s, 1)
			require.NoError(r, errors.Join(b.Close(), s.Close()))
			is[*cuda.TimeoutError](r, dev.Sync(soon(r)))
			assert.Empty(r, returned, "they are still in use")
			release()
			assert.ElementsMatch(r, []string{"buffer", "stream"}, []string{<-returned, <-returned})
			require.NoError(r, dev.Close())
			assert.Equal(r, "context", <-returned)

			assert.Zero(r, r.faults.Calls(testgpu.OpMemFree, testgpu.OpMemFreeAsync, testgpu.OpPrimaryCtxRelease))
			r.ok(r.base.StreamSynchronize(theirStream))
			r.ok(r.base.MemFree(ptr))
		})
	})
}

func TestSyncOnABorrowedStreamWaitsForItsOwner(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.raw(func() {
			for _, theirs := range []driver.Stream{r.rawStream(), 0} {
				s := must(r.dev.BorrowStream(uintptr(theirs), nil))(r)
				event, result := r.base.EventCreate(false)
				r.ok(result)
				release := r.hold(r.s)
				r.s.Run("record", func(n cuda.Native) error { r.ok(r.base.EventRecord(event, driver.Stream(n.Stream))); return nil })
				r.ok(r.base.StreamWaitEvent(theirs, event))
				is[*cuda.TimeoutError](r, s.Sync(soon(r)))
				release()
				r.sync(s)
				r.ok(r.base.EventDestroy(event))
				require.NoError(r, s.Close())
			}
		})
	})
}

func TestForeignWorkIsTreatedAsALaunch(t *testing.T) {
	inBothModes(t, func(r *rig) {
		b := cuda.AllocOn[uint32](r.s, 4)
		var replay driver.GraphExec
		r.s.Run("capture", func(n cuda.Native) error {
			current, _ := r.base.CtxGetCurrent()
			assert.EqualValues(r, n.Context, current)
			s := driver.Stream(n.Stream)
			r.ok(r.base.StreamBeginCapture(s, driver.CaptureGlobal))
			r.ok(r.base.MemsetAsync(driver.Ptr(b.Addr()), 9, 4, 4, s))
			graph, result := r.base.StreamEndCapture(s)
			r.ok(result)
			replay, result = r.base.GraphInstantiate(graph)
			r.ok(result)
			r.ok(r.base.GraphDestroy(graph))
			return nil
		})
		handle := must(r.dev.Attach(func() error { r.ok(r.base.GraphExecDestroy(replay)); return nil }))(r)
		r.s.Run("replay", func(n cuda.Native) error {
			r.ok(r.base.GraphLaunch(replay, driver.Stream(n.Stream)))
			return nil
		}, b.Out(), handle.Use())
		assert.Equal(r, []uint32{9, 9, 9, 9}, download(r, r.stream(), b))

		status := errors.New("bad status")
		r.s.Run("gemm", func(cuda.Native) error { return status }, b.Out())
		r.s.Run("downstream", func(cuda.Native) error { r.Error("it was not skipped"); return nil }, b.In())
		r.s.Run("panics", func(cuda.Native) error { panic("oops") })
		r.s.Run("reenters", func(cuda.Native) error { r.s.Launch(r.kernel("noop"), one); return nil })
		err := r.s.Sync(r.ctx)
		assert.ErrorContains(r, err, `call "gemm", launch 3`)
		assert.ErrorContains(r, err, "panic: oops")
		assert.ErrorContains(r, err, "would wait for itself")
		assert.ErrorIs(r, tryDownload(r, r.s, b), status)
	})
}

func TestForeignWorkIsBlamed(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		var trap driver.Function
		require.NoError(r, r.dev.Do(func(cuda.Native) error { trap = r.rawKernel("trap"); return nil }))
		r.s.Run("their gemm", func(n cuda.Native) error {
			r.ok(r.base.LaunchKernel(&driver.Launch{Function: trap, Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{1, 1, 1}, Stream: driver.Stream(n.Stream)}))
			return nil
		})
		assert.ErrorContains(r, r.s.Sync(r.ctx), `most likely call "their gemm", launch 1 on stream "main", from `+line(-4))
	})
}

func TestAttachedHandlesGoBeforeTheDevice(t *testing.T) {
	everywhere(t, func(r *rig) {
		var order []string
		attach := func(name string, err error) *cuda.Handle {
			return must(r.dev.Attach(func() error {
				current, _ := r.base.CtxGetCurrent()
				assert.NotZero(r, current)
				assert.Zero(r, r.faults.Calls(testgpu.OpMemFreeAsync), "it may need its workspace")
				order = append(order, name)
				return err
			}, cuda.Label(name)))(r)
		}
		workspace, failure := cuda.Upload(r.s, ramp(4)), errors.New("not initialized")
		busy, kept := attach("busy", nil), attach("kept", failure)
		assert.ErrorIs(r, attach("closed", failure).Close(), failure)

		release := r.holdUsing(r.s, busy.Use())
		require.NoError(r, busy.Close())
		assert.Equal(r, []string{"closed"}, order)
		release()
		require.NoError(r, r.dev.Sync(r.ctx))
		assert.ErrorContains(r, r.dev.Close(), `deferred: release handle "kept"`)
		assert.Equal(r, []string{"closed", "busy", "kept"}, order)
		assert.NoError(r, errors.Join(kept.Close(), workspace.Close()))
	})
}

func TestAStuckHandleHoldsUpNoFree(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	stuck, proceed := make(chan struct{}), make(chan struct{})
	must(r.dev.Attach(func() error { close(stuck); <-proceed; return nil }, cuda.Label("blas")))(r)
	r.collect()
	<-stuck
	must(cuda.Alloc[byte](r.ctx, r.dev, 64))(r)
	r.collect()
	r.until("the buffer is freed", func() bool { return r.dev.Stats().DeviceBytes == 0 })
	err := r.dev.Sync(soon(r))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, `still releasing handle "blas"`)
	close(proceed)
}

func TestABorrowedStreamWhoseCloseFailedHidesNoPendingRelease(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.dirty = true
	var returned atomic.Bool
	s := must(r.dev.BorrowStream(0, func() { returned.Store(true) }))(r)
	r.failNext(testgpu.OpCtxPushCurrent)
	require.Error(t, s.Close())
	r.until("the stream is returned", func() bool { r.collect(); return returned.Load() })
	require.NoError(t, r.dev.Sync(r.ctx))

	h := must(r.dev.Attach(func() error { return nil }))(r)
	defer r.holdKeeping(r.s)()
	r.s.Launch(r.kernel("noop"), one, h.Use())
	require.NoError(t, h.Close())
	assert.Equal(t, 1, r.dev.Stats().PendingReleases)
}
