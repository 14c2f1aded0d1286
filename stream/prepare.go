package stream

import (
	"context"
	"maps"
)

// prepare waits until the job may go in the queue, and gives the marker to place
// behind it, if it needs one. Whenever it lets go of the lock it checks all again.
func (s *core) prepare(ctx context.Context, j *job, uses []Use) (m *marker, err error) {
	t := &s.tracker
	needsMarker := s.needsMarker(j)
	mayCover := true
	for {
		if err := s.refusal(j, uses); err != nil {
			return m, err
		}
		at, conflicts := s.conflict(uses)
		full := s.full(j.staged)
		switch {
		case mayCover && t.covered < s.issued && (full || conflicts || s.needsBoundary(j, uses)):
			mayCover = false
			// Waiting for another stream while uncovered could deadlock with it.
			if err = s.cover(); err != nil && !conflicts {
				s.complain(err)
				err = nil
			}
		case full:
			err = s.awaitRoom(ctx, j)
		case conflicts:
			err = s.follow(ctx, at)
		case needsMarker:
			needsMarker = false
			quick := len(t.spare) > 0
			if m, err = s.spareMarker(); quick {
				return m, nil
			} else if err != nil {
				s.complain(err)
				err = nil
			}
		default:
			return m, nil
		}
		if err != nil {
			return m, err
		}
	}
}

// needsMarker reports whether the job's own end has to be seen. What comes between
// markers is seen to end with the next one, or when the queue is idle.
func (s *core) needsMarker(j *job) bool {
	switch {
	case !s.exclusive || j.point != nil || j.work.Kind == Copy: // the host may wait for just this
		return true
	case s.dev.blame && j.work.Kind != Bookkeeping:
		return true
	}
	return s.issued+1-s.tracker.covered >= coarseEvery
}

// shut says why the stream takes no such job, if it does not.
func (s *core) shut(j *job) error {
	if j.fence && s.dev.dead == nil && !s.closed {
		return s.lost
	}
	return s.unusable()
}

func (s *core) refusal(j *job, uses []Use) error {
	if err := s.shut(j); err != nil {
		return err
	}
	for i := range uses {
		if err := uses[i].check(s.dev); err != nil {
			return err
		}
	}
	if s.ctx.Err() != nil && !j.fence {
		return errContextEnded
	}
	for i := range uses {
		u := &uses[i]
		if mark := u.mark(); mark != nil && (!j.observes || u.data.ruined != nil) {
			return &skip{u.data, mark}
		}
	}
	return nil
}

// conflict gives work on another stream that the queue does not yet wait for.
func (s *core) conflict(uses []Use) (position, bool) {
	for i := range uses {
		at, found := uses[i].find(func(at position) bool {
			return at.stream != s && (at.beingIssued() || at.seq > s.after[at.stream])
		})
		if found {
			return at, true
		}
	}
	return position{}, false
}

// needsBoundary reports whether the work so far needs a marker before this job,
// so that those who wait for it do not wait for the job too: present waiters, later
// readers of what the job only reads, and other streams that use an allocation.
func (s *core) needsBoundary(j *job, uses []Use) bool {
	covered := s.tracker.covered
	if s.tracker.wanted > covered || j.work.Kind == Call || s.tracker.allocated > covered && j.work.Kind != Bookkeeping {
		return true
	}
	for i := range uses {
		if u := &uses[i]; u.mode&writes == 0 {
			if _, found := u.find(func(at position) bool { return at.stream == s && at.seq > covered }); found {
				return true
			}
		}
	}
	return false
}

// follow takes one step towards ordering the queue after work on another stream.
func (s *core) follow(ctx context.Context, at position) error {
	other := at.stream
	if s.orderer == nil || at.beingIssued() {
		return at.awaitEnd(ctx)
	}
	m := other.tracker.first(at.seq)
	if m == nil {
		if !other.tryTurn() {
			other.tracker.wanted = max(other.tracker.wanted, at.seq)
			return other.awaitChange(ctx)
		}
		defer other.endTurn()
		return other.cover()
	}
	seq := m.seq
	other.tracker.pin(m)
	defer other.unpin(m)
	if err := s.touch(func() error { return s.orderer.After(m.Marker) }); err != nil {
		return err
	}
	if s.after == nil {
		s.after = map[*core]uint64{}
	}
	// A stream that is never idle would otherwise keep every stream it has followed.
	maps.DeleteFunc(s.after, func(followed *core, upTo uint64) bool { return followed.done >= upTo })
	s.after[other] = seq
	return nil
}
