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
	waiters []chan struct{} // first come, first served
	caller  uint64          // the thread of the Call being issued, or 0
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
	s.open = 0
	s.turn.changed.Broadcast()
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

// insideCall reports whether the caller is this stream's own Call, which is
// locked to its thread.
func (s *core) insideCall() bool { return s.turn.caller != 0 && s.turn.caller == whoami.Thread() }
