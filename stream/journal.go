package stream

import "time"

const (
	// mostUnfinished keeps a stream well inside the CUDA driver's own queue of
	// about 1,020, so that a full stream waits in Go, where a context can end it.
	mostUnfinished = 256
	mostStaged     = 32 << 20
)

// entry is a piece of work that has not been retired. The next entry in its slot reuses its lists.
type entry struct {
	work    Work
	scope   *scope
	queued  time.Duration // This is the time on the tracer's clock, if there is a tracer.
	launch  uint64
	clock   uint64 // This is the device's clock when it was submitted.
	began   uint64 // The pieces of a transfer share this clock, so that a replay takes them together.
	uses    []Use  // Each is retained.
	suspect bool   // It may be running on the device.
	stamped bool   // The progress word is written after it.
	failed  bool   // Its failure has been dealt with: its outputs and all that they reach are marked.
	spared  bool   // It was failed with its stream, but its allocation was not.
	staged  int64
	piece   *heldPiece
	witness Witness // It is among the uses.
	point   *Point  // It is told of a late failure.
	cause   error   // The backend said that it failed. That takes effect just before it is retired.

	// Work follows the unretired writers of its data on other streams, and is retired only
	// after them. So whatever was computed from an entry is still in a journal when it fails.
	follows   []position
	followers []*streamState
}

// entryLocked gives work that is in the journal. The pointer is good until the lock is let go.
func (s *streamState) entryLocked(seq uint64) *entry { return s.journal.at(int(seq - s.done - 1)) }

// enteredLocked is the number of the newest entry, which may not be issued yet.
func (s *streamState) enteredLocked() uint64 { return s.done + uint64(s.journal.len()) }

func (s *streamState) describeLocked(e *entry) Entry { return s.describe(&e.work, e.launch, e.uses) }

func (s *streamState) fullLocked(staged int64) bool {
	return s.journal.len() >= mostUnfinished || s.staged+staged > mostStaged
}

// addFollowerLocked makes a late failure of the work at this position reach stream s.
func (at position) addFollowerLocked(s *streamState) {
	e := at.stream.entryLocked(at.seq)
	if n := len(e.followers); n == 0 || e.followers[n-1] != s {
		e.followers = append(e.followers, s)
	}
}

// endLocked takes the news that the queue has passed the work up to seq.
func (s *streamState) endLocked(seq uint64) {
	if seq <= s.ended {
		return
	}
	s.ended = seq
	s.markers.passed(seq)
	s.pollSucceededLocked()
	s.retireLocked()
}

// retiring is the streams that may be able to retire work. One stream's retirement can
// free another's along a chain of any length, so they wait here and not on the stack.
type retiring struct {
	active bool
	due    ring[*streamState]
}

// retireLocked retires what it can on this stream, and then on those that were waiting for it.
func (s *streamState) retireLocked() {
	r := &s.dev.retiring
	if r.active {
		*r.due.push() = s
		return
	}
	r.active = true
	defer func() { r.active = false }()
	for s.retireOwnLocked(); r.due.len() > 0; {
		r.due.take().retireOwnLocked()
	}
}

func (s *streamState) retireOwnLocked() {
	done := s.done
	for s.done < s.ended && s.mayRetireLocked() {
		if s.observer != nil {
			s.observer.endedLocked()
		}
		if e := s.journal.at(0); e.witness != nil || e.cause != nil {
			s.concludeOldestLocked(e)
		}
		s.dropOldestLocked()
	}
	if s.done > done {
		if s.journal.len() > 0 {
			s.headSince = time.Now()
		} else if len(s.after.seqs) > 0 {
			clear(s.after.seqs)
		}
		s.progress.Broadcast()
		s.wakeDependentsLocked()
	}
	s.settleLocked()
}

// mayRetireLocked reports whether everything that could fail the oldest entry has been
// asked. If not, it arranges for the stream to try again later.
func (s *streamState) mayRetireLocked() bool {
	if s.dev.dead != nil || s.lost != nil { // Nothing there reads clean, so there is no failure to wait for.
		return true
	}
	if at, blocked := s.blockerLocked(); blocked {
		at.stream.addDependentLocked(s, &s.blockedOn)
		return false
	}
	if s.sources.live > 0 && s.sources.askedUpTo <= s.done {
		s.askSourcesLocked()
		return false
	}
	return true
}

// blockerLocked gives unretired work that the oldest entry follows.
func (s *streamState) blockerLocked() (at position, blocked bool) {
	e := s.journal.at(0)
	for n := len(e.follows) - 1; n >= 0; n-- {
		if at = e.follows[n]; at.seq > at.stream.done {
			return at, true
		}
		e.follows[n], e.follows = position{}, e.follows[:n]
	}
	return position{}, false
}

func (s *streamState) dropOldestLocked() {
	d, e := s.dev, s.journal.at(0)
	if d.tracer != nil {
		d.tracer.endedLocked(s, e)
	}
	if s.lost == nil {
		releaseLocked(e.uses)
		e.piece.dropLocked()
	} else {
		d.abandoned++
	}
	d.unfinished--
	d.staged -= e.staged
	s.staged -= e.staged
	e.uses, e.follows, e.followers = emptied(e.uses), emptied(e.follows), emptied(e.followers)
	e.scope, e.piece, e.witness, e.point, e.cause, e.failed, e.spared = nil, nil, nil, nil, nil, false, false
	s.journal.pop()
	s.done++
}

// emptied keeps a list's room, and nothing that it pointed to.
func emptied[T any](list []T) []T {
	if len(list) > 0 {
		clear(list)
	}
	return list[:0]
}

// addDependentLocked makes another stream look again when this one moves. blockedOn is that
// stream's own note of it, which keeps it from being listed twice.
func (s *streamState) addDependentLocked(other *streamState, blockedOn **streamState) {
	if *blockedOn != s {
		*blockedOn = s
		s.dependents = append(s.dependents, other)
	}
}

func (s *streamState) wakeDependentsLocked() {
	if len(s.dependents) == 0 {
		return
	}
	for _, other := range s.dependents {
		if other.blockedOn == s {
			other.blockedOn = nil
		}
		if other.callbacks.blockedOn == s {
			other.callbacks.blockedOn = nil
		}
		*s.dev.retiring.due.push() = other
	}
	s.dependents = emptied(s.dependents)
	if !s.dev.retiring.active {
		s.retireLocked()
	}
}
