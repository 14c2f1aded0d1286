package stream

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/internal/whoami"
)

// turn is the right to put things in a stream's queue. It is held across calls
// that can block, so nothing that polls, marks or waits for work needs it.
//
// Its holder covers the queue with a marker before it waits for anything or runs
// a Call. So another stream that needs a marker here never waits for long, and
// two streams that need each other's cannot deadlock.
type turn struct {
	taken   bool
	unbound bool            // its holder is on a fast path, and skips Config.Bind
	waiters []chan struct{} // first come, first served
	caller  uint64          // the thread of the Call being issued, or 0
	awaits  *core           // the stream whose turn that Call is waiting for
	changed wait.Cond       // broadcast when it is given up, and when a marker is placed
}

func (s *core) tryTurn() bool {
	if s.turn.taken || s.teardown != standing {
		return false
	}
	s.turn.taken = true
	return true
}

// takeTurn is for a stream that is not closed.
func (s *core) takeTurn(ctx context.Context) error {
	if s.tryTurn() {
		return nil
	}
	if s.insideCall() {
		return errReentered
	}
	if s.turn.caller != 0 {
		if mine := s.dev.callersStream(); mine != nil {
			for next := s; next != nil; next = next.turn.awaits {
				if next == mine {
					return errReentered
				}
			}
			mine.turn.awaits = s
			defer func() { mine.turn.awaits = nil }()
		}
	}
	granted := make(chan struct{})
	s.turn.waiters = append(s.turn.waiters, granted)
	s.dev.unlocked(func() {
		select {
		case <-granted:
		case <-ctx.Done():
		}
	})
	if i := slices.Index(s.turn.waiters, granted); i >= 0 {
		s.turn.waiters = slices.Delete(s.turn.waiters, i, i+1)
		return s.timeout(ctx)
	}
	return nil
}

func (s *core) endTurn() {
	s.open, s.turn.unbound = 0, false
	s.turn.changed.Broadcast()
	if len(s.callbacks.dependents) > 0 {
		s.callbacks.wakeDependents()
	}
	if len(s.turn.waiters) > 0 {
		close(s.turn.waiters[0])
		s.turn.waiters = s.turn.waiters[1:]
		return
	}
	s.turn.taken = false
	if s.closed {
		s.settle()
	}
}

// touch calls the backend in the stream's turn.
func (s *core) touch(fn func() error) error {
	if s.turn.unbound {
		return s.dev.call(fn)
	}
	return s.dev.callBound(fn)
}

// callersStream gives a stream whose Call the caller is, if any.
func (d *Device) callersStream() *core {
	me := whoami.Thread()
	for s := range d.streams {
		if s.turn.caller == me {
			return s
		}
	}
	return nil
}

// insideCall reports whether the caller is this stream's own Call, which is
// locked to its thread.
func (s *core) insideCall() bool { return s.turn.caller != 0 && s.turn.caller == whoami.Thread() }
