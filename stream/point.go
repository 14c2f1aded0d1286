package stream

import "context"

// Point is a place in a stream that can be waited for without draining anything.
type Point struct {
	stream *streamState
	seq    uint64 // It is 0 if the point never got into the queue.
	status error  // This is the first failure that it was told of. Later ones do not replace it.

	observes bool // It is told of earlier work too, which a read is not.
}

// Point marks the end of the work queued so far, and of the writers of the data
// named in uses. issue, if not nil, queues something there as in [Stream.Submit],
// but marked data does not skip it.
func (s *Stream) Point(w *Work, issue func() error, uses ...Use) *Point {
	p := new(Point)
	uses = readOnly(uses)
	j := job{point: p, observes: true}
	s.fill(&j, w)
	if issue == nil {
		j.work.Kind, issue = Bookkeeping, func() error { return nil }
	}
	c := s.lock()
	if c == nil {
		p.status = failWithNoStream(&j, uses)
		return p
	}
	defer s.unlock()
	c.numberLocked(&j)
	p.skipUnallocatedLocked(c.dev, uses)
	if err := c.submitUnlocks(c.waitContextLocked(j.scope), &j, uses, issue); err != nil {
		if err = c.failUnlocks(&j, uses, err); p.status == nil {
			p.status = err
		}
		p.stream, p.seq = c, c.issued
	}
	return p
}

// skipUnallocatedLocked takes the data that is marked for good out of uses, and is told
// its mark. There is nothing of it to hold or to wait for.
func (p *Point) skipUnallocatedLocked(d *Device, uses []Use) {
	for i := range uses {
		if x := uses[i].data; x != nil && x.dev == d && x.permanentMark != nil && !x.freeing {
			p.tellLocked(&MarkedError{Data: x.name(), Mark: x.permanentMark})
			uses[i] = Use{}
		}
	}
}

// placeLocked fixes the point's place, and what it is told of the past.
func (p *Point) placeLocked(at position, j *job, uses []Use) {
	p.stream, p.seq, p.observes = at.stream, at.seq, j.observes
	if !j.observes { // A read answers only for its data.
		return
	}
	if p.tellMarksLocked(uses); p.status == nil {
		p.status = at.stream.failures.undelivered
	}
}

func (p *Point) tellMarksLocked(uses []Use) {
	for i := 0; i < len(uses) && p.status == nil; i++ {
		p.status = uses[i].markedLocked()
	}
}

// tellLocked makes a failure the point's status, unless it has one. It ignores nil.
func (p *Point) tellLocked(marked *MarkedError) {
	if p.status == nil && marked != nil {
		p.status = marked
	}
}

func (p *Point) verdictLocked() error {
	if dead := p.stream.dev.dead; dead != nil {
		return dead
	}
	return p.status
}

// Wait waits until the point is reached, and returns its status: the device's
// fatal error, a mark on data that it names, or a failure before it that was
// undelivered when it was queued. It consumes nothing. If [Stream.Fail] or a
// [Source] fails the work that it is waiting for, it returns that at once.
func (p *Point) Wait(ctx context.Context) error {
	if p == nil || p.stream == nil {
		return p.unplaced()
	}
	if ctx == nil {
		return errNilContext
	}
	s := p.stream
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	if ctx.Err() != nil && s.dev.dead == nil {
		return s.timeoutLocked(ctx.Err())
	}
	l := s.listenLocked(p.seq)
	if err := s.awaitUnlocks(ctx, p.seq, func() bool { return l.interruptedLocked() && p.status != nil }); err != nil {
		return err
	}
	return p.verdictLocked()
}

// Poll is Wait without the waiting. Until the point is reached, it returns false
// and nil. Behind a fault it counts as reached.
func (p *Point) Poll() (reached bool, status error) {
	if p == nil || p.stream == nil {
		return true, p.unplaced()
	}
	s := p.stream
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	if !s.reachedUnlocks(p.seq) {
		return false, nil
	}
	return true, p.verdictLocked()
}

func (p *Point) unplaced() error {
	if p == nil || p.status == nil {
		return errNilPoint
	}
	return p.status
}
