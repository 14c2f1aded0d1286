package stream_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

type releaser struct{ calls []string }

func (r *releaser) Flush(context.Context) error    { r.calls = append(r.calls, "flush"); return nil }
func (r *releaser) Shutdown(context.Context) error { r.calls = append(r.calls, "shutdown"); return nil }

func TestCloseNeverWaitsAndTearsDownAfterTheWork(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		r.on(func() error { return errOther }, "Close")
		s.refused()
		open := s.block()
		require.NoError(t, s.Close())
		require.NoError(t, s.Close())
		assert.EqualError(t, s.sync(), `stream "s" is closed`)
		err := r.lane("heir").sync()
		assert.ErrorIs(t, err, errBoom)
		assert.True(t, stream.ResultOK(err))
		assert.Zero(t, r.count("Close"))

		open()
		if err := r.Shutdown(r.ctx); r.full {
			assert.ErrorContains(t, err, `close stream "s": other`)
			assert.Equal(t, 2, r.count("Close"))
		}
		assert.Equal(t, r.count("NewMarker"), r.count("CloseMarker"))
		assert.EqualError(t, r.Usable(), "the device is closed")
	})
}

// Each call of the backend holds a thread.
func TestManyStreamsAreTornDownOneAtATime(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	closing, letClose := r.gate()
	r.on(func() error { closing(); return nil }, "Close")
	running, finish := r.gate()
	for range 100 {
		s := r.lane("")
		s.launch("held", running)
		require.NoError(t, s.Close())
	}
	finish()
	r.until(func() bool { return r.Stats().Unfinished == 0 && r.count("Close") >= 1 }, "the teardowns are due")
	assert.ErrorIs(t, r.Shutdown(brief(t)), context.DeadlineExceeded)
	assert.Equal(t, 1, r.count("Close"))
	letClose()
	require.NoError(t, r.Shutdown(r.ctx))
	assert.Equal(t, 100, r.count("Close"))
}

func TestACollectedStreamLeavesItsErrorsAndDropsToTheDevice(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		x := r.cell("x")
		open := func() func() {
			s := r.lane("dropped")
			for range 20 {
				s.refused()
			}
			return s.block(x.Out())
		}()
		require.NoError(t, finalizer.Collect(r.ctx))
		err := r.lane("heir").sync()
		assert.Len(t, as[*stream.SyncError](t, err).Deferred, 17)
		assert.EqualValues(t, 4, as[*sink.OverflowError](t, err).Dropped)
		assert.Equal(t, sink.Stats{Recorded: 20, Delivered: 16, Dropped: 4}, r.Stats().Errors)
		assert.EqualValues(t, 1, x.n.Load())
		open()
		r.until(func() bool { return x.n.Load() == 0 }, "let go with no sync")
	})
}

func TestAnIdleDeviceHasNoGoroutines(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		before := goleak.IgnoreCurrent()
		s := r.lane("s")
		s.watch(nil)
		s.launch("k", nothing)
		require.NoError(t, s.status()())
		goleak.VerifyNone(t, before)
		runtime.KeepAlive(s)
	})
}

func TestManagedReleasesComeAfterTheWorkAndBeforeTheDrain(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		queue, last := finalizer.NewQueue(r.Device, finalizer.QueueOptions{}), new(releaser)
		r.Manage(queue)
		r.Manage(nil)
		r.Manage(last)
		s := r.lane("s")
		for _, wait := range []func(context.Context) error{r.Sync, r.Shutdown} {
			owner := new(cell)
			res, err := finalizer.Attach(queue, owner, errBoom, func(err error) error { return err }, finalizer.Options{})
			require.NoError(t, err)
			open := s.block(stream.Hold(res))
			runtime.KeepAlive(owner)
			require.NoError(t, res.Close())
			assert.ErrorIs(t, wait(brief(t)), context.DeadlineExceeded)
			assert.Equal(t, 1, queue.Stats().Held)
			open()
			assert.ErrorIs(t, wait(r.ctx), errBoom)
		}
		assert.Equal(t, []string{"flush", "shutdown"}, last.calls)
	})
}

func TestShutdownRacesWithEverything(t *testing.T) {
	for range 4 {
		everyMode(t, func(t *testing.T, r *rig) {
			x := r.cell("x")
			var started, wg sync.WaitGroup
			lanes := []lane{r.lane("a"), r.lane("b"), r.lane("c")}
			for i, action := range []func(lane){
				func(s lane) { s.launch("k", func() { x.value++ }, x.Out()) },
				func(s lane) { s.launch("k", func() { x.value++ }, x.InOut()) },
				func(s lane) { s.refused(x.Out()) },
				func(s lane) { s.then(func(context.Context, error) error { return errOther }, x.In()) },
				func(s lane) { s.Fail(errOther) },
				func(s lane) { _, _ = s.Poll() },
				func(s lane) { assert.NotErrorIs(t, s.sync(), context.DeadlineExceeded) },
				func(s lane) { _, err := s.read(x); assert.NotErrorIs(t, err, context.DeadlineExceeded) },
			} {
				started.Add(1)
				wg.Go(func() {
					for n := range 24 {
						if action(lanes[(i+n)%3]); n == 12 {
							started.Done()
						}
						runtime.Gosched()
					}
				})
			}
			started.Wait()
			require.NoError(t, lanes[0].Close())
			require.NotErrorIs(t, r.Shutdown(r.ctx), context.DeadlineExceeded)
			assert.Zero(t, x.n.Load())
			assert.Equal(t, r.count("NewMarker"), r.count("CloseMarker"))
			wg.Wait()
			// Callbacks on a closed stream run all the same, and leave their errors.
			var ran sync.WaitGroup
			for _, s := range lanes {
				ran.Add(1)
				s.then(func(context.Context, error) error { ran.Done(); return nil })
			}
			ran.Wait()
		})
	}
}

func TestAStrayReleaseOfAResourceInUseIsReportedToTheHandler(t *testing.T) {
	handled := make(chan error, 1)
	r := newRig(t, complete, stream.Config{Handler: func(err error) { handled <- err }})
	s, frees, owner := r.lane("s"), finalizer.NewQueue(r.Device, finalizer.QueueOptions{}), new(cell)
	r.Manage(frees)
	held, err := finalizer.Attach(frees, owner, 0, func(int) error { return nil }, finalizer.Options{Kind: "buffer"})
	require.NoError(t, err)
	open := s.block(stream.Hold(held))
	held.Release()
	open()
	require.NoError(t, r.Sync(r.ctx))
	assert.Regexp(t, `^Release buffer .*: no Retain to match it$`, receive(r, handled))
	runtime.KeepAlive(owner)
}

func TestANilQueueIsNotManaged(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	r.Manage((*finalizer.Queue)(nil))
	assert.NoError(t, r.Shutdown(r.ctx))
}

func TestAStrayReleaseOfAResourceInUseIsReportedToItsStream(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	s, owner := r.lane("s"), new(cell)
	held, err := finalizer.Attach(finalizer.NewQueue(s.Stream, finalizer.QueueOptions{}), owner, 0, func(int) error { return nil }, finalizer.Options{})
	require.NoError(t, err)
	open := s.block(stream.Hold(held))
	held.Release()
	open()
	r.until(func() bool { return r.Stats().Errors.Recorded == 1 }, "it is reported")
	assert.ErrorContains(t, s.sync(), "no Retain to match it")
	require.NoError(t, held.Close())
	runtime.KeepAlive(owner)
}

// In a bubble, a Release that waited for the device's lock would hang.
func TestAStrayReleaseHoldsUpNothingAndReachesShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, complete, stream.Config{})
		s, owner := r.lane("s"), new(cell)
		frees := finalizer.NewQueue(s.Stream, finalizer.QueueOptions{})
		r.Manage(frees)
		held, err := finalizer.Attach(frees, owner, 0, func(int) error { return nil }, finalizer.Options{})
		require.NoError(t, err)
		open := s.block(stream.Hold(held))
		held.Release()
		open()
		assert.ErrorContains(t, r.Shutdown(r.ctx), "no Retain to match it")
		runtime.KeepAlive(owner)
	})
}
