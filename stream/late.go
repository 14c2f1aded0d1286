package stream

import (
	"container/heap"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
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
	o := s.state.dev.sort(cause)
	c := s.lock()
	defer s.unlock()
	c.abortLocked(cause, o, c.liveSourcesLocked())
}

// lateFailure is work that was accepted as good and has failed.
//
// Whatever was computed from that work is still unretired, since it follows that work. So
// a replay of the unretired work, in the order it was submitted, finds every output that is
// bad and every read of one. The replay takes in only the streams that bad data reaches.
type lateFailure struct {
	stream *streamState
	upTo   uint64 // The stream's unretired work up to here has failed.
	cause  error
	urgent bool // The work may never end.

	origin  *WorkError // This is the first piece that failed, which stands for them all.
	items   replayItems
	streams map[*streamState]*WorkError // These are in the replay, each with its first bad work so far.
	bad     map[*part]*WorkError        // These hold bad data at this step of the replay.
	useless map[*Data]*WorkError        // These can never hold good data again.
}

// failOldestLocked fails one piece of work that has ended.
func (s *streamState) failOldestLocked(cause error) {
	(&lateFailure{stream: s, upTo: s.done + 1, cause: cause}).replayLocked()
}

// failAllLocked fails the stream's unretired work, which may still be running.
func (s *streamState) failAllLocked(cause error) {
	(&lateFailure{stream: s, upTo: s.enteredLocked(), cause: cause, urgent: true}).replayLocked()
}

func (f *lateFailure) replayLocked() {
	s := f.stream
	if s.journal.len() == 0 {
		s.failedLocked(f.cause, culprit{work: s.done + 1})
		return
	}
	f.streams, f.bad, f.useless = map[*streamState]*WorkError{}, map[*part]*WorkError{}, map[*Data]*WorkError{}
	f.joinLocked(s, 0)
	for len(f.items) > 0 {
		if item := heap.Pop(&f.items).(replayItem); item.callback == nil {
			f.replayWorkLocked(item.at)
		} else {
			item.callback.tellLocked(f.badInputLocked(item.callback.uses))
			f.tellOfEarlierWorkLocked(&item.callback.Point)
		}
	}
}

// joinLocked adds a stream's work and callbacks after this clock to the replay.
func (f *lateFailure) joinLocked(s *streamState, clock uint64) {
	if _, joined := f.streams[s]; joined {
		return
	}
	f.streams[s] = nil
	for seq := s.enteredLocked(); seq > s.done && s.entryLocked(seq).began > clock; seq-- {
		heap.Push(&f.items, replayItem{clock: s.entryLocked(seq).began, at: position{s, seq}})
	}
	waiting := &s.callbacks.waiting
	for i := waiting.len() - 1; i >= 0 && (*waiting.at(i)).clock > clock; i-- {
		heap.Push(&f.items, replayItem{clock: (*waiting.at(i)).clock, callback: *waiting.at(i)})
	}
}

func (f *lateFailure) replayWorkLocked(at position) {
	s, e := at.stream, at.stream.entryLocked(at.seq)
	own := s == f.stream && at.seq <= f.upTo
	input := f.badInputLocked(e.uses)
	var mark, source *WorkError
	switch {
	case own:
		mark = &WorkError{Work: s.describeLocked(e), Err: f.cause, origin: f.origin}
		if source = mark; f.origin == nil {
			f.origin = mark
		}
	case input != nil && e.point == nil && !e.failed:
		// It points straight at the work that failed, so a long chain makes no long error.
		mark, source = &WorkError{Work: s.describeLocked(e), Err: input, origin: f.origin}, input.Mark
	}
	if mark != nil && f.streams[s] == nil {
		f.streams[s] = mark
		s.workFailedLocked(mark, culprit{work: at.seq, scope: e.scope})
		s.announceLocked(notice{failure: mark, seq: at.seq, urgent: f.urgent})
	}
	if e.point != nil {
		f.tellPointLocked(at, e, input, own)
	}
	if f.spreadLocked(e, mark, source, own) || e.wasCutSinceLocked() {
		for _, follower := range e.followers {
			f.joinLocked(follower, e.began)
		}
	}
	e.failed = e.failed || mark != nil
}

// wasCutSinceLocked reports whether an output has been split since the entry was queued. The entry then
// stands as the last writer of parts that it does not touch, so their readers follow it and not the true writer.
func (e *entry) wasCutSinceLocked() bool {
	return slices.ContainsFunc(e.uses, func(u Use) bool { return u.isOutput() && u.data.parts.cutAt >= e.clock })
}

func (f *lateFailure) tellPointLocked(at position, e *entry, input *MarkedError, own bool) {
	e.point.tellLocked(input)
	if own || e.point.observes { // A read answers only for its data.
		f.tellOfEarlierWorkLocked(e.point)
	}
	if input != nil && f.streams[at.stream] == nil { // Its waiter has not been woken yet.
		at.stream.announceLocked(notice{seq: at.seq, urgent: f.urgent})
	}
}

func (f *lateFailure) tellOfEarlierWorkLocked(p *Point) {
	if first := f.streams[p.stream]; first != nil && p.status == nil {
		p.status = first
	}
}

// badInputLocked finds an input that holds bad data at this step of the replay.
func (f *lateFailure) badInputLocked(uses []Use) *MarkedError {
	for i := range uses {
		u := &uses[i]
		if mark := f.useless[u.data]; mark != nil {
			return &MarkedError{Data: u.data.name(), Mark: mark}
		}
		if u.mode&reads == 0 {
			continue
		}
		for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
			if mark := f.bad[p]; mark != nil {
				return &MarkedError{Data: u.data.name(), Mark: mark}
			}
		}
	}
	return nil
}

// spreadLocked replays an entry's writes, and reports whether any of its outputs is bad after them.
// mark is nil if the entry is good. source is the failure that its readers are to name.
func (f *lateFailure) spreadLocked(e *entry, mark, source *WorkError, own bool) (bad bool) {
	for i := range e.uses {
		u := &e.uses[i]
		if !u.isOutput() {
			continue
		}
		// Work that may never end could write at any time. An allocation that failed left no
		// memory, but one that was only given up with its stream's other work may yet succeed.
		givenUp := own && f.urgent
		if own && f.stream.lost != nil || mark != nil && u.mode&allocates != 0 && !givenUp {
			u.data.permanentMark, f.useless[u.data], e.spared = mark, source, false
		} else if givenUp && u.mode&allocates != 0 && !e.failed {
			e.spared = true
		}
		bad = bad || f.useless[u.data] != nil
		for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
			switch {
			case u.isEmpty() || u.mode&allocates != 0:
			case e.failed, mark == nil && u.replaces(p): // What follows a failed entry has been dealt with.
				delete(f.bad, p)
			case mark != nil:
				if f.bad[p] == nil || u.mode&reads == 0 {
					f.bad[p] = source
				}
				if p.mark == nil && p.cleanAt <= e.clock { // Otherwise later work has marked or overwritten the part since.
					p.mark = mark
				}
			}
			bad = bad || f.bad[p] != nil
		}
	}
	return bad
}

// replayItem is a piece of work or a callback.
type replayItem struct {
	clock    uint64
	at       position
	callback *callback
}

// replayItems is a heap with the earliest on top.
type replayItems []replayItem

func (h *replayItems) Len() int      { return len(*h) }
func (h *replayItems) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *replayItems) Push(item any) { *h = append(*h, item.(replayItem)) }

func (h *replayItems) Less(i, j int) bool {
	a, b := &(*h)[i], &(*h)[j]
	return a.clock < b.clock || a.clock == b.clock && a.at.seq < b.at.seq // The pieces of a transfer have one clock.
}

func (h *replayItems) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
