package stream

import (
	"context"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/pace"
)

func never() bool { return false }

// awaitUnlocks waits until the work up to seq is retired, the device is dead, or stop is true.
// stop is asked again whenever the stream's work fails late.
func (s *streamState) awaitUnlocks(ctx context.Context, seq uint64, stop func() bool) error {
	over := func() bool { return s.journal.Retired >= seq || s.dev.dead != nil || stop() }
	if over() {
		return nil
	}
	s.polls.want(seq)
	s.polls.spinUnlocks(ctx, over)
	if over() {
		return nil
	}
	s.dev.poller.attendLocked(s)
	s.dev.poller.hurryLocked()
	for !over() {
		if err := s.awaitChangeUnlocks(ctx, seq); err != nil {
			return err
		}
	}
	return nil
}

// awaitChangeUnlocks leaves the polling to the poller, and waits once for a change on the way to the retirement of seq.
func (s *streamState) awaitChangeUnlocks(ctx context.Context, seq uint64) error {
	s.polls.parked++
	defer func() { s.polls.parked-- }()
	var room [2]wait.Target
	return s.gaveUpLocked(s.changed.Wait(ctx, &s.dev.mu, s.dependenciesLocked(room[:0], seq)...))
}

// dependenciesLocked adds the foreign code that the retirement of seq may be waiting for.
func (s *streamState) dependenciesLocked(on []wait.Target, seq uint64) []wait.Target {
	if seq > s.polls.markers.UpTo && s.queue.lock.Taken() { // Nobody else can place the marker.
		on = append(on, s.queue.lock.Holder())
	}
	if len(s.dev.watching) > 0 { // It may follow the work of any stream with a source.
		on = append(on, s.dev.background.asking.All())
	}
	return on
}

// spinUnlocks polls on the caller's goroutine for a moment. At most half the CPUs do so
// at once. The other callers poll once and leave the rest to the poller.
func (p *polls) spinUnlocks(ctx context.Context, over func() bool) {
	s, all, before := p.stream, &p.stream.dev.poller, p.stream.journal.Retired
	if all.mostSpinning == 0 {
		all.mostSpinning = max(1, runtime.GOMAXPROCS(0)/2)
	}
	all.spinning++
	p.spinning++
	defer func() {
		all.spinning--
		p.spinning--
		p.moved = p.moved || s.journal.Retired > before && s.journal.len() > 0
	}()
	// The clock of testing/synctest stands still while a goroutine spins.
	patient := all.spinning <= all.mostSpinning && !rt.InBubble()
	p.boundUnlocks(func() {
		for start := all.beginRoundLocked(); ; {
			p.pollUnlocks(true)
			// A round of sources needs a processor, which the spin may be keeping from it.
			if over() || !patient || s.sources.rounds.Busy() || time.Since(start) > pace.Spin || ctx.Err() != nil {
				return
			}
			s.dev.runUnlocks(func() {}) // This lets others take the lock, which a poll with nothing to ask never lets go of.
		}
	})
}

// reachedUnlocks polls once for the work up to seq.
func (p *polls) reachedUnlocks(seq uint64) bool {
	over := func() bool { return p.stream.journal.Retired >= seq || p.stream.dev.dead != nil }
	if !over() {
		p.want(seq)
		p.boundUnlocks(func() { p.pollUnlocks(true) })
	}
	return over()
}

// awaitRetiredUnlocks waits for some work to be retired, or for a step towards that.
func awaitRetiredUnlocks(ctx context.Context, at position, stop func() bool) error {
	if at.BeingIssued() {
		return at.Stream.queue.awaitHolderUnlocks(ctx)
	}
	return at.Stream.awaitUnlocks(ctx, at.Seq, stop)
}

// gaveUpLocked is waitError for a wait on the stream.
func (s *streamState) gaveUpLocked(err error) error {
	if err == nil || err == wait.ErrCycle { //nolint:errorlint // It comes straight from the wait.
		return waitError("", err)
	}
	return s.timeoutLocked(err)
}

// timeoutLocked says what the stream was doing when a context ended.
func (s *streamState) timeoutLocked(cause error) *TimeoutError {
	e := &TimeoutError{For: s.name(), Err: cause}
	switch cb := s.callbacks.running; {
	case s.journal.len() > 0 && s.dev.blame:
		running, _ := s.examineLocked(s.journal.oldest(), nil)
		e.Running, e.Since = &running, s.journal.headSince
	case s.journal.len() == 0 && cb != nil:
		running := s.describe(&cb.work, 0, nil)
		e.Running, e.Since = &running, cb.started
	}
	e.after = time.Since(e.Since)
	for _, src := range s.sources.liveLocked() {
		e.Sources = append(e.Sources, src.Name)
	}
	return e
}
