package stream_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

// numberedMarkers is a backend whose markers answer by the order in which they were placed, from 1.
type numberedMarkers struct {
	placed  atomic.Int64
	reached func(number int64) (bool, error)
}

type numberedMarker struct {
	of     *numberedMarkers
	number int64
}

func (b *numberedMarkers) NewMarker() (stream.Marker, error) { return &numberedMarker{of: b}, nil }
func (m *numberedMarker) Place() error                       { m.number = m.of.placed.Add(1); return nil }
func (m *numberedMarker) Reached() (bool, error)             { return m.of.reached(m.number) }
func (m *numberedMarker) Close() error                       { return nil }

func (r *rig) numberedStream(reached func(number int64) (bool, error)) *stream.Stream {
	s, err := r.NewStream(&numberedMarkers{reached: reached}, stream.Options{Exclusive: true})
	require.NoError(r.t, err)
	return s
}

func TestTwoPollsOfAFailedMarkerReportItOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, basic, stream.Config{})
		pass, open := r.gate()
		delay := once(func() error { pass(); return nil })
		s := r.numberedStream(func(number int64) (bool, error) {
			if number == 1 {
				_ = delay()
				return false, stream.Failed(errBoom)
			}
			return true, nil
		})
		s.Submit(nil, succeeds)
		s.Submit(nil, succeeds)
		overtaken := background(func() error { _, err := s.Poll(); return err })
		synctest.Wait()
		require.ErrorIs(t, s.Sync(r.ctx), errBoom)
		open()
		require.NoError(t, receive(r, overtaken))
		require.NoError(t, s.Sync(r.ctx))
	})
}

func TestAPointOfAnyKindIsToldOfEarlierWorkThatFailsLate(t *testing.T) {
	for _, kind := range []stream.Kind{stream.Call, stream.Kernel, stream.Copy, stream.Bookkeeping} {
		r := newRig(t, basic, stream.Config{})
		var ended atomic.Bool
		s := r.numberedStream(func(number int64) (bool, error) {
			if number == 1 && ended.Load() {
				return false, stream.Failed(errBoom)
			}
			return number > 1, nil
		})
		s.Submit(nil, succeeds)
		p := s.Point(&stream.Work{Kind: kind}, succeeds)
		ended.Store(true)
		require.ErrorIs(t, p.Wait(r.ctx), errBoom, "kind %d", kind)
	}
}

func TestAnOverwriteDoesNotHideAFailedIssueFromACallback(t *testing.T) {
	for _, fail := range []func() error{fails, func() error { runtime.Goexit(); return nil }} {
		everyModeInABubble(t, func(t *testing.T, r *rig) {
			writer, watcher, x := r.lane("writer"), r.lane("watcher"), r.cell("x")
			issuing, failNow := r.gate()
			go writer.Submit(nil, func() error { issuing(); return fail() }, x.Out())
			synctest.Wait()
			open := watcher.block()
			told := watcher.status(x.In())
			failNow()
			synctest.Wait()
			writer.launch("overwrite", nothing, x.Out())
			open()
			_ = as[*stream.MarkedError](t, told())
		})
	}
}

func TestAReadsOwnFailureIsNotReplacedByAnother(t *testing.T) {
	failingRead := func(ctx context.Context, l lane, cause error) error {
		return l.Read(ctx, nil, 8, func(int64, int64) (stream.Piece, error) { return nil, cause }, func(int64, int64, stream.Piece) {})
	}
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		l := r.lane("reader")
		open := l.block()
		_ = as[*stream.TimeoutError](t, failingRead(brief(t), l, errBoom))
		open()
		require.ErrorIs(t, l.sync(), errBoom, "giving up loses no error")

		err := failingRead(r.ctx, l, errors.Join(errFault, errOther))
		require.Same(t, r.Err(), as[*stream.SyncError](t, err).Result)
		require.ErrorIs(t, err, errOther)
	})
}

func TestSyncAsksANewSourceAfterOneEndedItsGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, basic, stream.Config{})
		l := r.lane("watched")
		pass, open := r.gate()
		l.then(func(context.Context, error) error { pass(); return nil })
		synced := background(l.sync)
		synctest.Wait()
		_, err := l.Watch(stream.Source{Poll: func() error { runtime.Goexit(); return nil }})
		require.NoError(t, err)
		require.Error(t, l.Point(nil, nil).Wait(r.ctx))
		synctest.Wait()
		_, err = l.Watch(stream.Source{Poll: fails})
		require.NoError(t, err)
		open()
		require.ErrorContains(t, receive(r, synced), "Goexit")
		require.ErrorIs(t, l.sync(), errBoom)
	})
}

type incomparableError []string

func (e incomparableError) Error() string { return e[0] }

func TestARecordedSkipMayHaveAnIncomparableCause(t *testing.T) {
	l := newRig(t, basic, stream.Config{}).lane("own")
	l.Record(&stream.WorkError{Skipped: true, Err: incomparableError{"no input"}})
	_ = as[incomparableError](t, l.sync())
}

func TestAClosedGroupLeavesNoGoroutineInABubble(t *testing.T) {
	require.NotPanics(t, func() {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, basic, stream.Config{})
			g, err := group.New(r.lane("rank").Stream)
			require.NoError(t, err)
			require.NoError(t, errors.Join(g.Sync(r.ctx), g.Close()))
		})
	})
}

func TestAGroupClosedDuringSyncStillReturnsAFault(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		l := r.lane("rank")
		g, err := group.New(l.Stream)
		require.NoError(t, err)
		l.block()
		synced := background(func() error { return g.Sync(r.ctx) })
		synctest.Wait()
		require.NoError(t, g.Close())
		r.fault()
		require.ErrorIs(t, receive(r, synced), errFault)
	})
}

func TestACallbackMayResetItsGroup(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	l := r.lane("rank")
	g, err := group.New(l.Stream)
	require.NoError(t, err)
	l.refused()
	require.ErrorIs(t, g.Err(), errBoom)
	reset := make(chan error, 1)
	l.then(func(context.Context, error) error { reset <- g.Reset(r.ctx); return nil })
	require.NoError(t, receive(r, reset))
	require.NoError(t, errors.Join(g.Sync(r.ctx), g.Close()))
}

func TestStreamsThatWaitForEachOthersFailedWorkAreNotGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, basic, stream.Config{})
		var ended atomic.Bool
		firstFails := func(number int64) (bool, error) {
			if number == 1 && ended.Load() {
				return false, stream.Failed(errBoom)
			}
			return ended.Load(), nil
		}
		a, b, x, y := r.numberedStream(firstFails), r.numberedStream(firstFails), r.cell("x"), r.cell("y")
		a.Submit(nil, succeeds, x.Out())
		b.Submit(nil, succeeds, y.Out())
		first := background(func() error { a.Submit(nil, succeeds, y.In()); return a.Sync(r.ctx) })
		second := background(func() error { b.Submit(nil, succeeds, x.In()); return b.Sync(r.ctx) })
		synctest.Wait()
		ended.Store(true)
		require.ErrorIs(t, receive(r, first), errBoom)
		require.ErrorIs(t, receive(r, second), errBoom)
		require.Zero(t, r.Stats().Abandoned)
	})
}
