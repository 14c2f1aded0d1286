package streamtest_test

import (
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/streamtest"
)

var errBroken = errors.New("broken")

// fakeSubject is a fake device whose backends have been through change.
func fakeSubject(change func(*streamtest.FakeQueue) stream.Backend) streamtest.Subject {
	fake := new(streamtest.Fake)
	var queues sync.Map
	endingIn := func(result error) func(stream.Backend) (func() error, error) {
		return func(b stream.Backend) (func() error, error) {
			found, _ := queues.Load(b)
			q := found.(*streamtest.FakeQueue)
			release := q.Hold()
			return func() error { release(); return nil }, q.Enqueue(func() error { return result })
		}
	}
	return streamtest.Subject{
		Config: fake.Config(),
		NewBackend: func() (stream.Backend, error) {
			q := fake.NewQueue()
			b := change(q)
			queues.Store(b, q)
			return b, nil
		},
		Hold: endingIn(nil), Fail: endingIn(errBroken), Fault: endingIn(streamtest.ErrFault),
	}
}

func unchanged(q *streamtest.FakeQueue) stream.Backend { return q }

func TestTheFakeKeepsTheContract(t *testing.T) {
	streamtest.Run(t, func(*testing.T) streamtest.Subject { return fakeSubject(unchanged) })
}

func TestAWrappedBackendKeepsTheContract(t *testing.T) {
	streamtest.Run(t, func(t *testing.T) streamtest.Subject {
		r := streamtest.New(t)
		return fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return r.Wrap(q) })
	})
}

// twisted is a marker of the fake with one method replaced.
type twisted struct {
	stream.Marker
	place   func() error
	reached func() (bool, error)
}

func (m *twisted) Place() error           { return m.place() }
func (m *twisted) Reached() (bool, error) { return m.reached() }

type twistedBackend struct {
	queue *streamtest.FakeQueue
	twist func(m *twisted, right stream.Marker)
}

func (b *twistedBackend) NewMarker() (stream.Marker, error) {
	right, err := b.queue.NewMarker()
	if err != nil {
		return nil, err
	}
	m := &twisted{right, right.Place, right.Reached}
	b.twist(m, right)
	return m, nil
}

func withMarkers(twist func(m *twisted, right stream.Marker)) streamtest.Subject {
	return fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return &twistedBackend{q, twist} })
}

func alwaysReached() streamtest.Subject {
	return withMarkers(func(m *twisted, _ stream.Marker) { m.reached = func() (bool, error) { return true, nil } })
}

type ignoresAfter struct{ *streamtest.FakeQueue }

func (ignoresAfter) After(stream.Marker) error { return nil }

type alwaysIdle struct{ *streamtest.FakeQueue }

func (alwaysIdle) Idle() (bool, error) { return true, nil }

type signalsAtOnce struct{ *streamtest.FakeQueue }

func (signalsAtOnce) Notify(signal func()) error { signal(); return nil }

type stampsAtOnce struct {
	*streamtest.FakeQueue
	word atomic.Uint32
}

func (b *stampsAtOnce) Stamp(n uint32) error { b.word.Store(n); return nil }
func (b *stampsAtOnce) Stamped() uint32      { return b.word.Load() }

// stickyMarkers has markers that all fail once one has. Nothing else about it is sticky.
type stickyMarkers struct{ twistedBackend }

func newStickyMarkers(q *streamtest.FakeQueue) *stickyMarkers {
	var all []stream.Marker
	return &stickyMarkers{twistedBackend{q, func(m *twisted, right stream.Marker) {
		all = append(all, right)
		earlier := all
		m.reached = func() (done bool, err error) {
			for i := 0; i < len(earlier) && err == nil; i++ {
				done, err = earlier[i].Reached()
			}
			return done, err
		}
	}}}
}

type idleAfterAFailure struct{ *stickyMarkers }

func (idleAfterAFailure) Idle() (bool, error) { return true, nil }

type stampsAfterAFailure struct {
	*stickyMarkers
	word atomic.Uint32
}

func (b *stampsAfterAFailure) Stamp(n uint32) error {
	return b.queue.Enqueue(func() error { b.word.Store(n); return nil })
}

func (b *stampsAfterAFailure) Stamped() uint32 { return b.word.Load() }

type goesOnAfterAFailure struct{ *stickyMarkers }

func (b goesOnAfterAFailure) After(m stream.Marker) error { return b.queue.After(m.(*twisted).Marker) }

func sticky(change func(*stickyMarkers) stream.Backend) streamtest.Subject {
	s := fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return change(newStickyMarkers(q)) })
	s.Config.Sticky = true
	return s
}

func TestStickyMarkersAloneKeepTheRuleOnStickyFailures(t *testing.T) {
	assert.NoError(t, streamtest.Check("sticky failure", sticky(func(b *stickyMarkers) stream.Backend { return b }), time.Minute))
}

func TestWrongBackendsAreRejected(t *testing.T) {
	unflushed := fakeSubject(unchanged)
	hold := unflushed.Hold
	unflushed.Hold = func(b stream.Backend) (func() error, error) {
		b.(*streamtest.FakeQueue).Hold() // The work waits for a flush that nothing makes.
		return hold(b)
	}
	notSticky, neverFatal := fakeSubject(unchanged), fakeSubject(unchanged)
	notSticky.Config.Sticky, neverFatal.Config.Fatal = true, nil

	for _, c := range []struct {
		mistake, rule, happened string
		subject                 streamtest.Subject
	}{
		{"reached too soon", "unfinished work", "gave: reached; want: not reached", alwaysReached()},
		{"never flushes", "progress", "was still not reached", unflushed},
		{"waits in Reached", "unfinished work", "Reached did not return", withMarkers(func(m *twisted, right stream.Marker) {
			m.reached = func() (done bool, err error) {
				for done, err = right.Reached(); !done && err == nil; done, err = right.Reached() {
					time.Sleep(time.Millisecond)
				}
				return done, err
			}
		})},
		{"keeps its first position", "placed again", "placed again behind held work, gave: reached",
			withMarkers(func(m *twisted, right stream.Marker) { m.place = sync.OnceValue(right.Place) })},
		{"tells of a failure once", "failed work", "asked again, gave: reached", withMarkers(func(m *twisted, right stream.Marker) {
			var told atomic.Bool
			m.reached = func() (bool, error) {
				done, err := right.Reached()
				if err != nil && told.Swap(true) {
					return true, nil
				}
				return done, err
			}
		})},
		{"forgets stream.Failed", "failed work", "only says that the poll failed (broken)", withMarkers(func(m *twisted, right stream.Marker) {
			m.reached = func() (bool, error) { done, err := right.Reached(); return done, errors.Unwrap(err) }
		})},
		{"panics", "empty queue", "no events left",
			withMarkers(func(m *twisted, _ stream.Marker) { m.place = func() error { panic("no events left") } })},
		{"claims to be sticky", "failed work", "Config.Sticky is set", notSticky},
		{"is idle after a sticky failure", "sticky failure", "the queue looks idle",
			sticky(func(b *stickyMarkers) stream.Backend { return idleAfterAFailure{b} })},
		{"stamps after a sticky failure", "sticky failure", "a later stamp in the queue was written",
			sticky(func(b *stickyMarkers) stream.Backend { return &stampsAfterAFailure{stickyMarkers: b} })},
		{"is not sticky through After", "sticky failure", "in a queue that waits for it looks good",
			sticky(func(b *stickyMarkers) stream.Backend { return goesOnAfterAFailure{b} })},
		{"knows no fatal error", "fault", "want: a fatal error", neverFatal},
		{"ignores After", "After", "behind the wait gave: reached",
			fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return ignoresAfter{q} })},
		{"overtakes failed work", "order after a failure", "succeeded while the first was still held",
			fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return ignoresAfter{q} })},
		{"is always idle", "Idle", "with held work",
			fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return alwaysIdle{q} })},
		{"signals at once", "Notify", "while the work was held",
			fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return signalsAtOnce{q} })},
		{"stamps at once", "Stamp", "the word was 7",
			fakeSubject(func(q *streamtest.FakeQueue) stream.Backend { return &stampsAtOnce{FakeQueue: q} })},
	} {
		t.Run(c.mistake, func(t *testing.T) {
			t.Parallel()
			err := streamtest.Check(c.rule, c.subject, 3*time.Second)
			assert.ErrorContains(t, err, "the backend breaks this rule: ")
			assert.ErrorContains(t, err, c.happened)
		})
	}
}

func TestRunFailsTheTestAndStatesTheRule(t *testing.T) {
	const child = "STREAMTEST_WRONG_BACKEND"
	if os.Getenv(child) != "" {
		streamtest.Run(t, func(*testing.T) streamtest.Subject {
			s := alwaysReached()
			s.Fault = nil
			return s
		})
		return
	}
	out, err := isolate.Command(t, child+"=1").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "--- FAIL: "+t.Name()+"/unfinished_work")
	assert.Contains(t, string(out), "this rule: while the work before a marker is unfinished, Reached says so")
	assert.Contains(t, string(out), "--- PASS: "+t.Name()+"/empty_queue")
	assert.Contains(t, string(out), "--- SKIP: "+t.Name()+"/After")
}

// inert is a backend whose markers are never reached.
type inert struct{}

func (inert) NewMarker() (stream.Marker, error) { return inert{}, nil }
func (inert) Place() error                      { return nil }
func (inert) Reached() (bool, error)            { return false, nil }
func (inert) Close() error                      { return nil }

func TestAMarkerThatIsNeverReachedIsReportedOnce(t *testing.T) {
	const child = "STREAMTEST_INERT"
	if os.Getenv(child) != "" {
		streamtest.RunWithin(t, func(*testing.T) streamtest.Subject {
			return fakeSubject(func(*streamtest.FakeQueue) stream.Backend { return inert{} })
		}, 50*time.Millisecond)
		return
	}
	out, err := isolate.Command(t, child+"=1").CombinedOutput()
	require.Error(t, err)
	assert.Equal(t, 1, strings.Count(string(out), "breaks this rule"), "%s", out)
	assert.Contains(t, string(out), "the later rules were not tried")
}
