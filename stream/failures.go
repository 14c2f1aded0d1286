package stream

import (
	"cmp"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/sink"
)

// mostCauses bounds the search for a cause that is already waiting in the sink.
const mostCauses = 16

// failures is what a stream keeps for its next synchronization point.
type failures struct {
	sink        sink.Sink
	counted     sink.Stats // The device's sum includes this much of the sink's counters.
	undelivered error      // This is the first failure of work since the last drain.
	causes      []error    // These are the roots of the failures since the last drain.
	toDevice    bool       // The stream is closed, so its failures have no owner.
	drains      uint64     // This counts the drains.
	next        *notice    // The next late failure fills this in.
}

// notice tells a late failure to everybody who is waiting, though only one of them can
// drain it. A waiter keeps the stream's empty notice, and reads on from there.
type notice struct {
	failure  *WorkError // It is nil if the failure reached only a read or a point.
	seq      uint64     // It concerns those who wait for this work, or for later work.
	callback uint64     // If it is set, it concerns only those who wait for this callback.
	drains   uint64     // The stream had been drained so often when the callback failed.
	urgent   bool       // The work may never end, so they stop waiting.
	next     *notice    // It is nil while the notice is empty.
}

func (s *streamState) announceLocked(n notice) {
	n.next = new(notice)
	*s.failures.next, s.failures.next = n, n.next
	s.progress.Broadcast()
}

// listener is a wait for the work up to seq and for so many callbacks, which hears of late failures in them.
type listener struct {
	seq         uint64
	callbacks   uint64
	unread      *notice
	failure     *WorkError // This is the first failed work that it heard of.
	ofCallback  *notice    // This is the first failed callback, which must not hide that.
	interrupted bool
}

func (s *streamState) listenLocked(seq uint64) listener {
	return listener{seq: seq, unread: s.failures.next}
}

// interruptedLocked reads the new notices.
func (l *listener) interruptedLocked() bool {
	for ; l.unread.next != nil; l.unread = l.unread.next {
		if n := l.unread; n.seq <= l.seq && n.callback <= l.callbacks {
			if n.callback != 0 {
				l.ofCallback = cmp.Or(l.ofCallback, n)
			} else {
				l.failure = cmp.Or(l.failure, n.failure)
			}
			l.interrupted = l.interrupted || n.urgent
		}
	}
	return l.interrupted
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
	if c.dev.poisonLocked(o.fatal); o.own != nil {
		c.failedLocked(o.own, culprit{work: c.done + 1})
	}
}

// failedLocked records a failure of the stream's work, and tells later callbacks.
func (s *streamState) failedLocked(err error, by culprit) {
	if s.observer != nil {
		s.observer.failedLocked(err, by)
	}
	if t := s.dev.tracer; t != nil {
		t.failedLocked(s, err, by.scope)
	}
	if s.failures.undelivered == nil {
		s.failures.undelivered = err
	}
	s.recordLocked(err)
}

// workFailedLocked is failedLocked, unless the cause is in the sink already. Otherwise the
// work that one failure spoils would fill the sink.
func (s *streamState) workFailedLocked(err *WorkError, by culprit) {
	f, root := &s.failures, err.root()
	if slices.Contains(f.causes, root) {
		return
	}
	if len(f.causes) < mostCauses && !f.toDevice {
		f.causes = append(f.causes, root)
	}
	if _, ended := root.(*contextEnded); ended { //nolint:errorlint // It is ours, and never wrapped.
		s.dev.canceled++
	}
	s.failedLocked(err, by)
}

func (s *streamState) recordLocked(err error) {
	if s.failures.toDevice {
		s.dev.recordUnownedLocked(err)
		return
	}
	s.failures.sink.Record(err)
	s.countLocked(s.failures.sink.Stats())
}

// countLocked replaces the stream's share of the device's counters.
func (s *streamState) countLocked(now sink.Stats) {
	was := s.failures.counted
	s.failures.counted = now
	s.dev.streamErrors = sum(s.dev.streamErrors,
		sink.Stats{Recorded: now.Recorded - was.Recorded, Delivered: now.Delivered - was.Delivered, Dropped: now.Dropped - was.Dropped})
}

func (s *streamState) drainLocked() []error {
	if s.observer != nil {
		s.observer.drainedLocked()
	}
	f := &s.failures
	f.undelivered, f.causes, f.drains = nil, nil, f.drains+1
	errs := report.Split(f.sink.Drain())
	if len(errs) > 0 {
		s.countLocked(f.sink.Stats())
	}
	return errs
}

// handErrorsToDeviceLocked moves the sink's contents to the device's, counting each error once.
func (s *streamState) handErrorsToDeviceLocked() {
	f := &s.failures
	kept := f.sink.Stats()
	for _, err := range report.Split(f.sink.Drain()) {
		if overflow, ok := err.(*sink.OverflowError); ok { //nolint:errorlint // It is the sink's own.
			kept.Dropped -= overflow.Dropped
		}
		s.dev.recordUnownedLocked(err)
	}
	kept.Recorded = kept.Delivered + kept.Dropped
	s.countLocked(kept)
	f.toDevice, f.causes = true, nil
}
