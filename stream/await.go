package stream

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

// spinFor is how long a waiter polls for itself before it parks. Waking a parked
// goroutine takes several times as long as a short kernel.
const spinFor = 100 * time.Microsecond

// errInterrupted ends a wait for work that has been found to have failed.
var errInterrupted = report.New("the wait was interrupted by a failure")

// await waits until the work up to seq has ended, which a fault makes it do. It
// returns a *TimeoutError, errInterrupted or errReentered.
func (s *core) await(ctx context.Context, seq uint64) error {
	if s.done >= seq || s.dev.dead != nil {
		return nil
	}
	if seq > s.issued && s.insideCall() {
		return errReentered
	}
	s.tracker.wanted = max(s.tracker.wanted, seq)
	interrupts := s.interrupts
	over := func() bool { return s.done >= seq || s.dev.dead != nil || s.interrupts != interrupts }
	s.spin(ctx, over)
	if !over() {
		s.tracker.waiters++
		defer func() { s.tracker.waiters-- }()
		s.dev.watcher.hurry()
		for !over() {
			if s.progress.Wait(ctx, &s.dev.mu) != nil {
				return s.timeout(ctx)
			}
		}
	}
	if s.done < seq && s.dev.dead == nil {
		return errInterrupted
	}
	return nil
}

// spin polls on the caller's goroutine for a moment. At most half the CPUs do so
// at once; the other waiters poll once and leave the rest to the watcher.
func (s *core) spin(ctx context.Context, over func() bool) {
	w := &s.dev.watcher
	if w.mostSpinning == 0 {
		w.mostSpinning = max(1, runtime.GOMAXPROCS(0)/2)
	}
	t, done := &s.tracker, s.done
	w.spinning++
	t.spinners++
	defer func() {
		w.spinning--
		t.spinners--
		t.moved = t.moved || s.done > done
	}()
	patient := w.spinning <= w.mostSpinning
	s.pollBound(func() {
		for start := time.Now(); ; {
			s.poll(true)
			if over() || !patient || time.Since(start) > spinFor || ctx.Err() != nil {
				return
			}
			s.dev.unlocked(func() {}) // a poll that found nothing to ask kept the lock
		}
	})
}

func (s *core) pollBound(poll func()) {
	if err := s.dev.bound(poll); err != nil {
		s.pollFailed(err)
	}
}

// awaitEnd waits for a piece of work to end, or for a step towards that.
func (at position) awaitEnd(ctx context.Context) error {
	if at.beingIssued() {
		return at.stream.awaitChange(ctx)
	}
	if err := at.stream.await(ctx, at.seq); !errors.Is(err, errInterrupted) {
		return err
	}
	return nil
}

// awaitChange waits for the holder of the turn to place a marker or to finish.
func (s *core) awaitChange(ctx context.Context) error {
	if s.insideCall() {
		return errReentered
	}
	if s.turn.changed.Wait(ctx, &s.dev.mu) != nil {
		return s.timeout(ctx)
	}
	return nil
}

// awaitRoom waits for some work to end. The queue is long, so it need not hurry.
func (s *core) awaitRoom(ctx context.Context, j *job) error {
	t, done := &s.tracker, s.done
	s.pollBound(func() {
		if t.placed.len() == 0 { // placing one failed, and the watcher cannot take the turn
			s.pollTail()
		}
		// Where the device keeps up, one query frees most of the journal.
		if n := t.placed.len(); n >= 4 {
			if reached, _ := s.query(*t.placed.at(n * 3 / 4)); reached {
				return
			}
		}
		s.poll(false)
	})
	t.moved = t.moved || s.done > done
	if !s.full(j.staged) || s.shut(j) != nil {
		return nil
	}
	if ctx.Err() != nil {
		return s.timeout(ctx)
	}
	if t.placed.len() == 0 {
		s.dev.unlocked(func() { time.Sleep(time.Millisecond) })
		return nil
	}
	t.starved = true
	s.dev.watcher.rouse()
	_ = s.progress.Wait(ctx, &s.dev.mu) // the next round sees the context
	t.starved = false
	return nil
}

// timeout says what the stream was doing when ctx ended.
func (s *core) timeout(ctx context.Context) *TimeoutError {
	e := &TimeoutError{For: s.name(), Err: ctx.Err()}
	switch cb := s.callbacks.running; {
	case s.journal.len() > 0 && s.dev.blame:
		running := s.describeEntry(s.journal.at(0))
		e.Running, e.Since = &running, s.headSince
	case s.journal.len() == 0 && cb != nil:
		running := s.describe(&cb.work, 0, nil)
		e.Running, e.Since = &running, cb.started
	}
	e.after = time.Since(e.Since)
	for _, src := range s.dev.sources {
		if src.stream == s {
			e.Sources = append(e.Sources, src.Name)
		}
	}
	return e
}
