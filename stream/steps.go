package stream

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/steps"
)

// stepper implements steps.Steps, on which package group is built.
type stepper struct {
	stream *core
	until  context.Context
	notify func()
	source *source         // gets a look in before work is retired and before a drain
	own    context.Context // the stream's context before it was replaced
	cancel context.CancelCauseFunc

	// The rest is guarded by the device's lock.
	current               int
	work, callbacks       spans // of the steps before current
	interrupts, delivered uint64
	declared              error // what Stream.Fail was given
	failure               steps.State
	open, halted, stopped bool
}

type stepsKey struct{}

// Follow starts dividing the stream's work. A stream has one Steps at a time.
//
// notify is called, perhaps more than once, when the stream has failed; it may
// call State. Once until has ended, the stream fails with its cause, as by Fail,
// before any more work is taken as good. The contexts of running callbacks then
// end, and the rest of an open step is skipped.
func (s *core) Follow(until context.Context, notify func()) (steps.Steps, error) {
	d := s.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := s.unusable(); err != nil {
		return nil, err
	}
	if s.ctx.Value(stepsKey{}) == s {
		return nil, report.Errorf("%s is already a rank of a group", s.name())
	}
	t := &stepper{
		stream: s, until: until, notify: notify, own: s.ctx, current: -1,
		interrupts: s.interrupts, delivered: s.errs.Stats().Delivered,
	}
	t.work.owner, t.callbacks.owner = t, t
	s.ctx, t.cancel = context.WithCancelCause(t.claimed())
	s.endless = false
	t.source = &source{Source: Source{Name: "the other ranks of its group", Poll: t.polled, Abort: t.aborted}, stream: s}
	d.sources = append(slices.Clip(d.sources), t.source)
	return t, nil
}

func (t *stepper) claimed() context.Context { return context.WithValue(t.own, stepsKey{}, t.stream) }

// locked runs fn with the lock held, unless t is stopped.
func (t *stepper) locked(fn func(*core)) {
	t.stream.dev.mu.Lock()
	defer t.stream.dev.mu.Unlock()
	if !t.stopped {
		fn(t.stream)
	}
}

func (t *stepper) Begin(step int) {
	t.locked(func(s *core) {
		t.look()
		t.seal()
		t.current, t.open = step, true
		if t.halted {
			s.ctx = t.skipping()
		}
	})
}

func (t *stepper) End() {
	t.locked(func(s *core) {
		if t.open = false; t.halted {
			s.ctx, s.ended = t.claimed(), nil
			// Work that was being issued at the halt may have watched a source since. Left
			// alone, its failure would come later, and mark the state as it is loaded again.
			if late := s.dev.unwatch(func(src *source) bool { return src.stream == s }); late != nil {
				s.abort(context.Cause(t.until), late)
			}
		}
	})
}

func (t *stepper) State() (state steps.State) {
	t.locked(func(s *core) {
		t.look()
		t.haltIfDue()
		if state = t.failure; state.Err == nil {
			state.Step = t.oldest()
		}
		state.Busy, state.Fatal = t.busy(), s.dev.fatal.Err()
	})
	return state
}

func (t *stepper) Poll() {
	t.locked(func(s *core) {
		d := s.dev
		if d.watcher.running || d.unusable() != nil {
			return
		}
		s.pollBound(d.pollSources)
	})
}

func (t *stepper) Stop() {
	t.locked(func(s *core) {
		t.stopped, s.ctx, s.ended = true, t.own, nil
		s.dev.unwatch(func(src *source) bool { return src == t.source })
		if !t.busy() && !s.turn.taken { // otherwise a callback or a wait may be using it
			t.cancel(nil)
		}
	})
}

func (t *stepper) busy() bool {
	s := t.stream
	return s.journal.len() > 0 || s.callbacks.queued > s.callbacks.finished
}

func (t *stepper) polled() error {
	if t.State().Err != nil {
		t.notify()
	}
	return nil
}

func (t *stepper) aborted(cause error) error {
	t.locked(func(*core) { t.declared = cause })
	return t.polled()
}

func (t *stepper) skipping() context.Context {
	ctx, cancel := context.WithCancelCause(t.claimed())
	cancel(context.Cause(t.until))
	return ctx
}

func (t *stepper) haltIfDue() {
	if t.halted || t.until.Err() == nil {
		return
	}
	s, cause := t.stream, context.Cause(t.until)
	t.halted = true
	t.cancel(cause)
	if t.open {
		s.ended = cause // skipped work names it, not a context that the user never made
	} else {
		s.ctx, s.ended = t.claimed(), nil
	}
	if s.journal.len() > 0 || !s.closed && !s.dev.closed {
		s.abort(cause, s.dev.unwatch(func(src *source) bool { return src.stream == s }))
	}
}
