package streamtest_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/streamtest"
)

func TestAFaultPicksItsCalls(t *testing.T) {
	picked := func(f streamtest.Fault) (calls []int) {
		r := streamtest.New(t)
		stop := r.Inject(f)
		for i := 1; i <= 64; i++ {
			require.NoError(t, r.Call("other"))
			if err := r.Call("launch"); err != nil {
				require.ErrorIs(t, err, streamtest.ErrInjected)
				calls = append(calls, i)
			}
		}
		stop()
		require.NoError(t, r.Call("launch"))
		return calls
	}
	assert.Len(t, picked(streamtest.Fault{Call: "launch"}), 64)
	assert.Equal(t, []int{3}, picked(streamtest.Fault{Call: "launch", Nth: 3}))
	some := picked(streamtest.Fault{Call: "launch", Chance: 0.5, Seed: 1})
	assert.Equal(t, some, picked(streamtest.Fault{Call: "launch", Chance: 0.5, Seed: 1}))
	assert.NotEqual(t, some, picked(streamtest.Fault{Call: "launch", Chance: 0.5, Seed: 2}))
}

func TestAFaultThatCannotHappenFailsTheTest(t *testing.T) {
	assert.Contains(t, onlyFailure(t, func(t testing.TB) {
		streamtest.New(t).Inject(streamtest.Fault{Call: "lunch", Nth: 1})
	}), "call 1 of lunch was to fail")
	assert.Contains(t, onlyFailure(t, func(t testing.TB) { streamtest.New(t).Inject(streamtest.Fault{Chance: 2}) }), "bad fault")
}

func TestAnInjectedFatalErrorPoisonsTheDevice(t *testing.T) {
	l := newLibrary(t, streamtest.New(t))
	l.rig.ExpectFault()
	l.rig.Inject(streamtest.Fault{Call: "Marker.Reached", Err: streamtest.ErrFault})
	q := l.queue()
	q.launch(nil)
	assert.ErrorAs(t, q.sync(), new(*stream.PoisonedError))
}

// able has every optional interface, and lists the calls that reach it.
type able struct{ calls []string }

func (a *able) note(call string) error            { a.calls = append(a.calls, call); return nil }
func (a *able) NewMarker() (stream.Marker, error) { return a, a.note("NewMarker") }
func (a *able) Place() error                      { return a.note("Place") }
func (a *able) Reached() (bool, error)            { return true, a.note("Reached") }
func (a *able) After(m stream.Marker) error       { return m.(*able).note("After") }
func (a *able) Idle() (bool, error)               { return true, a.note("Idle") }
func (a *able) Stamp(uint32) error                { return a.note("Stamp") }
func (a *able) Stamped() uint32                   { return 9 }
func (a *able) Notify(func()) error               { return a.note("Notify") }
func (a *able) Admit() error                      { return a.note("Admit") }
func (a *able) Close() error                      { return a.note("Close") }

func TestEachCallOfABackendCanFail(t *testing.T) {
	r, inner := streamtest.New(t), new(able)
	b := r.Wrap(inner)
	m, err := b.NewMarker()
	require.NoError(t, err)
	assert.EqualValues(t, 9, b.(stream.Stamper).Stamped())
	for name, call := range map[string]func() error{
		"NewMarker":      func() error { _, err := b.NewMarker(); return err },
		"Marker.Place":   m.Place,
		"Marker.Reached": func() error { _, err := m.Reached(); return err },
		"Marker.Close":   m.Close,
		"After":          func() error { return b.(stream.Orderer).After(m) },
		"Idle":           func() error { _, err := b.(stream.Idler).Idle(); return err },
		"Stamp":          func() error { return b.(stream.Stamper).Stamp(1) },
		"Notify":         func() error { return b.(stream.Notifier).Notify(nil) },
		"Admit":          b.(stream.Admitter).Admit,
		"Close":          b.(interface{ Close() error }).Close,
	} {
		inner.calls = nil
		want := []string{strings.TrimPrefix(name, "Marker.")}
		if want[0] == "Close" {
			want = append(want, "Close")
		}
		r.Inject(streamtest.Fault{Call: name, Nth: 1})
		assert.ErrorIs(t, call(), streamtest.ErrInjected, name)
		assert.NoError(t, call(), name)
		assert.Equal(t, want, inner.calls)
	}
}

func TestWrapAddsNoAbility(t *testing.T) {
	r := streamtest.New(t)
	b := r.Wrap(struct{ stream.Backend }{new(able)})
	assert.NotImplements(t, (*stream.Orderer)(nil), b)
	assert.NotImplements(t, (*stream.Idler)(nil), b)
	assert.ErrorIs(t, b.(stream.Stamper).Stamp(1), errors.ErrUnsupported)
	assert.ErrorIs(t, b.(stream.Notifier).Notify(nil), errors.ErrUnsupported)
	assert.NotImplements(t, (*stream.Orderer)(nil), r.Wrap(struct {
		stream.Backend
		stream.Idler
	}{new(able), new(able)}))
}

func TestASweepPassesCodeThatReturnsEveryError(t *testing.T) {
	runs := 0
	streamtest.Sweep(t, func(r *streamtest.Rig) error {
		runs++
		l := newLibrary(t, r)
		first, second, x := l.queue(), l.queue(), l.buffer()
		release := first.fake.Hold()
		first.launch(nil, x.Out())
		second.launch(nil, x.InOut())
		release()
		return errors.Join(second.sync(), x.Close(), first.Close(), second.Close())
	})
	assert.Greater(t, runs, 12)
}

func TestASweepFindsMistakesOnErrorPaths(t *testing.T) {
	sweep := func(fn func(*library) error) string {
		return onlyFailure(t, func(t testing.TB) {
			streamtest.Sweep(t, func(r *streamtest.Rig) error { return fn(newLibrary(t, r)) })
		})
	}
	got := sweep(func(l *library) error { _ = l.buffer().Close(); return nil })
	assert.Equal(t, "streamtest: with call 1 of free failing, from "+line(-1)+":\nthe error was swallowed", got)

	got = sweep(func(l *library) error {
		x := l.buffer()
		if err := l.rig.Call("load"); err != nil {
			return err
		}
		return x.Close()
	})
	assert.Contains(t, got, "leaked: buffer (made at "+line(-6))

	assert.Contains(t, sweep(func(l *library) error {
		if err := l.rig.Call("load"); err != nil {
			panic("unreachable")
		}
		return nil
	}), "unreachable")
	assert.Contains(t, sweep(func(*library) error { return errBroken }), "with nothing failing:\nbroken")
}
