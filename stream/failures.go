package stream

import (
	"slices"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/sink"
)

// mostCauses bounds each list of failures that is kept beside a sink, which holds as many.
const mostCauses = 16

// failures is what a stream keeps for its synchronization points. Device.mu guards it.
//
// Each failure goes to the sink once, and one call drains it. That call may not have waited for all of the work
// that the failure spoiled. So the failure stays owed until one that did has drained, and no such call returns nil.
type failures struct {
	stream      *streamState
	sink        sink.Sink
	counted     sink.Stats // The device's sum includes so much of the sink's counters.
	undelivered error      // undelivered is the first failure of work since the last drain.
	owed        []failure  // A synchronization point that waits for their work still has to return these.
	drains      uint64
	toDevice    bool // The stream is closed, so its failures have no owner.
	waiters     []*waiter
	spare       *barrier
}

type failure struct {
	err    error
	last   uint64 // The last work in the journal that the failure spoiled has this number. With none, last is 0.
	drains uint64 // The stream had been drained so often when the failure went to the sink.
}

// place is where a failure lies among a stream's work or its callbacks, by number. The other number is 0. Work
// that never got into the queue has the number that it would have had.
type place struct {
	work, callback uint64
	last           uint64 // The last work in the journal that failed with it has this number. With none, last is 0.
	clock          uint64 // What failed was submitted at this time.
	scope          *scope
	urgent         bool // The work may never end, so nobody goes on waiting for it.
}

// placeNowLocked is for a failure that no present waiter is waiting for.
func (s *streamState) placeNowLocked(work uint64, sc *scope) place {
	s.dev.clock++
	return place{work: work, clock: s.dev.clock, scope: sc}
}

// Record takes a failure of this stream's work that was found elsewhere, say in
// the library's own callback. Otherwise it is like [Device.Record].
func (s *Stream) Record(err error) {
	if !s.valid() || err == nil {
		return
	}
	o := s.state.dev.split(report.Safe(err))
	c := s.lock()
	defer s.unlock()
	c.dev.poisonLocked(o.fatal)
	if o.own != nil {
		c.failures.addLocked(o.own, c.placeNowLocked(c.journal.Retired+1, nil))
	}
}

// addLocked tells the waiters of a failure of work or of a callback, and records it unless its cause
// is in the sink already. Otherwise the work that one failure spoils would fill the sink.
func (f *failures) addLocked(err error, by place) {
	s, added := f.stream, failure{err, by.last, f.drains}
	for _, w := range slices.Backward(f.waiters) { // A waiter that leaves the list is replaced by the last.
		w.hearLocked(added, by)
	}
	s.changed.Broadcast()
	if i := slices.IndexFunc(f.owed, func(old failure) bool { return old.drains == f.drains && sameCause(old.err, err) }); i >= 0 {
		f.owed[i].last = max(f.owed[i].last, by.last)
		return
	}
	if n := len(f.owed); n == 2*mostCauses { // The last one stands for the rest.
		f.owed[n-1].last = max(f.owed[n-1].last, by.last)
	} else if !f.toDevice {
		f.owed = append(f.owed, added)
	}
	if _, ended := rootOf(err).(*contextEnded); ended { //nolint:errorlint // It is ours, and never wrapped.
		s.dev.canceled++
	}
	s.rank.hearLocked(door.State{Err: err}, by)
	s.traceLocked(s.dev.config.Trace.Failed, nil, by.scope, err)
	if f.undelivered == nil {
		f.undelivered = err
	}
	f.recordLocked(err)
}

// rootOf gives the failure that skipped or spoiled work goes back to, or nil for any other error.
func rootOf(err error) error {
	if work, ok := err.(*WorkError); ok { //nolint:errorlint // It is as it was recorded.
		return work.root()
	}
	return nil
}

// sameCause reports whether two failures of work go back to one thing.
func sameCause(a, b error) bool {
	a, b = rootOf(a), rootOf(b)
	if ended, ok := a.(*contextEnded); ok { //nolint:errorlint // It is ours, and never wrapped.
		return ended.repeats(b)
	}
	return a != nil && same(a, b)
}

func (f *failures) recordLocked(err error) {
	if f.toDevice {
		f.stream.dev.recordUnownedLocked(err)
		return
	}
	f.sink.Record(err)
	f.countLocked(f.sink.Stats())
}

// countLocked replaces the stream's share of the device's counters.
func (f *failures) countLocked(now sink.Stats) {
	d, was := f.stream.dev, f.counted
	f.counted = now
	d.streamErrors = sum(d.streamErrors,
		sink.Stats{Recorded: now.Recorded - was.Recorded, Delivered: now.Delivered - was.Delivered, Dropped: now.Dropped - was.Dropped})
}

// drainLocked empties the sink for a call that has waited for the work up to seq.
func (f *failures) drainLocked(seq uint64) []error {
	f.stream.rank.haltIfDueLocked()
	f.owed = slices.DeleteFunc(f.owed, func(old failure) bool { return old.last <= max(seq, f.stream.journal.Retired) })
	f.undelivered, f.stream.broken, f.drains = nil, nil, f.drains+1
	errs := report.Split(f.sink.Drain())
	if len(errs) > 0 {
		f.countLocked(f.sink.Stats())
	}
	return errs
}

// handToDeviceLocked moves the sink's contents to the device's, counting each error once.
func (f *failures) handToDeviceLocked() {
	kept := f.sink.Stats()
	for _, err := range report.Split(f.sink.Drain()) {
		if overflow, ok := err.(*sink.OverflowError); ok { //nolint:errorlint // It is the sink's own.
			kept.Dropped -= overflow.Dropped
		}
		f.stream.dev.recordUnownedLocked(err)
	}
	kept.Recorded = kept.Delivered + kept.Dropped
	f.countLocked(kept)
	f.toDevice, f.owed = true, nil
}
