package stream

import (
	"context"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

// spinFor is how long a waiter polls for itself before it parks. Waking a parked
// goroutine takes several times as long as a short kernel.
const spinFor = 100 * time.Microsecond

func never() bool { return false }

// awaitUnlocks waits until the work up to seq is retired, the device is dead, or stop is true.
// stop is asked again whenever the stream's work fails late.
func (s *streamState) awaitUnlocks(ctx context.Context, seq uint64, stop func() bool) error {
	over := func() bool { return s.done >= seq || s.dev.dead != nil || stop() }
	if over() {
		return nil
	}
	s.markers.want(seq)
	if s.spinUnlocks(ctx, over); over() {
		return nil
	}
	return s.parkUnlocks(ctx, seq, over)
}

// parkUnlocks leaves the polling to the poller until over is true.
func (s *streamState) parkUnlocks(ctx context.Context, seq uint64, over func() bool) error {
	s.polls.waiters++
	defer func() { s.polls.waiters-- }()
	s.attendLocked()
	s.dev.hurryLocked()
	for !over() {
		if err := s.awaitProgressUnlocks(ctx, seq); err != nil {
			return err
		}
	}
	return nil
}

// awaitProgressUnlocks waits once for a change, on the way to the retirement of seq.
func (s *streamState) awaitProgressUnlocks(ctx context.Context, seq uint64) error {
	var room [2]wait.Target
	on := room[:0]
	if seq > s.markers.upTo && s.queue.taken() { // Nobody else can place the marker.
		on = append(on, s.queue.heldBy())
	}
	if len(s.dev.watching) > 0 { // It may follow the work of any stream with a source.
		on = append(on, s.dev.asking.All())
	}
	return s.gaveUpLocked(s.progress.Wait(ctx, &s.dev.mu, on...))
}

// spinUnlocks polls on the caller's goroutine for a moment. At most half the CPUs do so
// at once. The other waiters poll once and leave the rest to the poller.
func (s *streamState) spinUnlocks(ctx context.Context, over func() bool) {
	p, done := &s.dev.poller, s.done
	if p.mostSpinning == 0 {
		p.mostSpinning = max(1, runtime.GOMAXPROCS(0)/2)
	}
	p.spinning++
	s.polls.spinners++
	defer func() {
		p.spinning--
		s.polls.spinners--
		s.polls.moved = s.polls.moved || s.done > done && s.journal.len() > 0
	}()
	// The clock of testing/synctest stands still while a goroutine spins.
	patient := p.spinning <= p.mostSpinning && !rt.InBubble()
	s.pollBoundUnlocks(func() {
		for start := p.beginRound(); ; {
			s.pollUnlocks(true)
			// A round of sources needs a processor, which the spin may be keeping from it.
			if over() || !patient || s.sources.running || time.Since(start) > spinFor || ctx.Err() != nil {
				return
			}
			s.dev.runUnlocks(func() {}) // This lets others take the lock, which a poll with nothing to ask never lets go of.
		}
	})
}

// reachedUnlocks polls once for the work up to seq.
func (s *streamState) reachedUnlocks(seq uint64) bool {
	if s.done < seq && s.dev.dead == nil {
		s.markers.want(seq)
		s.pollBoundUnlocks(func() { s.pollUnlocks(true) })
	}
	return s.done >= seq || s.dev.dead != nil
}

// awaitEndUnlocks waits for a piece of work to be retired, or for a step towards that.
func (at position) awaitEndUnlocks(ctx context.Context, stop func() bool) error {
	if at.beingIssuedLocked() {
		return at.stream.awaitHolderUnlocks(ctx)
	}
	return at.stream.awaitUnlocks(ctx, at.seq, stop)
}

// awaitRoomUnlocks waits for some work to end. The queue is long, so it need not hurry.
func (s *streamState) awaitRoomUnlocks(ctx context.Context, j *job) error {
	ms, done := &s.markers, s.done
	s.pollBoundUnlocks(func() {
		if s.needsTailLocked() { // The poller cannot do this, since the caller has the queue lock.
			s.pollTailUnlocks()
		}
		// Where the device keeps up, one query frees most of the journal.
		if n := ms.placed.len(); n >= 4 && s.dev.config.Sticky {
			m := ms.at(n * 3 / 4)
			if seq := m.seq; s.askUnlocks(m).reached {
				s.endLocked(seq)
			}
		}
		if s.done == done {
			s.pollUnlocks(false)
		}
	})
	s.polls.moved = s.polls.moved || s.done > done
	switch {
	case !s.lacksRoomLocked(j) || s.shutLocked(j) != nil:
		return nil
	case ctx.Err() != nil:
		return s.timeoutLocked(ctx.Err())
	case s.needsTailLocked() || s.polls.failures > 0:
		s.dev.runUnlocks(func() { time.Sleep(time.Millisecond) })
		return nil
	}
	s.polls.starved = true
	defer func() { s.polls.starved = false }()
	if s.attendLocked() && time.Until(s.dev.poller.nextSweep) > blameTick {
		s.dev.poller.nudge()
	}
	return s.awaitProgressUnlocks(ctx, s.done)
}

// gaveUpLocked explains the error of a wait.Cond.
func (s *streamState) gaveUpLocked(err error) error {
	switch err {
	case nil:
		return nil
	case wait.ErrCycle: //nolint:errorlint // It comes straight from the wait.
		return errCycle
	}
	return s.timeoutLocked(err)
}

// timeoutLocked says what the stream was doing when a context ended.
func (s *streamState) timeoutLocked(cause error) *TimeoutError {
	e := &TimeoutError{For: s.name(), Err: cause}
	switch cb := s.callbacks.running; {
	case s.journal.len() > 0 && s.dev.blame:
		running, _ := s.examineLocked(s.journal.at(0), nil)
		e.Running, e.Since = &running, s.headSince
		for _, next := range s.behindOldestLocked() {
			described, _ := s.examineLocked(next, nil)
			e.later = append(e.later, described)
		}
	case s.journal.len() == 0 && cb != nil:
		running := s.describe(&cb.work, 0, nil)
		e.Running, e.Since = &running, cb.started
	}
	e.after = time.Since(e.Since)
	for _, src := range s.sources.list {
		if !src.stopped {
			e.Sources = append(e.Sources, src.Name)
		}
	}
	return e
}

// awaitCountUnlocks waits until a goroutine that runs the user's code has brought count up to
// target, unless that code is waiting for the caller.
func (d *Device) awaitCountUnlocks(ctx context.Context, what string, jobs *wait.Jobs, count *uint64, target uint64) error {
	for *count < target {
		switch err := d.quiet.Wait(ctx, &d.mu, jobs.All()); err {
		case nil:
		case wait.ErrCycle: //nolint:errorlint // It comes straight from the wait.
			return nil
		default:
			return &TimeoutError{For: what, Err: err}
		}
	}
	return nil
}
