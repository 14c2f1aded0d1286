package stream

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/track"
)

// Fail declares that the stream's unfinished work has failed, though the queue may
// yet finish it without complaint. The failure goes to the sink, and everybody who is
// waiting for that work returns with it. It marks the outputs of that work and all that was
// computed from them. Then the stream's sources are aborted. The stream stays usable.
func (s *Stream) Fail(cause error) {
	if !s.valid() || cause == nil {
		return
	}
	cause = report.Safe(cause)
	o := s.state.dev.split(cause)
	c := s.lock()
	defer s.unlock()
	c.dev.poisonLocked(o.fatal)
	c.sources.abortLocked(cause, o.own, c.sources.liveLocked())
}

// failAllLocked fails the stream's unretired work, which may still be running.
func (s *streamState) failAllLocked(cause error) {
	if s.journal.len() == 0 {
		s.failures.addLocked(cause, s.placeNowLocked(s.journal.Retired+1, nil))
	} else {
		(&lateFailure{stream: s, upTo: s.journal.entered(), cause: cause, urgent: true}).propagateLocked()
	}
}

// lateFailure is work that was accepted as good and has failed.
//
// Whatever was computed from that work is still unretired, since it follows that work. So a visit to
// the unretired work and the waiters, in the order that they were submitted, finds every output that
// is bad and every read of one. It takes in only the streams that bad data reaches.
type lateFailure struct {
	stream *streamState
	upTo   uint64 // The stream's unretired work up to this number has failed.
	cause  error
	urgent bool // The work may never end.

	origin  *WorkError // The origin is the first work that failed, and stands for the rest.
	visits  visits
	joined  map[*streamState]*spoiled // A stream that has no bad work so far has nil.
	spoiled []*spoiled
	taints  map[*Data]*taint
}

// spoiled is a stream's first bad work, which is reported for all of it.
type spoiled struct {
	stream *streamState
	err    *WorkError
	by     place
}

// taint is what is bad of some data, at the time that the visits have got to.
type taint struct {
	ruined *WorkError // The data can never be good again.
	parts  map[*part]spoilage
}

type spoilage struct {
	root  *WorkError // The part's readers name this failure.
	clock uint64     // Bad work last wrote the part at this time.
}

func (f *lateFailure) propagateLocked() {
	f.joined, f.taints = map[*streamState]*spoiled{}, map[*Data]*taint{}
	f.joinLocked(f.stream, 0)
	for len(f.visits) > 0 {
		switch v := heap.Pop(&f.visits).(visit); {
		case v.waiter != nil:
			if input := f.badInputLocked(v.waiter.uses); input != nil {
				v.waiter.tellLocked(input, f.urgent)
				v.waiter.stream.changed.Broadcast()
			}
		case v.cleared != nil:
			f.clearLocked(v.cleared)
		default:
			f.visitWorkLocked(v.at)
		}
	}
	for _, first := range f.spoiled {
		first.stream.failures.addLocked(first.err, first.by)
	}
}

// order is the time at which the entry is visited.
func (e *entry) order() uint64 { return cmp.Or(e.rare().began, e.clock) }

// joinLocked has a stream's work and waiters after this time visited.
func (f *lateFailure) joinLocked(s *streamState, clock uint64) {
	if _, joined := f.joined[s]; joined {
		return
	}
	f.joined[s] = nil
	jn := &s.journal
	for seq := jn.entered(); seq > jn.Retired && jn.atLocked(seq).order() > clock; seq-- {
		heap.Push(&f.visits, visit{clock: jn.atLocked(seq).order(), at: position{Line: &jn.Line, Seq: seq}})
	}
	for _, w := range s.failures.waiters {
		if w.clock > clock && len(w.uses) > 0 && (w.status == nil || f.urgent) {
			heap.Push(&f.visits, visit{clock: w.clock, waiter: w})
		}
	}
}

func (f *lateFailure) visitWorkLocked(at position) {
	s, e := at.Stream, entryAtLocked(at)
	own, more := s == f.stream && at.Seq <= f.upTo, e.rare()
	uses := f.taintedUsesLocked(s, e)
	var mark, root *WorkError
	if own {
		mark = &WorkError{Work: s.describeEntry(e), Err: f.cause, origin: f.origin}
		root, f.origin = mark, cmp.Or(f.origin, mark)
	} else if input := f.badInputLocked(uses); input != nil && more.waiter == nil && !e.failed { // A waiter reports its own inputs.
		// The mark points straight at the work that failed, so a long chain makes no long error.
		mark, root = &WorkError{Work: s.describeEntry(e), Err: input, origin: f.origin}, input.Mark
	}
	if mark != nil {
		uses = e.uses
		if w, listens := more.witness.(door.Spoilable); listens && !f.urgent {
			w.Spoil(mark)
		}
		if f.joined[s] == nil {
			f.joined[s] = &spoiled{s, mark, place{work: at.Seq, clock: e.clock, scope: e.scope, urgent: f.urgent}}
			f.spoiled = append(f.spoiled, f.joined[s])
		}
		f.joined[s].by.last = at.Seq
	}
	if own && more.waiter != nil && more.waiter.kind == forRead {
		// Its waiter is visited first, so that a read of bad data names the data.
		more.waiter.tellLocked(f.joined[s].err, f.urgent)
	}
	// Nothing reads clean on a dead device. Its streams retire work in any order, so a visit could miss the write that made data good.
	if f.spreadLocked(e, uses, mark, root, own) && s.dev.dead == nil {
		for _, follower := range more.followers {
			f.joinLocked(follower, e.order())
		}
	}
	for i := range more.cleared {
		heap.Push(&f.visits, visit{clock: more.cleared[i].clock, cleared: &more.cleared[i]})
	}
	e.failed = e.failed || mark != nil
}

// taintedUsesLocked gives at least the entry's uses of tainted data. Each of a launch's many inputs
// can fail in turn, so the launch must not cost its length each time.
func (f *lateFailure) taintedUsesLocked(s *streamState, e *entry) (uses []Use) {
	if len(e.uses) <= max(len(f.taints), mostCauses) {
		return e.uses
	}
	more := s.journal.extraLocked(e)
	if more.byData == nil {
		more.byData = map[*Data][]Use{}
		for _, u := range e.uses {
			more.byData[u.data] = append(more.byData[u.data], u)
		}
	}
	for x := range f.taints {
		uses = append(uses, more.byData[x]...)
	}
	return uses
}

// badInputLocked finds an input that holds bad data at this time.
func (f *lateFailure) badInputLocked(uses []Use) *MarkedError {
	for _, u := range uses {
		switch t := f.taints[u.data]; {
		case t == nil:
		case t.ruined != nil:
			return u.data.marked(t.ruined)
		case u.of.Has(track.Reads | track.Shares):
			for _, p := range u.data.ranges.Parts(u.of.Span) {
				if bad, found := t.parts[p]; found {
					return u.data.marked(bad.root)
				}
			}
		}
	}
	return nil
}

// spreadLocked goes through an entry's writes, and reports whether its followers may meet bad data.
// mark is nil if the entry is good. root is the failure that its readers are to name.
func (f *lateFailure) spreadLocked(e *entry, uses []Use, mark, root *WorkError, own bool) (bad bool) {
	for _, u := range uses {
		t := f.taints[u.data]
		if !u.isOutput() || t == nil && mark == nil {
			continue
		}
		if t == nil {
			t = &taint{parts: map[*part]spoilage{}}
			f.taints[u.data] = t
		}
		// Work that may never end could write at any time. An allocation that failed left no
		// memory, but one that was only given up with its stream's other work may yet succeed.
		ranges, allocates, givenUp := &u.data.ranges, u.of.Has(track.Allocates), own && f.urgent
		if own && f.stream.lost != nil || mark != nil && allocates && !givenUp {
			ranges.Ruined, t.ruined, e.spared = mark, root, false
		} else if givenUp && allocates && !e.failed {
			e.spared = true
		}
		for _, p := range ranges.Written(u.of) {
			switch old, was := t.parts[p]; {
			case allocates:
			case e.failed, mark == nil && u.of.Replaces(p.Span): // What follows a failed entry has been dealt with.
				delete(t.parts, p)
			case mark != nil:
				if !was || !u.of.Has(track.Reads) {
					old.root = root
				}
				t.parts[p] = spoilage{old.root, e.clock}
				if p.Mark == nil && p.CleanAt <= e.clock { // Otherwise later work has marked or overwritten the part since.
					p.Mark = mark
				}
			}
		}
		// After a cut, the entry stands as the last writer of parts that it does not touch, so their
		// readers follow it and not the true writer.
		bad = bad || t.ruined != nil || ranges.CutAt >= e.clock ||
			slices.ContainsFunc(ranges.Parts(u.of.Span), func(p *part) bool { return t.parts[p].root != nil })
	}
	return bad
}

// clearLocked does what a ClearMark would have done had the failure been known then.
func (f *lateFailure) clearLocked(c *clearing) {
	if t := f.taints[c.data]; t != nil {
		for _, p := range c.data.ranges.Parts(c.span) {
			if t.parts[p].clock < c.clock {
				delete(t.parts, p)
			}
		}
	}
}

// visit is some work, a waiter or a clearing.
type visit struct {
	clock   uint64
	at      position
	waiter  *waiter
	cleared *clearing
}

// visits is a heap with the earliest on top.
type visits []visit

func (h *visits) Len() int      { return len(*h) }
func (h *visits) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *visits) Push(v any)    { *h = append(*h, v.(visit)) }

func (h *visits) Less(i, j int) bool {
	a, b := &(*h)[i], &(*h)[j]
	return a.clock < b.clock || a.clock == b.clock && a.at.Seq < b.at.Seq // The chunks of a write have one clock.
}

func (h *visits) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
