package stream

import "slices"

// waiter is somebody who has to hear of the failures before some place in a stream, however late
// they are found. While it is on its stream's list, they are told to it. Device.mu guards it.
type waiter struct {
	stream *streamState
	kind   waiterKind
	seq    uint64 // The waiter waits for the work up to this number.
	clock  uint64 // The waiter answers for what was submitted up to this time.
	uses   []Use  // A late failure that leaves one of the uses bad at that time is told too.

	status        error // The waiter was told of this failure first.
	interruptions int   // So many of the failures that it was told of were of work that may never end.

	callbacks uint64    // A synchronization point or a callback also waits for so many callbacks.
	heard     []failure // A synchronization point keeps every failure, since another call may drain them.

	index int // The waiter has this place in its stream's list, from 1. Off the list, index is 0.
}

type waiterKind uint8

const (
	forPoint waiterKind = iota
	forCallback
	forSync
	forRead // A read answers only for its data and its own chunks.
)

func (w *waiter) listLocked() {
	f := &w.stream.failures
	f.waiters = append(f.waiters, w)
	w.index = len(f.waiters)
}

// unlistLocked may be called more than once. It lets go of the uses, which a Point must not keep alive.
func (w *waiter) unlistLocked() {
	if f, last := &w.stream.failures, len(w.stream.failures.waiters)-1; w.index != 0 {
		f.waiters[last].index, f.waiters[w.index-1] = w.index, f.waiters[last]
		f.waiters[last], f.waiters, w.index, w.uses = nil, f.waiters[:last], 0, nil
	}
}

// placeLocked puts a waiter behind the work seq, and tells it of the past. The later chunks of a read only move its end.
func (w *waiter) placeLocked(seq uint64, uses []Use) {
	if w == nil {
		return
	}
	w.seq = seq
	if w.index != 0 {
		return
	}
	w.clock, w.uses = w.stream.dev.clock, slices.Clone(uses)
	w.listLocked()
	if w.kind != forRead {
		w.tellMarksLocked()
		w.tellLocked(w.stream.failures.undelivered, false)
	}
}

// tellLocked makes a failure the status, unless there is one. It ignores nil.
func (w *waiter) tellLocked(failure error, urgent bool) {
	if w.status == nil {
		w.status = failure
	}
	if urgent && failure != nil {
		w.interruptions++
	}
}

func (w *waiter) tellMarksLocked() {
	for i := 0; i < len(w.uses) && w.status == nil; i++ {
		w.status = w.uses[i].markedLocked()
	}
}

// hearLocked takes a failure on the waiter's own stream.
func (w *waiter) hearLocked(f failure, by place) {
	if w.kind == forRead || by.clock > w.clock || by.callback > w.callbacks {
		return
	}
	w.tellLocked(f.err, by.urgent)
	if w.kind == forCallback { // It has nothing more to hear, and each of many callbacks may fail.
		w.unlistLocked()
	} else if w.kind == forSync && len(w.heard) < mostCauses && !slices.ContainsFunc(w.heard, func(old failure) bool { return sameCause(old.err, f.err) }) {
		w.heard = append(w.heard, f)
	}
}

// skipUnallocatedLocked takes the data that is marked for good out of uses, and is told
// its mark. There is nothing of it to hold or to wait for.
func (w *waiter) skipUnallocatedLocked(uses []Use) {
	for i := range uses {
		if x := uses[i].data; x != nil && x.dev == w.stream.dev && x.ranges.Ruined != nil && !x.freeing {
			w.tellLocked(x.marked(x.ranges.Ruined), false)
			uses[i] = Use{}
		}
	}
}

func (w *waiter) statusLocked() error {
	if dead := w.stream.dev.dead; dead != nil {
		return dead
	}
	return w.status
}
