package stream

import (
	"context"
	"maps"
)

// position is a piece of work on a stream.
type position struct {
	stream *streamState
	seq    uint64
}

// beingIssuedLocked is true until the whole submission is in the queue, or has failed.
func (at position) beingIssuedLocked() bool {
	return at.stream.queue.open != 0 && at.seq >= at.stream.queue.open
}

func (at position) pendingLocked() bool {
	return at.stream != nil && (at.seq > at.stream.done || at.beingIssuedLocked())
}

// lastWork holds one position for each stream. It forgets retired work as it grows, so that
// it keeps few old streams alive and costs a constant time for each addition.
type lastWork struct {
	seqs    map[*streamState]uint64
	pruneAt int
}

func (l *lastWork) addLocked(at position) {
	if l.seqs == nil {
		l.seqs = map[*streamState]uint64{}
	}
	if len(l.seqs) >= l.pruneAt {
		maps.DeleteFunc(l.seqs, func(s *streamState, seq uint64) bool { return !position{s, seq}.pendingLocked() })
		l.pruneAt = 2*len(l.seqs) + 4
	}
	l.seqs[at.stream] = max(l.seqs[at.stream], at.seq)
}

// cloneLocked forgets retired work, here too. It makes a new map, since one that was once large stays slow to walk.
func (l *lastWork) cloneLocked() lastWork {
	var pending lastWork
	for s, seq := range l.seqs {
		if at := (position{s, seq}); at.pendingLocked() {
			pending.addLocked(at)
		}
	}
	*l = pending
	pending.seqs = maps.Clone(pending.seqs)
	return pending
}

// prepareUnlocks takes the queue lock, and waits until the job may go in the queue. Each
// time that it has let go of the device's lock, it checks everything again.
func (s *streamState) prepareUnlocks(ctx context.Context, j *job, uses []Use) error {
	mayMark, mayMakeMarker := true, true
	for {
		if !j.hasQueue {
			if err := s.enterQueueUnlocks(ctx, j); err != nil {
				return err
			}
			mayMark = true
		}
		err := s.refusalLocked(j, uses)
		if err != nil {
			return err
		}
		reserved := s.findConflictsLocked(uses)
		conflicts, full := len(s.conflicts) > 0, s.lacksRoomLocked(j)
		switch {
		case reserved != nil:
			s.leaveQueueLocked(j) // The long read may need the queue lock in order to finish.
			err = s.gaveUpLocked(reserved.awaitLongReadsUnlocks(ctx))
		case mayMark && s.markers.upTo < s.issued && (full || conflicts || s.needsBoundaryLocked(j, uses)):
			mayMark = false
			// With no marker here, a wait for another stream could deadlock with it.
			if err = s.placeMarkerUnlocks(); err != nil && !conflicts {
				s.reportPollErrorLocked(err)
				err = nil
			}
		case full && j.long != nil && !s.fullLocked(0):
			err = s.stepAsideUnlocks(ctx, j)
		case full:
			err = s.awaitRoomUnlocks(ctx, j)
		case conflicts:
			err = s.followConflictsUnlocks(ctx)
		case mayMakeMarker && len(s.markers.spare) == 0 && s.needsMarkerLocked(j):
			mayMakeMarker = false
			if err := s.ensureSpareUnlocks(); err != nil {
				s.reportPollErrorLocked(err)
			}
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// needsMarkerLocked reports whether the job's own end has to be seen. What comes between
// markers is seen to end with the next one, or when the queue is idle.
func (s *streamState) needsMarkerLocked(j *job) bool {
	switch {
	case !s.dev.config.Sticky: // Only its own marker can tell whether it failed.
		return true
	case !s.exclusive || j.point != nil || j.work.Kind == Copy: // The host may wait for this work alone, and not for what comes after it.
		return true
	case s.dev.blame && j.work.Kind != Bookkeeping:
		return true
	}
	return s.issued+1-s.markers.upTo >= coarseEvery
}

// needsBoundaryLocked reports whether the work so far needs a marker before this job,
// so that those who wait for it do not wait for the job too. They are present waiters, later
// readers of what the job only reads, and other streams that use an allocation.
func (s *streamState) needsBoundaryLocked(j *job, uses []Use) bool {
	m := &s.markers
	if !s.dev.config.Sticky || m.wanted > m.upTo || j.work.Kind == Call || m.allocated > m.upTo && j.work.Kind != Bookkeeping {
		return true
	}
	for i := range uses {
		if u := &uses[i]; u.mode&writes == 0 {
			for at := range u.conflictsLocked {
				if at.stream == s && at.seq > m.upTo {
					return true
				}
			}
		}
	}
	return false
}

// findConflictsLocked lists the work on other streams that the queue has yet to wait for. It
// also gives data that the work would write under a long read, if there is any.
func (s *streamState) findConflictsLocked(uses []Use) (reserved *Data) {
	s.forgetConflictsLocked()
	for i := range uses {
		u := &uses[i]
		if u.data == nil {
			continue
		}
		if u.data.longReads != nil && u.isOutput() && u.data.longReads.overlapLocked(u) {
			return u.data
		}
		for at := range u.conflictsLocked {
			if at.stream != s && s.mustFollowLocked(at) {
				s.conflicts = append(s.conflicts, at)
			}
		}
	}
	return nil
}

func (s *streamState) forgetConflictsLocked() { s.conflicts = emptied(s.conflicts) }

func (s *streamState) mustFollowLocked(at position) bool {
	return at.beingIssuedLocked() || at.seq > at.stream.ended && at.seq > s.after.seqs[at.stream]
}

func (s *streamState) followConflictsUnlocks(ctx context.Context) error {
	defer s.forgetConflictsLocked()
	// A failing marker needs a later one to be judged by, and nobody else can place that
	// while this goroutine waits. The other stream may be waiting for this one in turn.
	if ms := &s.markers; s.orderer == nil && !s.dev.config.Sticky && ms.placed.len()-ms.before(s.issued) == 1 {
		if err := s.placeMarkerUnlocks(); err != nil {
			s.reportPollErrorLocked(err)
		}
	}
	for _, at := range s.conflicts {
		for s.dev.dead == nil && s.mustFollowLocked(at) {
			if err := s.followUnlocks(ctx, at); err != nil {
				return err
			}
		}
	}
	return nil
}

// followUnlocks takes one step towards ordering the queue after work on another stream.
func (s *streamState) followUnlocks(ctx context.Context, at position) error {
	other := at.stream
	if s.orderer == nil || at.beingIssuedLocked() {
		return at.awaitEndUnlocks(ctx, never)
	}
	m := other.markers.first(at.seq)
	if m == nil {
		if !other.tryQueueLocked() {
			other.markers.want(at.seq)
			return other.awaitHolderUnlocks(ctx)
		}
		defer other.unlockQueueLocked()
		return other.placeMarkerUnlocks()
	}
	other.markers.pin(m)
	defer other.unpinLocked(m)
	if err := s.touchUnlocks(func() error { return s.orderer.After(m.Marker) }); err != nil {
		return err
	}
	s.after.addLocked(position{other, m.seq})
	return nil
}
