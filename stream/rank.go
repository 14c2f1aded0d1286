package stream

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/ring"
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

	current         int
	work, callbacks steps
	failure         door.State
	open, halted    bool
}

// halted is the reason of work that its group's failure, or that of vital work, has stopped.
type halted struct{ error }

type rankKey struct{}

// haltedBy gives that reason if the halt is what ended a wait with this context, and otherwise nil.
func haltedBy(ctx context.Context) error {
	if either, ok := ctx.(*wait.Either); ok {
		ctx = either.Second
	}
	if ctx == nil || ctx.Err() == nil {
		return nil
	}
	if until, ok := ctx.Value(rankKey{}).(context.Context); ok && until.Err() != nil {
		return halted{context.Cause(until)}
	}
	return nil
}

// steps is those before the current one that may have unfinished work, or callbacks.
type steps struct{ ring.Ring[step] }

type step struct {
	number int
	last   uint64 // The step's last work or callback has this number.
}

// end closes a step, and forgets those that have finished. So there are never more than the stream has unfinished.
func (p *steps) end(number int, finished, queued uint64) {
	for p.Len() > 0 && p.At(0).last <= finished {
		p.Pop()
	}
	if queued > finished && (p.Len() == 0 || p.At(p.Len()-1).last < queued) {
		*p.Push() = step{number, queued}
	}
}

// of gives the step of some unfinished work or callback.
func (p *steps) of(unfinished uint64, current int) int {
	for i := range p.Len() {
		if p.At(i).last >= unfinished {
			return p.At(i).number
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
	if s.rank != nil {
		return nil, report.Errorf("%s is already a rank of a group", s.name())
	}
	s.rank = &rank{stream: s, until: until, failed: failed, current: -1}
	s.rank.ctx, s.rank.cancel = context.WithCancelCause(context.WithValue(s.ctx, rankKey{}, until))
	if err := s.failures.undelivered; err != nil {
		s.rank.hearLocked(event{kind: workFailed, err: err})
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
		r.work.end(r.current, s.journal.Retired, s.journal.entered())
		r.callbacks.end(r.current, s.callbacks.turns.Done(), s.callbacks.turns.Added())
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
		if state = r.failure; state.Err == nil && s.journal.len() > 0 {
			state.Step = r.work.of(s.journal.Retired+1, r.current)
		} else if state.Err == nil {
			state.Step = r.callbacks.of(s.callbacks.turns.Done()+1, r.current)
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
		if !s.busyLocked() && !s.queue.taken() { // Otherwise a callback or a wait may be using the context.
			r.cancel(nil)
		}
	})
}

// hearLocked keeps the stream's first failure.
func (r *rank) hearLocked(ev event) {
	if r.halted || r.failure.Err != nil {
		return
	}
	r.failure = door.State{Err: ev.err, Step: r.work.of(ev.by.work, r.current)}
	if ev.by.callback != 0 {
		r.failure.Step = r.callbacks.of(ev.by.callback, r.current)
	}
	if dead := r.stream.dev.dead; ev.kind == devicePoisoned {
		r.failure.Fatal, r.failure.Suspect = dead, !dead.blame
		if ev.entry != nil { // A copy is no suspect beside another stream's launch.
			r.failure.Suspect = ev.entry.launch != 0 || len(dead.Suspects) == 0 || dead.Suspects[0].Launch == 0
		}
	}
	r.failed(r.failure)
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
	var o outcome
	if s.dev.dead == nil {
		o.own = cause
	}
	s.sources.abortLocked(cause, o, s.sources.liveLocked())
}
