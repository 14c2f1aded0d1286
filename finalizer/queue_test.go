package finalizer_test

import (
	"context"
	"log/slog"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/rt"
)

func TestAWorkerKeepsOrderAndSurvivesPanicAndGoexit(t *testing.T) {
	f := plain(t)
	g := newGate()
	f.queue(f.attach("a", nil, g.pass))
	f.queue(f.attach("b", nil, panics))
	f.queue(f.attach("c", nil, exits))
	f.queue(f.attach("d", nil, nil))
	g.open()
	assert.Equal(t, []string{"a", "b", "c", "d"}, f.released())
	assert.Regexp(t, `"b".*panic: busy\n.*"c".*Goexit`, f.errs.Drain())
}

func TestErrorsOverflowButReleasesDoNot(t *testing.T) {
	f := plain(t)
	for range 2000 {
		f.attach("a", nil, fails)
	}
	assert.Len(t, f.collected(), 2000)
	assert.ErrorContains(t, f.errs.Drain(), "(16 times)\n1984 more errors were dropped")
}

func TestABlockedReleaseHoldsUpOnlyItsQueue(t *testing.T) {
	stuck, other := plain(t), plain(t)
	g := newGate()
	defer g.open()
	stuck.attach("stuck", nil, g.pass)
	stuck.drop()
	require.NoError(t, finalizer.Collect(stuck.ctx))
	<-g.entered

	other.attach("other", nil, nil)
	runtime.SetFinalizer(new(owner), func(*owner) { other.note("foreign") })
	assert.ElementsMatch(t, []string{"other", "foreign"}, other.collected())
	assert.ErrorIs(t, stuck.attach("by hand", nil, fails).Close(), errBusy)
}

func TestFlushNamesWhatIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := plain(t)
		opened := make(chan struct{})
		for _, label := range []string{"a", "b", "c"} {
			f.queue(f.attach(label, nil, func() error { <-opened; return nil }))
		}
		synctest.Wait()
		err := f.Flush(ended())
		assert.ErrorIs(t, err, context.Canceled)
		assert.EqualError(t, err, "wait for releases: context canceled\n"+
			"  still releasing thing \"a\" (10 bytes)\n  2 more queued")
		assert.Contains(t, slog.AnyValue(err).Resolve().String(), "running=1 queued=2")
		assert.Equal(t, finalizer.Stats{Live: 3, Bytes: 30, Pending: 3}, f.Stats())
		close(opened)
		assert.Len(t, f.released(), 3)
	})
}

func TestFlushWaitsForFreedParentsButNotForLaterFamilies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := plain(t)
		family := func() (child, parent gate) {
			child, parent = newGate(), newGate()
			p := f.attach("parent", nil, parent.pass)
			f.queue(f.attach("child", p, child.pass))
			require.NoError(t, p.Close())
			return child, parent
		}
		child, parent := family()
		flushed := make(chan error, 1)
		go func() { flushed <- f.Flush(f.ctx) }()
		synctest.Wait()
		laterChild, laterParent := family()
		defer laterParent.open()
		for _, g := range []gate{child, laterChild, parent} {
			assert.Empty(t, flushed)
			g.open()
			synctest.Wait()
		}
		require.Len(t, flushed, 1)
		assert.NoError(t, <-flushed)
	})
}

func TestAReleaseCannotWaitForItsOwnQueue(t *testing.T) {
	f := plain(t)
	for _, wait := range []func(context.Context) error{f.Flush, f.Shutdown} {
		release := func() error { return wait(f.ctx) }
		assert.ErrorContains(t, f.attach("a", nil, release).Close(), "would wait for itself")
		f.queue(f.attach("b", nil, release))
		f.released()
		assert.ErrorContains(t, f.errs.Drain(), "would wait for itself")
	}
}

func TestShutdownGoesNewestFirstAndClosesLatecomers(t *testing.T) {
	f := plain(t)
	a := f.attach("a", nil, fails)
	b := f.attach("b", nil, nil)
	c := f.attach("c", a, nil)
	assert.Equal(t, []finalizer.Info{c.Info(), b.Info(), a.Info()}, f.Live())
	require.NoError(t, f.Shutdown(f.ctx))
	assert.Empty(t, f.Live())
	assert.ErrorIs(t, f.errs.Drain(), errBusy)
	assert.False(t, f.attach("late", nil, nil).Retain())
	assert.Equal(t, []string{"c", "b", "a", "late"}, f.collected())
}

func TestShutdownNamesWhatIsHeldAndCanBeRepeated(t *testing.T) {
	f := plain(t)
	var held []*finalizer.Resource
	for i := range 10 {
		held = append(held, f.attach("held", nil, nil))
		require.True(t, held[i].Retain())
	}
	var stuck *finalizer.StuckError
	require.ErrorAs(t, f.Shutdown(ended()), &stuck)
	assert.Len(t, stuck.Held, 8)
	assert.ErrorContains(t, stuck, `still in use: thing "held"`)
	assert.Empty(t, f.released())
	for _, r := range held {
		r.Release()
	}
	require.NoError(t, f.Shutdown(f.ctx))
	assert.Len(t, f.released(), 10)
}

func TestBindSurroundsEachReleaseOnOneThread(t *testing.T) {
	var thread, unbound atomic.Uint64
	f := newFixture(t, finalizer.QueueOptions{Bind: func() (func(), error) {
		thread.Store(rt.Thread())
		return func() {
			assert.Equal(t, thread.Swap(0), rt.Thread())
			unbound.Add(1)
		}, nil
	}})
	release := func() error {
		for range 20 {
			runtime.Gosched()
			assert.Equal(t, thread.Load(), rt.Thread())
		}
		return nil
	}
	require.NoError(t, f.attach("a", nil, release).Close())
	for _, fn := range []func() error{release, panics, exits} {
		f.attach("b", nil, fn)
	}
	assert.Len(t, f.collected(), 4)
	assert.EqualValues(t, 4, unbound.Load())
}

func TestAFailedBindLeaksAndSaysSo(t *testing.T) {
	for _, bind := range []func() error{fails, panics} {
		f := newFixture(t, finalizer.QueueOptions{Bind: func() (func(), error) { return nil, bind() }})
		err := f.attach("a", nil, nil).Close()
		assert.ErrorIs(t, err, errBusy)
		assert.ErrorContains(t, err, "leaked")
		assert.Empty(t, f.collected())
		assert.Equal(t, finalizer.Stats{Leaked: 1}, f.Stats())
	}
}

func TestAPanicInUnbindKeepsTheReleasesError(t *testing.T) {
	f := newFixture(t, finalizer.QueueOptions{Bind: func() (func(), error) { return func() { panic("unbind") }, nil }})
	err := f.attach("a", nil, fails).Close()
	assert.ErrorIs(t, err, errBusy)
	assert.ErrorContains(t, err, "panic: unbind")
}

func TestNilQueueAndContextAreErrors(t *testing.T) {
	var q *finalizer.Queue
	assert.ErrorContains(t, q.Flush(t.Context()), "queue is nil")
	assert.ErrorContains(t, q.Shutdown(t.Context()), "queue is nil")
	assert.Zero(t, q.Stats())
	assert.Empty(t, q.Live())
	f := plain(t)
	for _, wait := range []func(context.Context) error{f.Flush, f.Shutdown, finalizer.Collect} {
		assert.ErrorContains(t, wait(nil), "context is nil")
	}
}
