package stream

import (
	"cmp"
	"time"

	"github.com/gpusink/gpusink/stream/internal/ring"
	"github.com/gpusink/gpusink/stream/internal/track"
)

const (
	// These keep a stream well inside the CUDA driver's own queue of about 1,020
	// slots, so that a full stream waits in Go, where a context can end it.
	mostUnfinished = 256
	mostSlots      = 768
)

// journal is a stream's unretired work. Device.mu guards it.
//
// Work is numbered from 1, and Retired <= ended <= polls.markers.UpTo <= issued. The entries are the
// numbers above Retired: those up to issued, and one more while its issue function runs. Work is
// retired only after the work that it follows, so whatever was computed from an entry is still in a journal when that fails.
type journal struct {
	track.Line[streamState]
	ended   uint64 // The queue has been seen to pass the work up to this number.
	issued  uint64 // The work up to this number is in the queue.
	entries ring.Ring[entry]
	slots   int   // The entries take so many slots in the driver's queue.
	staged  int64 // The entries hold so many bytes of staging memory.

	headSince  time.Time  // The oldest entry became the oldest at this time.
	spare      []*extra   // Retired entries left these for later ones.
	dependents []*journal // The dependents look again when work here is retired.
	blockedOn  *journal   // The journal is among blockedOn's dependents, for its oldest entry.
}

// entry is work that has not been retired. Every use is retained. The next entry in its slot reuses the list of uses.
// What retiring touches comes first, since with many streams each cache line is a miss.
type entry struct {
	uses  []Use
	more  *extra // Most launches need no extra.
	scope *scope

	suspect bool // The work may be running on the device.
	stamped bool // The progress word is written after the work.
	failed  bool // The work's outputs, and all that they reach, have been marked.
	spared  bool // The work was failed with its stream, but its allocation was not.

	work   Work
	launch uint64
	clock  uint64 // The work was submitted at this time on the device's clock.
}

// extra is the fields that few entries need, kept apart so that a journal takes few cache lines.
type extra struct {
	began   uint64    // A later chunk of a write has the clock of the first, so that a late failure takes them together.
	queued  time.Time // The work was queued at this time, if a Trace wants to know.
	step    int       // The work belongs to this step of the stream's group.
	staged  int64
	chunk   *chunk
	witness Witness // The witness is among the uses.
	waiter  *waiter // The entry is this point's, or a chunk of this read.
	cause   error   // The backend said that the work failed. That takes effect just before it is retired.

	follows   []link
	followers []*streamState
	cleared   []clearing      // The user cleared these parts while the work was their last writer.
	byData    map[*Data][]Use // A late failure indexes a long list of uses here.
}

// link leads to the unretired work on another stream that last wrote an entry's data.
type link struct {
	position
	ordered bool // The queue waits for that work. A shared use does not make it.
}

type clearing struct {
	data  *Data
	span  track.Span
	clock uint64
}

var noExtra extra

// rare gives the entry's extra, for reading.
func (e *entry) rare() *extra { return cmp.Or(e.more, &noExtra) }

// extraLocked gives the entry's extra, for writing.
func (jn *journal) extraLocked(e *entry) *extra {
	if n := len(jn.spare) - 1; e.more == nil && n >= 0 {
		e.more, jn.spare = jn.spare[n], jn.spare[:n]
	} else if e.more == nil {
		e.more = new(extra)
	}
	return e.more
}

// atLocked gives work that is in the journal. The pointer is good until the lock is let go.
func (jn *journal) atLocked(seq uint64) *entry { return jn.entries.At(int(seq - jn.Retired - 1)) }

func entryAtLocked(at position) *entry { return at.Stream.journal.atLocked(at.Seq) }

func (jn *journal) len() int       { return jn.entries.Len() }
func (jn *journal) oldest() *entry { return jn.entries.At(0) }

// entered is the number of the newest entry, which may not be issued yet.
func (jn *journal) entered() uint64 { return jn.Retired + uint64(jn.len()) }

// full reports whether work that takes so many slots has to wait.
func (jn *journal) full(slots int) bool {
	return jn.len() >= mostUnfinished || jn.slots > 0 && jn.slots+slots > mostSlots
}

// addFollowerLocked makes a late failure of the work at a position reach stream s.
func addFollowerLocked(at position, s *streamState) {
	more := at.Stream.journal.extraLocked(entryAtLocked(at))
	if n := len(more.followers); n == 0 || more.followers[n-1] != s {
		more.followers = append(more.followers, s)
	}
}

// endLocked takes the news that the queue has passed the work up to seq.
func (jn *journal) endLocked(seq uint64) {
	if seq > jn.ended {
		jn.ended = seq
		jn.Stream.polls.movedLocked(seq)
		jn.retireLocked()
	}
}

// retiring is the journals that may be able to retire work. One stream's retirement can
// free another's along a chain of any length, so they wait here and not on the stack.
type retiring struct {
	active bool
	due    ring.Ring[*journal]
}

// retireLocked retires what it can on this stream, and then on those that were waiting for it.
func (jn *journal) retireLocked() {
	r := &jn.Stream.dev.retiring
	*r.due.Push() = jn
	if r.active {
		return
	}
	r.active = true
	defer func() { r.active = false }()
	for r.due.Len() > 0 {
		r.due.Take().retireOwnLocked()
	}
}

func (jn *journal) retireOwnLocked() {
	s, before := jn.Stream, jn.Retired
	for jn.Retired < jn.ended && (jn.oldest().more == nil && s.sources.live == 0 || jn.mayRetireLocked()) {
		s.rank.haltIfDueLocked()
		if more := jn.oldest().more; more != nil && (more.witness != nil || more.cause != nil) {
			jn.concludeOldestLocked()
		}
		jn.dropOldestLocked()
	}
	if jn.Retired > before {
		if jn.len() > 0 {
			jn.headSince = time.Now()
		} else {
			s.queue.after.Clear()
		}
		s.changed.Broadcast()
		for _, other := range jn.dependents {
			other.blockedOn, *s.dev.retiring.due.Push() = nil, other
		}
		jn.dependents = emptied(jn.dependents)
	}
	s.settleLocked()
}

// mayRetireLocked reports whether everything that could fail the oldest entry has been
// asked. If not, it arranges for the journal to try again later.
func (jn *journal) mayRetireLocked() bool {
	s := jn.Stream
	if s.dev.dead != nil || s.lost != nil { // Nothing there reads clean, so there is no failure to wait for.
		return true
	}
	if writer := jn.blockerLocked(); writer != nil {
		if other := &writer.Stream.journal; jn.blockedOn != other {
			jn.blockedOn, other.dependents = other, append(other.dependents, jn)
		}
		return false
	}
	if s.sources.live > 0 && s.sources.askedUpTo <= jn.Retired {
		s.sources.askLocked()
		return false
	}
	return true
}

// blockerLocked gives unretired work that the oldest entry follows, or nil. The link is good until the lock is let go.
func (jn *journal) blockerLocked() *link {
	for more := jn.oldest().more; more != nil && len(more.follows) > 0; {
		last := &more.follows[len(more.follows)-1]
		if last.Seq > last.Retired {
			return last
		}
		*last, more.follows = link{}, more.follows[:len(more.follows)-1]
	}
	return nil
}

func (jn *journal) dropOldestLocked() {
	s, d, e := jn.Stream, jn.Stream.dev, jn.oldest()
	if ended := d.config.Trace.Ended; ended != nil {
		s.traceLocked(ended, e, e.scope, nil)
	}
	if s.lost == nil {
		releaseLocked(e.uses)
	} else {
		d.abandoned++
	}
	if more := e.more; more != nil {
		jn.stageLocked(-more.staged)
		if s.lost == nil {
			more.chunk.dropLocked()
		}
		if more.waiter != nil && more.waiter.kind == forPoint {
			more.waiter.unlistLocked()
		}
		*more = extra{follows: emptied(more.follows), followers: emptied(more.followers)}
		e.more, jn.spare = nil, append(jn.spare, more)
	}
	e.uses, e.scope, e.failed, e.spared = emptied(e.uses), nil, false, false
	d.unfinished--
	jn.slots -= e.work.slots()
	jn.entries.Pop()
	jn.Retired++
}

func (jn *journal) stageLocked(bytes int64) {
	jn.staged += bytes
	jn.Stream.dev.staged += bytes
}

// emptied keeps a list's room, and nothing that it pointed to.
func emptied[T any](list []T) []T {
	for i := len(list) - 1; i >= 0; i-- { // The lists are short, and a call of clear would cost more.
		list[i] = *new(T)
	}
	return list[:0]
}
