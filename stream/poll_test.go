package stream_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/stream"
)

var tracking = map[string][]string{
	"new marker": {"NewMarker", "Idle"}, "place": {"Place", "Idle"}, "poll": {"Reached", "Idle"},
}

func TestOneFailureToFollowIsReportedAndHarmsNothing(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		for name, calls := range tracking {
			for _, hook := range []func() error{fails, panics} {
				s, x := r.lane("s"), r.cell("x")
				r.on(once(hook), calls...)
				before := r.Stats().Errors.Recorded
				s.launch("set", func() { x.value = 1 }, x.Out())
				err := s.sync()
				// If the poller's poll is the one that fails, Sync may return before it is recorded.
				r.until(func() bool { return r.Stats().Errors.Recorded > before }, name)
				err = errors.Join(err, s.sync())
				assert.ErrorIs(t, err, errBoom, name)
				assert.ErrorContains(t, err, `follow the progress of stream "s"`, name)
				assert.Equal(t, 1, x.value, name)
				assert.NoError(t, r.mark(x), name)
				assert.Zero(t, x.n.Load(), name)
			}
		}
	})
}

// launchAndHoldPoll launches kernel "k" and leaves a poll waiting in Reached, so that another
// can overtake it. finish lets Reached return reply, and gives the poll's error.
func (l lane) launchAndHoldPoll(reply error) (finish func() error) {
	pass, open := l.rig.gate()
	l.rig.on(func() error { pass(); return reply }, "Reached")
	l.launch("k", nothing)
	polled := background(func() error { _, err := l.Poll(); return err })
	synctest.Wait()
	return func() error { open(); return receive(l.rig, polled) }
}

func TestAFailedPollThatAnotherOvertakesIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, basic, stream.Config{})
		s := r.lane("s")
		finishPoll := s.launchAndHoldPoll(errBoom)

		r.on(nil, "Reached")
		idle, err := s.Poll()
		require.NoError(t, err)
		require.True(t, idle)
		require.NoError(t, finishPoll())
		assert.ErrorContains(t, s.sync(), `follow the progress of stream "s"`)
		assert.EqualValues(t, 1, r.Stats().Errors.Recorded)
	})
}

func TestEndlessFailuresLeakAndSaySo(t *testing.T) {
	for name, calls := range tracking {
		t.Run(name, func(t *testing.T) {
			everyModeInABubble(t, func(t *testing.T, r *rig) {
				s, x, managed := r.lane("s"), r.cell("x"), new(releaser)
				r.Manage(managed)
				r.on(fails, calls...)
				s.block(x.Out())
				told := s.status()
				assert.ErrorContains(t, s.sync(), "leaked")
				assert.ErrorIs(t, told(), errBoom)
				assert.ErrorContains(t, s.sync(), "leaked", "for good")
				assert.ErrorIs(t, x.ClearMark(0, 8), errBoom)
				assert.NoError(t, r.Err())

				assert.ErrorContains(t, r.Shutdown(r.ctx), "may still be running")
				assert.EqualValues(t, 1, x.n.Load())
				assert.Positive(t, r.Stats().Abandoned)
				assert.Equal(t, []string{"flush"}, managed.calls, "only the releases that were due are waited for")
				assert.Zero(t, r.count("Close")+r.count("CloseMarker"))
			})
		})
	}
}

func TestEndlessFailuresDoNotHangAFullStream(t *testing.T) {
	for name, calls := range tracking {
		t.Run(name, func(t *testing.T) {
			everyModeInABubble(t, func(t *testing.T, r *rig) {
				s := r.laneWith(stream.Options{Context: r.ctx})
				r.on(fails, calls...)
				s.block()
				for range 300 {
					s.launch("k", nothing)
				}
				assert.ErrorContains(t, s.sync(), "leaked")
			})
		})
	}
}

func TestIdleAndMarkersStandInForEachOther(t *testing.T) {
	for _, broken := range []string{"Idle", "Place"} {
		inModes(t, func(m mode) bool { return m.full && m.exclusive && m.sticky }, func(t *testing.T, r *rig) {
			s, x := r.lane("s"), r.cell("x")
			r.on(fails, broken)
			for range 300 {
				s.launch("k", func() { x.value++ }, x.InOut())
			}
			assert.NotErrorIs(t, s.sync(), context.DeadlineExceeded, broken)
			assert.Equal(t, 300, x.value, broken)
			assert.Zero(t, r.Stats().Abandoned, broken)
		})
	}
}

func TestWorkThatCannotBeOrderedFails(t *testing.T) {
	for _, hook := range []func() error{fails, panics} {
		r := newRig(t, complete, stream.Config{})
		a, b, x, y := r.lane("a"), r.lane("b"), r.cell("x"), r.cell("y")
		r.on(hook, "After")
		a.block(x.Out())
		b.launch("k", func() { t.Error("ran too early") }, x.In(), y.Out())
		assert.ErrorIs(t, b.sync(), errBoom)
		assert.ErrorIs(t, r.mark(y), errBoom)
	}
}

func TestAFailedStampIsReportedUnlessUnsupported(t *testing.T) {
	for _, cause := range []error{errBoom, errors.ErrUnsupported} {
		r := newRig(t, complete, stream.Config{})
		r.on(once(func() error { return cause }), "Stamp")
		s := r.lane("s")
		for range 20 {
			s.launch("k", nothing)
		}
		if err := s.sync(); errors.Is(cause, errBoom) {
			assert.ErrorIs(t, err, errBoom)
			assert.Equal(t, 2, r.count("Stamp"))
		} else {
			assert.NoError(t, err)
			assert.Equal(t, 1, r.count("Stamp"))
		}
	}
}

func TestPollsAndTeardownAreBound(t *testing.T) {
	var depth atomic.Int32
	r := newRig(t, complete, stream.Config{Bind: func() (func(), error) {
		depth.Add(1)
		return func() { depth.Add(-1) }, nil
	}})
	r.on(func() error { assert.Positive(t, depth.Load()); return nil }, "NewMarker", "Reached", "CloseMarker", "Close")
	r.lane("s").launch("k", nothing)
	require.NoError(t, r.Shutdown(r.ctx))
	assert.Zero(t, depth.Load())
	assert.Equal(t, 1, r.count("Close"))
}

func TestABindThatAlwaysFailsDoesNotHang(t *testing.T) {
	for _, bind := range []func() error{fails, panics} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, basic, stream.Config{Bind: func() (func(), error) { return nil, bind() }})
			s := r.lane("s")
			s.launch("k", nothing)
			assert.ErrorContains(t, s.sync(), "leaked")
		})
	}
}

// It would end the process from the poller's goroutine.
func TestAPanicInUnbindIsAnError(t *testing.T) {
	isolate.Run(t, func() {
		r := newRig(t, basic, stream.Config{Bind: func() (func(), error) { return func() { panic(errBoom) }, nil }})
		s := r.lane("s")
		s.launch("k", nothing)
		assert.ErrorIs(t, s.sync(), errBoom)
	})
}

func TestAPanicInOneCloseSkipsNoOther(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	s := r.lane("s")
	s.launch("k", nothing)
	require.NoError(t, s.sync())
	r.on(panics, "CloseMarker")
	assert.ErrorIs(t, errors.Join(s.Close(), r.Shutdown(r.ctx)), errBoom)
	assert.Equal(t, 1, r.count("Close"))
}

func TestAPollerOfManyStreamsServesWaitersAndNoticesAFault(t *testing.T) {
	const streams = 300
	r := newRig(t, complete, stream.Config{})
	running, _ := r.gate()
	var idle []lane
	for range streams {
		s := r.lane("")
		s.launch("held", running)
		idle = append(idle, s)
	}
	r.until(func() bool { return r.count("Reached") >= 2*streams }, "it has polled them all")

	busy := r.lane("busy")
	open := busy.block()
	done := background(func() error {
		for range 600 {
			busy.launch("quick", nothing)
		}
		return busy.sync()
	})
	r.until(func() bool { return r.Stats().Unfinished == streams+256 }, "the stream is full")
	open()
	require.NoError(t, receive(r, done))

	r.fault()
	receive(r, r.Poisoned())
	assert.Len(t, as[*stream.PoisonedError](t, idle[0].sync()).Suspects, streams)
}

// Each poll takes the driver's lock from the launches beside it.
func TestGoingRoundManyStreamsTakesFewPolls(t *testing.T) {
	const launches = 10_000
	for _, width := range []int{10, 100, 1000} {
		synctest.Test(t, func(t *testing.T) {
			var binds atomic.Int32
			r := newRig(t, complete, stream.Config{Bind: func() (func(), error) { binds.Add(1); return nil, nil }})
			lanes := make([]lane, width)
			for i := range lanes {
				lanes[i] = r.lane("")
			}
			for i := range launches {
				lanes[i%width].launch("k", nothing)
				time.Sleep(5 * time.Microsecond)
			}
			polls, before := r.count("Reached"), binds.Load()
			require.NoError(t, r.Sync(r.ctx))
			t.Logf("%d streams: %d polls beside the launches, and %d polls and %d binds in the sync", width, polls, r.count("Reached")-polls, binds.Load()-before)
			assert.Less(t, polls, launches/4)
			assert.LessOrEqual(t, r.count("Reached")-polls, width)
			assert.LessOrEqual(t, binds.Load()-before, int32(1))
		})
	}
}
