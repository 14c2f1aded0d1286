package stream_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

type witness struct {
	holds
	failure func() error
	fits    bool
}

func (w *witness) Failure() error { return w.failure() }

func (w *witness) Examine(e *stream.Entry, _ error) bool {
	if w.fits {
		e.Evidence, e.Arguments = errOther, []string{"1", "2"}
	}
	return w.fits
}

func found(fits bool) stream.Use {
	return stream.Witnessed(&witness{failure: succeeds, fits: fits})
}

func TestAWitnessFailsItsWorkAlone(t *testing.T) {
	for want, failure := range map[string]func() error{
		"boom": fails, "panic: boom": panics, "a nil *fs.PathError": func() error { return (*fs.PathError)(nil) },
	} {
		everyMode(t, func(t *testing.T, r *rig) {
			s, x, y, w := r.lane("s"), r.cell("x"), r.cell("y"), &witness{failure: failure}
			s.launch("checked", nothing, x.Out(), stream.Witnessed(w))
			s.launch("independent", nothing, y.Out(), found(false))
			err := s.sync()
			assert.Equal(t, "checked", as[*stream.WorkError](t, err).Work.Name)
			assert.ErrorContains(t, err, want)
			assert.Error(t, r.mark(x))
			assert.NoError(t, r.mark(y))
			assert.Zero(t, w.n.Load())
		})
	}
}

func TestWitnessesNarrowTheSuspects(t *testing.T) {
	for _, c := range []struct {
		findings []bool
		suspects []string
		text     string
	}{
		{[]bool{false, true, false}, []string{"1"}, `on stream "1".*\n  other\n  arguments: 1, 2\n  look closer$`},
		{[]bool{true, false, true}, []string{"0", "2"}, `(?s)2 launches fit.*other\n  look closer$`},
		{[]bool{false, false, false}, []string{"0", "1", "2"}, `(?s)several streams.*look closer$`},
	} {
		r := newRig(t, complete, stream.Config{Remedy: "look closer"})
		for i, finding := range c.findings {
			pass, _ := r.gate()
			r.lane(fmt.Sprint(i)).launch(fmt.Sprint(i), pass, found(finding))
		}
		dead := as[*stream.PoisonedError](t, r.Check(errFault))
		assert.Equal(t, c.suspects, names(dead.Suspects))
		assert.Equal(t, len(c.suspects) == 1, dead.Exact)
		assert.Regexp(t, c.text, dead)
	}
}

// longStalled has a stream that the polls have seen stand still for a second. It needs a bubble's clock.
func longStalled(t *testing.T, m mode) *rig {
	r := newRig(t, m, stream.Config{})
	s := r.lane("s")
	s.block()
	s.launch("later", nothing)
	time.Sleep(time.Second)
	return r
}

func TestLikelyNeedsARecentPoll(t *testing.T) {
	for _, stopped := range []time.Duration{0, 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r := longStalled(t, complete)
			pass, _ := r.gate()
			r.on(func() error { pass(); return nil }, "Reached") // The polls stop, as in a stopped process.
			time.Sleep(time.Millisecond + stopped)
			dead := as[*stream.PoisonedError](t, r.Check(errFault))
			assert.Equal(t, stopped == 0, dead.Likely)
			assert.Equal(t, stopped == 0, strings.Contains(dead.Error(), "most likely"))
			assert.Equal(t, []string{"blocked", "later"}, names(dead.Suspects))
		})
	}
}

func TestAnAnswerFromBeforeAStopIsNoRecentPoll(t *testing.T) {
	for _, m := range []mode{basic, complete} {
		synctest.Test(t, func(t *testing.T) {
			r := longStalled(t, m)
			resume := make(chan struct{})
			r.on(func() error { <-resume; return nil }, "Reached") // The process stops inside a poll.
			time.Sleep(2 * time.Second)
			close(resume)
			synctest.Wait()
			assert.False(t, as[*stream.PoisonedError](t, r.Check(errFault)).Likely, m)
		})
	}
}

func TestDevicesThatShareAFateShareTheirSuspects(t *testing.T) {
	for _, busyDiesFirst := range []bool{true, false} {
		var fate stream.Fate
		busy, idle := newRig(t, complete, stream.Config{Fate: &fate}), newRig(t, complete, stream.Config{Fate: &fate})
		busy.lane("s").block()
		order := []*rig{idle, busy}
		if busyDiesFirst {
			order = []*rig{busy, idle}
		}
		for _, r := range order {
			assert.Equal(t, []string{"blocked"}, names(as[*stream.PoisonedError](t, r.Check(errFault)).Suspects))
		}
	}

	var fate stream.Fate
	quiet, idle := newRig(t, mode{exclusive: true}, stream.Config{Fate: &fate}), newRig(t, basic, stream.Config{Fate: &fate})
	quiet.lane("s").block()
	assert.ErrorContains(t, idle.Check(errFault), "on a device that has blame off")
}

func TestAFatalErrorHasAtMostTwentyLines(t *testing.T) {
	for _, c := range []struct{ streams, kernels int }{{1, 100}, {32, 1}, {32, 5}, {32, 100}, {300, 3}} {
		r := newRig(t, basic, stream.Config{Remedy: "look closer"})
		for i := range c.streams {
			s := r.lane(fmt.Sprint("request ", i))
			s.block()
			for n := range 100 {
				s.launch(fmt.Sprint("layer ", n%c.kernels), nothing)
			}
		}
		dead := as[*stream.PoisonedError](t, r.Check(errFault))
		require.Len(t, dead.Suspects, 101*c.streams)
		assert.LessOrEqual(t, strings.Count(dead.Error(), "\n"), 19, dead)
		assert.Contains(t, dead.Error(), "look closer")
		if c.streams == 32 && c.kernels == 1 {
			assert.Contains(t, dead.Error(), "(and 3199 more from there, on 32 streams in all)")
		}
	}
}
