package stream_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

// watch attaches a source that fails once its latch is set.
func (l lane) watch(abort func(error) error) (failure *sink.Latch, stop func()) {
	failure = new(sink.Latch)
	stop, err := l.Watch(stream.Source{Name: "the peer", Poll: failure.Err, Abort: abort})
	require.NoError(l.rig.t, err)
	return failure, stop
}

func TestALateFailureMarksAllThatWasComputedFromIt(t *testing.T) {
	inModes(t, func(m mode) bool { return m.full }, func(t *testing.T, r *rig) {
		a, b, c := r.lane("a"), r.lane("b"), r.lane("c")
		in, x, y, z := r.cell("in"), r.cell("x"), r.cell("y"), r.cell("z")
		reused, apart := r.cell("reused"), r.cell("apart")
		a.launch("finished", nothing, in.Out())
		require.NoError(t, a.sync())
		open := a.block(in.In(), x.Out(), reused.Out())
		b.launch("from x", nothing, x.In(), y.Out())
		b.launch("overwrite", nothing, reused.Out())
		c.launch("from y", nothing, y.In(), z.InOut())
		c.launch("from reused", nothing, reused.In(), apart.Out())
		point, told := c.Point(nil, nil, z.In()), r.lane("d").status(z.In())

		a.Fail(errBoom)
		open()
		assert.ErrorIs(t, point.Wait(r.ctx), errBoom)
		assert.ErrorIs(t, told(), errBoom)
		for _, s := range []lane{a, b, c} {
			assert.ErrorIs(t, s.sync(), errBoom)
		}
		for _, bad := range []*cell{x, y, z} {
			assert.ErrorIs(t, r.mark(bad), errBoom)
		}
		for _, good := range []*cell{in, reused, apart} {
			assert.NoError(t, r.mark(good))
		}
		a.launch("again", nothing, x.Out())
		_, err := a.read(x)
		assert.NoError(t, err)
	})
}

func TestASourceMarksBeforeItAborts(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b, x, y := r.lane("a"), r.lane("b"), r.cell("x"), r.cell("y")
		open := a.block(x.Out())
		var aborts atomic.Int32
		failure, _ := a.watch(func(cause error) error {
			defer open()
			aborts.Add(1)
			assert.ErrorIs(t, cause, errBoom)
			probe := r.lane("probe")
			probe.launch("reader", func() { t.Error("not yet marked") }, x.In())
			assert.ErrorIs(t, probe.sync(), errBoom)
			return nil
		})
		err := a.Sync(brief(t))
		assert.Equal(t, []string{"the peer"}, as[*stream.TimeoutError](t, err).Sources)
		assert.ErrorContains(t, err, `waiting on source "the peer"`)

		read := background(func() error {
			b.launch("from x", nothing, x.In(), y.Out())
			_, err := b.read(y)
			return err
		})
		failure.Set(errBoom)
		assert.ErrorContains(t, a.sync(), `source "the peer": boom`)
		err = receive(r, read)
		assert.ErrorIs(t, err, errBoom)
		assert.False(t, stream.ResultOK(err))
		assert.NoError(t, a.sync())
		assert.EqualValues(t, 1, aborts.Load())
	})
}

func TestWorkThatEndsBecauseItsSourceFailedDoesNotReadClean(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		failure, _ := s.watch(nil)
		s.launch("collective", func() { failure.Set(errBoom) }, x.Out())
		_, err := s.read(x)
		assert.ErrorIs(t, err, errBoom)
		assert.False(t, stream.ResultOK(err))
	})
}

func TestAnIdleSyncPollsTheSourceUntilItIsStopped(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		for _, wait := range []func(context.Context) error{s.Sync, r.Sync} {
			failure, _ := s.watch(nil)
			require.NoError(t, wait(r.ctx))
			failure.Set(errBoom)
			assert.ErrorIs(t, wait(r.ctx), errBoom)
		}
		failure, stop := s.watch(nil)
		stop()
		failure.Set(errBoom)
		assert.NoError(t, s.sync())
	})
}

func TestFailWakesAReadWhoseWorkNeverEnds(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := &stager{lane: r.lane("s")}
		s.block()
		read := background(func() error { return s.Read(r.ctx, nil, 8, s.issue, s.deliver) })
		r.until(func() bool { return s.out.n.Load() == 1 }, "issued")
		polls := r.count("Reached") + r.count("Idle")
		r.until(func() bool { return r.count("Reached")+r.count("Idle") > polls+20 }, "waiting")
		s.Fail(errBoom)
		err := receive(r, read)
		assert.ErrorIs(t, err, errBoom)
		assert.False(t, stream.ResultOK(err))
		assert.Empty(t, s.delivered)
	})
}

// As above, but the failure comes just before the read starts to wait.
func TestFailWhileAReadIsBeingIssuedEndsIt(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s := &stager{lane: r.lane("s")}
	s.block()
	err := s.Read(r.ctx, nil, 8, func(offset, n int64) (stream.Piece, error) {
		s.Fail(errBoom)
		return s.issue(offset, n)
	}, s.deliver)
	assert.ErrorIs(t, err, errBoom)
}

func TestASourcesPanicsAreErrors(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s := r.lane("s")
	_, err := s.Watch(stream.Source{})
	assert.ErrorContains(t, err, "function is nil")
	_, err = s.Watch(stream.Source{Poll: panics, Abort: func(error) error { panic(errOther) }})
	require.NoError(t, err)
	err = s.sync()
	assert.ErrorContains(t, err, "source: panic: boom")
	assert.ErrorContains(t, errors.Join(err, r.Shutdown(r.ctx)), "abort source: panic: other")
}

func TestAFatalSourcePoisonsAndStillAborts(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s, aborted := r.lane("s"), make(chan error, 1)
	failure, _ := s.watch(func(cause error) error { aborted <- cause; return nil })
	s.block()
	failure.Set(errFault)
	assert.ErrorIs(t, receive(r, aborted), errFault)
	assert.ErrorIs(t, r.Err(), errFault)
}
