package stream_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/stream"
)

func shared(m mode) bool { return !m.exclusive }

func TestSyncWaitsThenDrainsAndATimeoutDrainsNothing(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		s.refused()
		open := s.block()
		s.launch("set", func() { x.value = 7 }, x.Out())

		err := s.Sync(brief(t))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, errBoom)
		if r.blame {
			assert.ErrorContains(t, err, `launch `)
		}
		assert.EqualValues(t, 1, x.n.Load())

		open()
		assert.ErrorIs(t, s.sync(), errBoom)
		assert.Equal(t, 7, x.value)
		assert.Zero(t, x.n.Load())
		assert.NoError(t, s.sync())
	})
}

func TestAWaitDoesNotCoverLaterWork(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		open := s.block()
		told := s.status()
		s.block()
		open()
		assert.NoError(t, told())
	})
}

func TestSharedStreamsWaitForWorkQueuedDirectly(t *testing.T) {
	inModes(t, shared, func(t *testing.T, r *rig) {
		s := r.lane("s")
		for _, wait := range []func(context.Context) error{s.Sync, r.Sync, r.Shutdown} {
			pass, open := r.gate()
			ran := false
			s.queue.push(func() { pass(); ran = true })
			assert.ErrorIs(t, wait(brief(t)), context.DeadlineExceeded)
			open()
			require.NoError(t, wait(r.ctx))
			assert.True(t, ran)
		}
	})
}

func TestCallbacksAndPollSeeWorkQueuedDirectly(t *testing.T) {
	inModes(t, shared, func(t *testing.T, r *rig) {
		s, ran := r.lane("s"), false
		pass, open := r.gate()
		s.queue.push(func() { pass(); ran = true })
		assert.False(t, s.idle())
		s.then(func(context.Context, error) error { assert.True(t, ran); return nil })
		open()
		r.until(s.idle, "idle")
	})
}

func (l lane) idle() bool {
	idle, err := l.Poll()
	assert.NoError(l.rig.t, err)
	return idle
}

func TestPollSeesDirectWorkBehindSubmittedWork(t *testing.T) {
	r := newRig(t, mode{}, stream.Config{})
	s, me := r.lane("s"), rt.Goroutine()
	release, _ := r.gate()
	r.on(func() error { // so that Poll, not the watcher, finds the launch ended
		if rt.Goroutine() != me {
			release()
		}
		return nil
	}, "Reached")
	s.launch("ours", nothing)
	s.queue.await(1)
	s.queue.push(release)
	assert.False(t, s.idle())
}

func TestPollDrainsNothing(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		s.refused()
		open := s.block()
		assert.False(t, s.idle())
		open()
		r.until(s.idle, "idle")
		assert.ErrorIs(t, s.sync(), errBoom)
		require.NoError(t, s.Close())
		_, err := s.Poll()
		assert.EqualError(t, err, `stream "s" is closed`)
	})
}

func TestRecordedErrorsStayWithTheirOwner(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b := r.lane("a"), r.lane("b")
		a.Record(nil)
		r.Record(nil)
		a.Record(errBoom)
		r.Record(errOther)
		assert.ErrorIs(t, a.status()(), errBoom)

		err := b.sync()
		assert.EqualError(t, err, "deferred: other")
		assert.True(t, stream.ResultOK(err))
		err = a.sync()
		assert.Equal(t, []error{errBoom}, as[*stream.SyncError](t, err).Work)
		assert.False(t, stream.ResultOK(err))

		a.Record(errBoom)
		b.Record(errOther)
		assert.EqualError(t, r.Sync(r.ctx), "boom\nother")
		assert.NoError(t, a.sync())
	})
}

func TestResultOKNeedsEveryBranchToBeGood(t *testing.T) {
	news := &stream.SyncError{Deferred: []error{errOther}}
	assert.True(t, stream.ResultOK(nil))
	assert.True(t, stream.ResultOK(errors.Join(news, fmt.Errorf("step: %w", news))))
	assert.False(t, stream.ResultOK(errors.Join(news, errBoom)))
	assert.False(t, stream.ResultOK(&stream.SyncError{Result: errBoom}))
}

func TestPointIsToldOfThePastAndConsumesNothing(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b, x := r.lane("a"), r.lane("b"), r.cell("x")
		open := a.block()
		before := a.Point(nil, nil)
		a.refused(x.Out())
		after := a.Point(nil, nil)
		reached, status := after.Poll()
		assert.False(t, reached)
		assert.NoError(t, status)
		assert.ErrorIs(t, before.Wait(brief(t)), context.DeadlineExceeded)

		open()
		assert.NoError(t, before.Wait(r.ctx))
		assert.ErrorIs(t, after.Wait(r.ctx), errBoom)
		assert.ErrorIs(t, a.sync(), errBoom)
		reached, status = after.Poll()
		assert.True(t, reached)
		assert.ErrorIs(t, status, errBoom)
		assert.NoError(t, a.Point(nil, nil).Wait(r.ctx))

		issued := false
		named := b.Point(nil, func() error { issued = true; return nil }, x.In())
		assert.Equal(t, `buffer "x"`, as[*stream.MarkedError](t, named.Wait(r.ctx)).Data)
		assert.True(t, issued)
		assert.ErrorIs(t, b.Point(nil, func() error { return errOther }).Wait(r.ctx), errOther)
	})
}

func TestAnIdleSyncProbes(t *testing.T) {
	var found error
	r := newRig(t, basic, stream.Config{Probe: func() error { return found }})
	s := r.lane("s")
	require.NoError(t, s.sync())
	found = errBoom
	assert.EqualError(t, s.sync(), "probe the device: boom")
	assert.EqualError(t, r.Sync(r.ctx), "probe the device: boom")
	found = errFault
	assert.ErrorContains(t, s.sync(), "the fault came from other code")
}

func TestManyLongWaitsAskForSignalsAFewAtATime(t *testing.T) {
	const streams = 30
	r := newRig(t, complete, stream.Config{})
	asking, answer := r.gate()
	r.on(func() error { asking(); return nil }, "Notify")
	running, finish := r.gate()
	var waits []<-chan error
	for range streams {
		s := r.lane("")
		s.launch("held", running)
		waits = append(waits, background(s.sync))
	}
	r.until(func() bool { return r.count("Notify") >= 8 }, "the first ask")
	polls := r.count("Reached")
	r.until(func() bool { return r.count("Reached") > polls+10*streams }, "more passes")
	assert.Equal(t, 8, r.count("Notify"))
	answer()
	r.until(func() bool { return r.count("Notify") == streams }, "the rest ask")
	finish()
	for _, synced := range waits {
		assert.NoError(t, receive(r, synced))
	}
}

func TestALongWaitAsksForASignalAndSurvivesARefusal(t *testing.T) {
	for _, hook := range []func() error{succeeds, fails, panics} {
		r := newRig(t, complete, stream.Config{})
		r.on(hook, "Notify")
		s := r.lane("s")
		open := s.block()
		synced := background(s.sync)
		r.until(func() bool { return r.count("Notify") > 0 }, "Notify")
		open()
		assert.NotErrorIs(t, receive(r, synced), context.DeadlineExceeded)
		assert.Equal(t, 1, r.count("Notify"))
	}
}

func TestATimeoutTellsALaunchFromTheBookkeepingBeforeIt(t *testing.T) {
	inBubbles(t, func(m mode) bool { return m.blame }, func(t *testing.T, r *rig) {
		s := r.lane("s")
		waiting, open := r.gate()
		s.Submit(&stream.Work{Kind: stream.Bookkeeping, Op: "wait"}, func() error { s.queue.push(waiting); return nil })
		s.block()
		assert.Equal(t, "wait", as[*stream.TimeoutError](t, s.Sync(brief(t))).Running.Op)
		open()
		assert.Equal(t, "blocked", as[*stream.TimeoutError](t, s.Sync(brief(t))).Running.Name)
	})
}
