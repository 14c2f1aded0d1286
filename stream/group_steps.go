package stream

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// Steps divides a stream's work into numbered steps, and keeps the stream's first
// failure with its step, whoever drains the sink. Package group is built on it.
type Steps struct {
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
	failure               StepState
	open, halted, stopped bool
}

// StepState is where a stream is, or where it first failed.
type StepState struct {
	// Step is the step of Err, and otherwise the oldest that is unfinished or else
	// the latest. It is -1 before the first.
	Step int
	Err  error
	// Suspect is true if Err is a fault that this stream's work may have caused.
	Suspect bool

	Busy  bool  // it has unfinished work or callbacks
	Fatal error // the device's *PoisonedError, even if Err came first
}

type stepsKey struct{}

// Steps starts dividing the stream's work. A stream has one Steps at a time.
//
// notify is called, perhaps more than once, when the stream has failed; it may
// call State. Once until has ended, the stream fails with its cause, as by
// [Stream.Fail], before any more work is taken as good. The contexts of running
// callbacks then end, and the rest of an open step is skipped.
func (p Progress) Steps(until context.Context, notify func()) (*Steps, error) {
	s := p.stream
	switch {
	case s == nil:
		return nil, errNilStream
	case until == nil:
		return nil, errNilContext
	case notify == nil:
		return nil, report.Errorf("follow the steps of %s: %w", s.name(), errNilFunc)
	}
	d := s.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := s.unusable(); err != nil {
		return nil, err
	}
	if s.ctx.Value(stepsKey{}) == s {
		return nil, report.Errorf("%s is already a rank of a group", s.name())
	}
	t := &Steps{
		stream: s, until: until, notify: notify, own: s.ctx, current: -1,
		interrupts: s.interrupts, delivered: s.errs.Stats().Delivered,
	}
	t.work.owner, t.callbacks.owner = t, t
	s.ctx, t.cancel = context.WithCancelCause(t.claimed())
	t.source = &source{Source: Source{Name: "the other ranks of its group", Poll: t.polled, Abort: t.aborted}, stream: s}
	d.sources = append(slices.Clip(d.sources), t.source)
	return t, nil
}

func (t *Steps) claimed() context.Context { return context.WithValue(t.own, stepsKey{}, t.stream) }

// locked runs fn with the lock held, unless t is nil, zero or stopped.
func (t *Steps) locked(fn func(*core)) {
	if t == nil || t.stream == nil {
		return
	}
	t.stream.dev.mu.Lock()
	defer t.stream.dev.mu.Unlock()
	if !t.stopped {
		fn(t.stream)
	}
}

// Begin opens a step. All that is queued until the next Begin belongs to it.
func (t *Steps) Begin(step int) {
	t.locked(func(s *core) {
		t.look()
		t.seal()
		t.current, t.open = step, true
		if t.halted {
			s.ctx = t.skipping()
		}
	})
}

// End closes the open step, so that work is no longer skipped.
func (t *Steps) End() {
	t.locked(func(s *core) {
		if t.open = false; t.halted {
			s.ctx, s.ended = t.claimed(), nil
		}
	})
}

// State calls no backend, and consumes nothing.
func (t *Steps) State() (state StepState) {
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

// Poll asks the device's sources if no work in flight is having them asked.
func (t *Steps) Poll() {
	t.locked(func(s *core) {
		d := s.dev
		if d.watcher.running || d.unusable() != nil {
			return
		}
		d.background++ // so that Shutdown does not release the device under it
		defer func() {
			d.background--
			d.quiet.Broadcast()
		}()
		s.pollBound(d.pollSources)
	})
}

// Stop leaves the stream as it was found.
func (t *Steps) Stop() {
	t.locked(func(s *core) {
		t.stopped, s.ctx, s.ended = true, t.own, nil
		s.dev.unwatch(func(src *source) bool { return src == t.source })
		if !t.busy() && !s.turn.taken { // otherwise a callback or a wait may be using it
			t.cancel(nil)
		}
	})
}

func (t *Steps) busy() bool {
	s := t.stream
	return s.journal.len() > 0 || s.callbacks.queued > s.callbacks.finished
}

func (t *Steps) polled() error {
	if t.State().Err != nil {
		t.notify()
	}
	return nil
}

func (t *Steps) aborted(cause error) error {
	t.locked(func(*core) { t.declared = cause })
	return t.polled()
}

func (t *Steps) skipping() context.Context {
	ctx, cancel := context.WithCancelCause(t.claimed())
	cancel(context.Cause(t.until))
	return ctx
}

func (t *Steps) haltIfDue() {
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
