package stream

import (
	"cmp"
	"context"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/track"
)

// Point is a place in a stream that can be waited for without draining anything.
type Point struct{ waiter waiter }

// Point marks the end of the work queued so far, and of the writers of the data
// named in uses. issue, if not nil, queues something there as in [Stream.Submit],
// but marked data does not skip it.
func (s *Stream) Point(w *Work, issue func() error, uses ...Use) *Point {
	defer endCall(uses)
	p := new(Point)
	j := job{waiter: &p.waiter, observes: true}
	uses = readOnly(uses, track.Reads)
	if !s.begin(&j, w) {
		p.waiter.status = j.failWithNoStream(uses)
		return p
	}
	defer s.unlock()
	if issue == nil {
		j.work.Kind, issue = Bookkeeping, func() error { return nil }
	}
	p.waiter.stream = j.stream
	p.waiter.skipUnallocatedLocked(uses)
	if err := j.submitUnlocks(uses, issue); err != nil {
		p.waiter.tellLocked(j.failUnlocks(uses, err), false)
		p.waiter.seq = j.stream.journal.issued
	}
	return p
}

// Wait waits until the point is reached, and returns its status: the device's
// fatal error, a mark on data that it names, or a failure before it that was
// undelivered when it was queued. It consumes nothing. If [Stream.Fail] or a
// [Source] fails the work that it is waiting for, it returns that at once.
func (p *Point) Wait(ctx context.Context) error {
	w := &report.OrZero(p).waiter
	s := w.stream
	if s == nil {
		return cmp.Or(w.status, errNilPoint)
	}
	if ctx == nil {
		return errNilContext
	}
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	if ctx.Err() != nil && s.dev.dead == nil {
		return s.timeoutLocked(ctx.Err())
	}
	before := w.interruptions
	if err := s.awaitUnlocks(ctx, w.seq, func() bool { return w.interruptions > before }); err != nil {
		return err
	}
	return w.statusLocked()
}

// Poll is Wait without the waiting. Until the point is reached, it returns false
// and nil. Behind a fault it counts as reached.
func (p *Point) Poll() (reached bool, status error) {
	w := &report.OrZero(p).waiter
	s := w.stream
	if s == nil {
		return true, cmp.Or(w.status, errNilPoint)
	}
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	if !s.polls.reachedUnlocks(w.seq) {
		return false, nil
	}
	return true, w.statusLocked()
}
