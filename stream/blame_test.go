package stream_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func names(suspects []stream.Entry) (names []string) {
	for _, e := range suspects {
		names = append(names, e.Name)
	}
	return names
}

func TestTheGuiltyLaunchIsAlwaysASuspect(t *testing.T) {
	for _, guilty := range []int{0, 10, 11, 12, 99} { // around a stamp
		inModes(t, func(m mode) bool { return m.blame }, func(t *testing.T, r *rig) {
			s := r.lane("s")
			for range 260 { // the journal wraps
				s.launch("old", nothing)
			}
			require.NoError(t, s.sync())
			open := s.block()
			for i := range 100 {
				if i == guilty {
					s.launch("guilty", r.fault)
				} else {
					s.launch("innocent", nothing)
				}
			}
			open()
			receive(r, r.Poisoned()) // with no sync
			dead := as[*stream.PoisonedError](t, s.sync())
			assert.Contains(t, names(dead.Suspects), "guilty")
			assert.NotContains(t, names(dead.Suspects), "old")
			if r.full {
				assert.LessOrEqual(t, len(dead.Suspects), 16)
			}
		})
	}
}

func TestFatalIsForGoodAndEchoesAreDropped(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		s.Record(errOther)
		assert.Same(t, errBoom, r.Check(errBoom))
		s.Submit(&stream.Work{Kind: stream.Kernel, Name: "guilty"}, func() error {
			r.Record(fmt.Errorf("free: %w", errFault)) // before the launch has returned
			return nil
		}, x.Out())
		dead := as[*stream.PoisonedError](t, r.Err())
		assert.Same(t, errFault, dead.Err)
		if r.blame {
			assert.Equal(t, []string{"guilty"}, names(dead.Suspects))
			assert.Contains(t, slog.AnyValue(dead).Resolve().String(), "likely=true")
		} else {
			assert.Empty(t, dead.Suspects)
			assert.ErrorContains(t, dead, "blame is off")
		}
		r.Record(errFault)
		s.Record(errFault)
		s.launch("later", func() { t.Error("ran on a dead device") })
		assert.Equal(t, &stream.SyncError{Result: dead, Work: []error{errOther}}, s.sync())

		_, read := s.read(x)
		_, made := r.NewStream(instant{}, stream.Options{})
		for _, err := range []error{read, made, s.sync(), r.Sync(r.ctx), r.mark(x), r.Usable(), r.Check(errFault), r.Shutdown(r.ctx)} {
			assert.Same(t, dead, as[*stream.PoisonedError](t, err))
		}
		assert.Zero(t, x.n.Load())
	})
}

func TestSeveralBusyStreamsGiveNoFalseCertainty(t *testing.T) {
	r := newRig(t, basic, stream.Config{Remedy: "restart"})
	a, b := r.lane("a"), r.lane("b")
	a.block()
	b.block()
	dead := as[*stream.PoisonedError](t, r.Check(errFault))
	assert.False(t, dead.Likely)
	assert.Regexp(t, `(?s)several streams.*stream "a".*stream "b".*restart$`, dead)
}

func TestCopiesAndRefusedLaunchesAreNotLikely(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s := r.lane("s")
	pass, _ := r.gate()
	s.Submit(&stream.Work{Kind: stream.Copy, Name: "copy"}, func() error { s.queue.push(pass); return nil })
	s.Submit(&stream.Work{Kind: stream.Bookkeeping, Name: "note"}, succeeds)
	s.refused()
	dead := as[*stream.PoisonedError](t, r.Check(errFault))
	assert.False(t, dead.Likely)
	assert.Equal(t, []string{"copy"}, names(dead.Suspects))
}

func TestAnotherDevicesDeathIsAnOrdinaryFailure(t *testing.T) {
	r, other := newRig(t, basic, stream.Config{}), newRig(t, basic, stream.Config{})
	r.Record(other.Check(errFault))
	assert.NoError(t, r.Err())
	assert.ErrorIs(t, r.Sync(r.ctx), other.Err())
}

func TestAPanicInStampedDoesNotStopThePoisoning(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	r.on(panics, "Stamped")
	s := r.lane("s")
	s.block()
	require.NotPanics(t, func() { r.Record(errFault) })
	assert.Contains(t, names(as[*stream.PoisonedError](t, s.sync()).Suspects), "blocked")
}

func TestBlameVariable(t *testing.T) {
	for _, value := range []string{"", "on", " OFF ", "0"} {
		t.Setenv("GPUSINK_BLAME", value)
		dev, err := stream.NewDevice(stream.Config{Fatal: func(error) bool { return true }})
		require.NoError(t, err)
		assert.Equal(t, slices.Contains([]string{"", "on"}, value), !strings.Contains(dev.Check(errFault).Error(), "blame is off"), value)
	}
	t.Setenv("GPUSINK_BLAME", "exact")
	_, err := stream.NewDevice(stream.Config{})
	assert.ErrorContains(t, err, `GPUSINK_BLAME is "exact"`)
}
