package stream

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
)

type entrance = door.Stream

// Progress is a view of how far a stream has got, for packages that coordinate it
// with others. It does not keep the stream alive. Two views of one stream are equal.
type Progress struct{ entrance }

// Progress gives the view of this stream. A nil stream's is the zero Progress.
func (s *Stream) Progress() Progress {
	if !s.valid() {
		return Progress{}
	}
	return Progress{door.ToStream(s.state)}
}

// Read counts the submissions that were queued, one that is being issued
// included, and those that were seen to end. since is when the oldest of the rest
// became the oldest. Read calls no backend, so a [Source] may use it in its Poll.
func (p Progress) Read() (queued, ended uint64, since time.Time) {
	s, ok := door.OpenStream(p).(*streamState)
	if !ok {
		return 0, 0, time.Time{}
	}
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	return s.journal.entered(), s.journal.Retired, s.journal.headSince
}

// rank is a stream's part in a group. Device.mu guards it.
//
// Once until has ended, the rank halts before it takes, retires or drains anything more. From
// then on it skips the work of an open step, and takes the work outside one.
type rank struct {
	stream *streamState
	until  context.Context
	failed func(door.State)
	ctx    context.Context // ctx is the stream's, and also ends when the rank halts.
	cancel context.CancelCauseFunc

	since        uint64 // What was submitted before this time belongs to no step.
	current      int
	failure      door.State
	open, halted bool
}

// halted is the reason of work that its group's failure, or that of vital work, has stopped.
type halted struct{ error }

// stepLocked gives the step of the oldest callback if by is a callback's place, and otherwise that of its work.
func (r *rank) stepLocked(by place) int {
	jn, step, clock := &r.stream.journal, r.current, r.stream.dev.clock
	if by.callback != 0 {
		cb := *r.stream.callbacks.unfinished.At(0)
		step, clock = cb.step, cb.clock
	} else if by.work > jn.Retired && by.work <= jn.entered() {
		step, clock = jn.atLocked(by.work).rare().step, jn.atLocked(by.work).clock
	}
	if clock < r.since {
		return -1
	}
	return step
}

// Follow implements door.Follower.
func (s *streamState) Follow(until context.Context, failed func(door.State)) (door.Steps, error) {
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	if err := s.unusableLocked(); err != nil {
		return nil, err
	}
	if s.rank != nil {
		return nil, report.Errorf("%s is already a rank of a group", s.name())
	}
	s.dev.clock++
	s.rank = &rank{stream: s, until: until, failed: failed, since: s.dev.clock, current: -1}
	s.rank.ctx, s.rank.cancel = context.WithCancelCause(s.ctx)
	if err := s.failures.undelivered; err != nil {
		s.rank.hearLocked(door.State{Err: err}, place{})
	}
	return s.rank, nil
}

// withLock runs fn with the lock held, unless the rank is stopped.
func (r *rank) withLock(fn func(*streamState)) {
	r.stream.dev.mu.Lock()
	defer r.stream.dev.mu.Unlock()
	if r.stream.rank == r {
		fn(r.stream)
	}
}

func (r *rank) Begin(number int) {
	r.withLock(func(s *streamState) {
		if s.journal.len() > 0 {
			s.polls.want(s.journal.issued) // A marker goes between the steps even with blame off.
		}
		r.current, r.open = number, true
	})
}

func (r *rank) End() {
	r.withLock(func(s *streamState) {
		r.open = false
		// Work that was being issued at the halt may have watched a source since. Left
		// alone, its failure would come later, and mark the state as it is loaded again.
		if r.halted && s.sources.live > 0 {
			r.abortLocked()
		}
	})
}

func (r *rank) State() (state door.State) {
	r.withLock(func(s *streamState) {
		r.haltIfDueLocked()
		oldest := place{work: s.journal.Retired + 1}
		if s.journal.len() == 0 && s.callbacks.turns.Busy() {
			oldest.callback = s.callbacks.turns.Done() + 1
		}
		if state = r.failure; state.Err == nil {
			state.Step = r.stepLocked(oldest)
		}
		state.Busy, state.Fatal = s.busyLocked(), s.dev.fatal.Err()
	})
	return state
}

func (r *rank) AskSources() {
	r.withLock(func(s *streamState) {
		if s.dev.unfinished == 0 && !s.dev.closed {
			s.sources.askLocked()
		}
	})
}

func (r *rank) Stop() {
	r.withLock(func(s *streamState) {
		s.rank = nil
		if !s.busyLocked() && !s.queue.lock.Taken() { // Otherwise a callback or a wait may be using the context.
			r.cancel(nil)
		}
	})
}

// hearLocked keeps the stream's first failure, and tells the group at once. It does nothing for a nil rank.
func (r *rank) hearLocked(failure door.State, by place) {
	if r != nil && !r.halted && r.failure.Err == nil {
		failure.Step = r.stepLocked(by)
		r.failure = failure
		r.failed(failure)
	}
}

// haltIfDueLocked does nothing for a stream that is in no group, whose rank is nil.
func (r *rank) haltIfDueLocked() {
	if r != nil && !r.halted {
		r.haltLocked()
	}
}

func (r *rank) haltLocked() {
	if r.until.Err() == nil {
		return
	}
	r.halted = true
	r.cancel(context.Cause(r.until))
	if s := r.stream; s.journal.len() > 0 || !s.closed && !s.dev.closed {
		r.abortLocked()
	}
}

// abortLocked fails the stream with the group's failure. A dead device has said all that there is to say.
func (r *rank) abortLocked() {
	s, cause := r.stream, context.Cause(r.until)
	var own error
	if s.dev.dead == nil {
		own = cause
	}
	s.sources.abortLocked(cause, own, s.sources.liveLocked())
}
