package cuda_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/sink"
)

func TestThreeKindsOfFailureAreToldApart(t *testing.T) {
	everywhere(t, func(r *rig) {
		good, bad, lost := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
		r.sync(r.s)
		cleanup := errors.New("cleanup")
		r.spoil(r.s, bad)
		r.spoil(r.s, lost)
		r.dev.Record(cleanup)

		all := as[*cuda.SyncError](r, tryDownload(r, r.s, bad))
		is[*cuda.MarkedError](r, all.Result)
		assert.Len(r, all.Work, 1)
		assert.Equal(r, []error{cleanup}, all.Deferred)

		r.dev.Record(cleanup)
		err := tryDownload(r, r.s, good)
		assert.EqualError(r, err, "deferred: cleanup")
		assert.True(r, cuda.ResultOK(err))
		assert.False(r, cuda.ResultOK(errors.Join(err, all)))
	})
}

func TestErrorsStayWithTheirStream(t *testing.T) {
	everywhere(t, func(r *rig) {
		other := r.stream(cuda.Label("other"))
		other.Launch(nil, one)
		r.sync(r.s)
		_, _, err := r.dev.Memory()
		require.NoError(r, err, "no other call fails because of a sink")
		assert.ErrorContains(r, r.dev.Sync(r.ctx), `on stream "other"`)
		r.sync(other)
	})
}

func TestLeftoversOfAStreamGoToTheDevice(t *testing.T) {
	fail := func(r *rig) *cuda.Stream {
		s := r.stream()
		for range 20 {
			s.Launch(nil, one)
		}
		return s
	}
	check := func(r *rig, err error) {
		assert.Len(r, as[*cuda.SyncError](r, err).Deferred, 17)
		assert.EqualValues(r, 4, as[*sink.OverflowError](r, err).Dropped)
		st := r.dev.Stats()
		assert.Equal(r, []uint64{20, 16, 4}, []uint64{st.Recorded, st.Delivered, st.Dropped})
	}
	t.Run("closed", func(t *testing.T) {
		everywhere(t, func(r *rig) {
			require.NoError(r, fail(r).Close())
			check(r, r.s.Sync(r.ctx))
		})
	})
	t.Run("collected", func(t *testing.T) {
		everywhere(t, func(r *rig) {
			fail(r)
			r.collect()
			r.until("the stream is closed", func() bool { return r.dev.Stats().PendingReleases == 0 })
			check(r, r.s.Sync(r.ctx))
		})
	})
}

func TestAFreeThatFailsAfterCollection(t *testing.T) {
	everywhere(t, func(r *rig) {
		if r.sim == nil {
			plantsFault(r.T)
		}
		b, made := must(cuda.Alloc[byte](r.ctx, r.dev, 1<<20, cuda.Label("kv-cache")))(r), line(0)
		r.s.Run("free it behind our back", func(n cuda.Native) error {
			r.ok(r.base.MemFreeAsync(driver.Ptr(b.Addr()), driver.Stream(n.Stream)))
			return nil
		}, b.InOut())
		r.sync(r.s)
		r.dirty = true // the double free
		r.collect()
		err := r.dev.Sync(r.ctx)
		assert.EqualError(r, err, `deferred: free buffer "kv-cache" (1 MiB, made at `+made+`): invalid value (CUDA_ERROR_INVALID_VALUE, 1)`)
		is[*finalizer.Error](r, err)
		assert.Equal(r, 1, r.dev.Stats().Leaked)
		r.sync(r.s)
	}, cuda.Guard(cuda.GuardOff))
}

func TestCloseReturnsWhatFailsAtOnce(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.dirty = true
	idle, busy := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
	r.sync(r.s)
	release := r.holdUsing(r.s, cuda.Indirect(busy.In()))
	for _, b := range []*cuda.Buffer[float32]{idle, busy} {
		r.failNext(testgpu.OpMemFreeAsync)
		assert.Equal(t, "free", as[*finalizer.Error](t, b.Close()).Op)
	}
	release()
	assert.NoError(t, r.dev.Sync(r.ctx), "and not again")
}

func TestAStreamsContextSkipsNewWork(t *testing.T) {
	inBothModes(t, func(r *rig) {
		ctx, cancel := context.WithCancel(r.ctx)
		s := r.stream(cuda.Context(ctx))
		x, y := cuda.Upload(s, ramp(4)), cuda.Upload(s, ramp(4))
		cancel()
		for range 100 {
			r.scale(s, x, y, 2)
		}
		err := s.Sync(r.ctx)
		assert.ErrorIs(r, err, context.Canceled)
		assert.Len(r, as[*cuda.SyncError](r, err).Work, 1)
		assert.Zero(r, r.faults.Calls(testgpu.OpLaunchKernel))
		assert.Equal(r, ramp(4), download(r, r.s, x))
		assert.ErrorIs(r, tryDownload(r, r.s, y), context.Canceled)
	})
}

func TestAFailedWaitStillDrains(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	release := r.hold(r.s)
	r.s.Launch(nil, one)
	r.failNext(testgpu.OpEventQuery)
	r.until("the failed poll is recorded", func() bool { return r.dev.Stats().Recorded == 2 })
	release()
	err := r.s.Sync(r.ctx)
	assert.ErrorContains(t, err, "the kernel is nil")
	assert.ErrorIs(t, err, code(driver.InvalidValue))
	r.sync(r.s)
}

func TestWorkThatCannotBeFollowedIsLeaked(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.dirty = true
	b := cuda.Upload(r.s, ramp(4))
	r.sync(r.s)
	r.holdUsing(r.s, cuda.Indirect(b.Out()))
	r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpEventQuery, testgpu.OpStreamQuery}})
	assert.ErrorContains(t, r.s.Sync(r.ctx), "so what it uses is leaked")
	assert.False(t, cuda.ResultOK(tryDownload(r, r.stream(), b)))
	require.NoError(t, b.Close())
	assert.ErrorContains(t, r.dev.Close(), "its resources are leaked")
	assert.Zero(t, r.faults.Calls(testgpu.OpMemFreeAsync, testgpu.OpPrimaryCtxRelease))
	assert.Equal(t, 1, r.dev.Stats().Leaked)
}

func TestResultOKIsNotFooledByAnotherCallsError(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	other, p := r.stream(), must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
	r.dev.Record(errors.New("some cleanup failed"))
	r.s.Run("step", func(cuda.Native) error { return other.Sync(r.ctx) }, p.Out())
	assert.False(t, cuda.ResultOK(p.Access(r.ctx, func([]float32) error { return nil })))
	assert.False(t, cuda.ResultOK(r.s.RecordEvent(p.In()).Wait(r.ctx)))
	assert.False(t, cuda.ResultOK(r.s.Sync(r.ctx)))
}

func TestADevicesSyncAnswersForClosedStreamsToo(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.dev.Record(errors.New("some cleanup failed"))
	assert.True(t, cuda.ResultOK(r.dev.Sync(r.ctx)))
	r.s.Launch(nil, one)
	require.NoError(t, r.s.Close())
	assert.False(t, cuda.ResultOK(r.dev.Sync(r.ctx)))
}
