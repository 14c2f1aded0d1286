package stream

import (
	"context"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
)

// stepper is a group's view of a stream, built on the stream's events.
type stepper struct {
	stream *streamState
	until  context.Context
	failed func(door.State)
	own    context.Context // This was the stream's context before it was replaced.
	cancel context.CancelCauseFunc

	current         int
	work, callbacks spans
	failure         door.State
	open, halted    bool
}

// spans is the steps before the current one that may have unfinished work, or callbacks.
type spans struct{ ring[span] }

type span struct {
	step int
	last uint64 // This is the number of its last piece.
}

// end closes a step, and forgets those that have finished. So there are never more than the stream has pieces.
func (p *spans) end(step int, finished, queued uint64) {
	for p.len() > 0 && p.at(0).last <= finished {
		p.pop()
	}
	if queued > finished && (p.len() == 0 || p.at(p.len()-1).last < queued) {
		*p.push() = span{step, queued}
	}
}

// stepOf gives the step of an unfinished piece.
func (p *spans) stepOf(number uint64, current int) int {
	for i := range p.len() {
		if p.at(i).last >= number {
			return p.at(i).step
		}
	}
	return current
}

// Follow implements door.Follower.
func (s *streamState) Follow(until context.Context, failed func(door.State)) (door.Steps, error) {
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	if err := s.unusableLocked(); err != nil {
		return nil, err
	}
	if s.observer != nil {
		return nil, report.Errorf("%s is already a rank of a group", s.name())
	}
	t := &stepper{stream: s, until: until, failed: failed, own: s.ctx, current: -1}
	s.observer = t
	s.ctx, t.cancel = context.WithCancelCause(t.own)
	if err := s.failures.undelivered; err != nil {
		t.failedLocked(err, culprit{})
	}
	return t, nil
}

// withLock runs fn with the lock held, unless t is stopped.
func (t *stepper) withLock(fn func(*streamState)) {
	t.stream.dev.mu.Lock()
	defer t.stream.dev.mu.Unlock()
	if t.stream.observer == observer(t) {
		fn(t.stream)
	}
}

func (t *stepper) Begin(step int) {
	t.withLock(func(s *streamState) {
		t.work.end(t.current, s.done, s.enteredLocked())
		t.callbacks.end(t.current, s.callbacks.finished, s.callbacks.queued)
		if s.journal.len() > 0 {
			s.markers.want(s.issued) // A marker goes between the steps even with blame off.
		}
		if t.current, t.open = step, true; t.halted {
			ctx, cancel := context.WithCancelCause(t.own)
			cancel(context.Cause(t.until))
			s.ctx = ctx
		}
	})
}

func (t *stepper) End() {
	t.withLock(func(s *streamState) {
		if t.open = false; !t.halted {
			return
		}
		s.ctx, s.ctxEnded = t.own, nil
		// Work that was being issued at the halt may have watched a source since. Left
		// alone, its failure would come later, and mark the state as it is loaded again.
		if s.sources.live > 0 {
			t.abortLocked()
		}
	})
}

func (t *stepper) State() (state door.State) {
	t.withLock(func(s *streamState) {
		t.haltIfDueLocked()
		if state = t.failure; state.Err == nil && s.journal.len() > 0 {
			state.Step = t.work.stepOf(s.done+1, t.current)
		} else if state.Err == nil {
			state.Step = t.callbacks.stepOf(s.callbacks.finished+1, t.current)
		}
		state.Busy, state.Fatal = t.busyLocked(), s.dev.fatal.Err()
	})
	return state
}

func (t *stepper) AskSources() {
	t.withLock(func(s *streamState) {
		if s.dev.unfinished == 0 && !s.dev.closed {
			s.askSourcesLocked()
		}
	})
}

func (t *stepper) Stop() {
	t.withLock(func(s *streamState) {
		s.observer, s.ctx, s.ctxEnded = nil, t.own, nil
		if !t.busyLocked() && !s.queue.taken() { // Otherwise a callback or a wait may be using it.
			t.cancel(nil)
		}
	})
}

func (t *stepper) busyLocked() bool {
	s := t.stream
	return s.journal.len() > 0 || s.callbacks.queued > s.callbacks.finished
}

func (t *stepper) queuedLocked()  { t.haltIfDueLocked() }
func (t *stepper) endedLocked()   { t.haltIfDueLocked() }
func (t *stepper) drainedLocked() { t.haltIfDueLocked() }

func (t *stepper) failedLocked(err error, by culprit) {
	if by.callback != 0 {
		t.keepLocked(door.State{Err: err, Step: t.callbacks.stepOf(by.callback, t.current)})
	} else {
		t.keepLocked(door.State{Err: err, Step: t.work.stepOf(by.work, t.current)})
	}
}

func (t *stepper) poisonedLocked(dead *PoisonedError, suspect uint64) {
	s := t.stream
	state := door.State{Err: dead, Fatal: dead, Step: t.work.stepOf(max(suspect, s.done+1), t.current), Suspect: !dead.blame}
	if suspect != 0 { // A copy is no suspect beside another stream's launch.
		state.Suspect = s.entryLocked(suspect).launch != 0 || len(dead.Suspects) == 0 || dead.Suspects[0].Launch == 0
	}
	t.keepLocked(state)
}

// keepLocked keeps the stream's first failure.
func (t *stepper) keepLocked(failure door.State) {
	if !t.halted && t.failure.Err == nil {
		t.failure = failure
		t.failed(failure)
	}
}

func (t *stepper) haltIfDueLocked() {
	if t.halted || t.until.Err() == nil {
		return
	}
	s, cause := t.stream, context.Cause(t.until)
	t.halted = true
	t.cancel(cause)
	if t.open {
		s.ctxEnded = cause // Skipped work names this, and not a context that the user never made.
	} else {
		s.ctx, s.ctxEnded = t.own, nil
	}
	if s.journal.len() > 0 || !s.closed && !s.dev.closed {
		t.abortLocked()
	}
}

// abortLocked fails the stream with the group's failure. A dead device has said all that there is to say.
func (t *stepper) abortLocked() {
	s, cause := t.stream, context.Cause(t.until)
	var o outcome
	if s.dev.dead == nil {
		o.own = cause
	}
	s.abortLocked(cause, o, s.liveSourcesLocked())
}
