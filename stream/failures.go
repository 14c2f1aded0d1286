package stream

import (
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/sink"
)

// mostCauses bounds each list of failures that is kept beside a sink, which holds as many.
const mostCauses = 16

// failures is what a stream keeps for its synchronization points. Device.mu guards it.
//
// Each failure goes to the sink once, and one call drains it. It also stays in open until a call that waited
// for all of the work that it spoiled has drained, so that no such call returns nil.
type failures struct {
	stream      *streamState
	sink        sink.Sink
	counted     sink.Stats // The device's sum includes so much of the sink's counters.
	undelivered error      // undelivered is the first failure of work since the last drain.
	open        []failure
	drains      uint64
	toDevice    bool    // The stream is closed, so its failures have no owner.
	waiters     *waiter // The waiters are a list, newest first.
	spare       *barrier
}

type failure struct {
	err    error
	clock  uint64 // The last work that the failure spoiled was submitted at this time.
	drains uint64 // The stream had been drained so often when the failure went to the sink.
}

// culprit is the work or the callback that failed, by its number. The other number is 0. Work
// that never got into the queue has the number that it would have had.
type culprit struct {
	work, callback uint64
	clock, last    uint64 // The culprit was submitted at clock, and any later work that failed with it at last.
	scope          *scope
	urgent         bool // The work may never end, so nobody goes on waiting for it.
}

// culpritNowLocked is for a failure that no present waiter is waiting for.
func (s *streamState) culpritNowLocked(work uint64, sc *scope) culprit {
	s.dev.clock++
	return culprit{work: work, clock: s.dev.clock, scope: sc}
}

// Record takes a failure of this stream's work that was found elsewhere, say in
// the library's own callback. Otherwise it is like [Device.Record].
func (s *Stream) Record(err error) {
	if !s.valid() || err == nil {
		return
	}
	o := s.state.dev.sort(report.Safe(err))
	c := s.lock()
	defer s.unlock()
	c.dev.poisonLocked(o.fatal)
	if o.own != nil {
		c.failures.addLocked(o.own, c.culpritNowLocked(c.journal.Retired+1, nil))
	}
}

// addLocked tells the waiters of a failure of work or of a callback, and records it unless its cause
// is in the sink already. Otherwise the work that one failure spoils would fill the sink.
func (f *failures) addLocked(err error, by culprit) {
	s, added := f.stream, failure{err, max(by.clock, by.last), f.drains}
	for w := f.waiters; w != nil; w = w.next {
		w.hearLocked(added, by)
	}
	s.changed.Broadcast()
	if i := slices.IndexFunc(f.open, func(old failure) bool { return old.drains == f.drains && sameCause(old.err, err) }); i >= 0 {
		f.open[i].clock = max(f.open[i].clock, added.clock)
		return
	}
	if n := len(f.open); n == 2*mostCauses { // The last one stands for the rest.
		f.open[n-1].clock = max(f.open[n-1].clock, added.clock)
	} else if !f.toDevice {
		f.open = append(f.open, added)
	}
	if _, ended := rootOf(err).(*contextEnded); ended { //nolint:errorlint // It is ours, and never wrapped.
		s.dev.canceled++
	}
	s.emitLocked(event{kind: workFailed, err: err, scope: by.scope, by: by})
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

// drainLocked empties the sink for a call that has waited for what was submitted up to this time.
func (f *failures) drainLocked(clock uint64) []error {
	f.stream.rank.haltIfDueLocked()
	f.open = slices.DeleteFunc(f.open, func(old failure) bool { return old.clock <= clock })
	f.undelivered, f.drains = nil, f.drains+1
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
	f.toDevice, f.open = true, nil
}
