package stream

import (
	"context"
	"errors"
)

// Point is a place in a stream that can be waited for without draining anything.
type Point struct {
	stream *core
	seq    uint64 // 0 if it never got into the queue
	status error  // guarded by the device's lock; the first reason stays
}

// Point marks the end of the work queued so far, and of the writers of the data
// named in uses. issue, if not nil, queues something there as in [Stream.Submit],
// but marked data does not skip it.
func (s *Stream) Point(w *Work, issue func() error, uses ...Use) *Point {
	p := new(Point)
	uses = readOnly(uses)
	j := job{point: p, observes: true}
	s.fill(&j.work, w, 0)
	if issue == nil {
		j.work.Kind, issue = Bookkeeping, func() error { return nil }
	}
	c := s.lock()
	if c == nil {
		p.status = homeless(&j, uses)
		return p
	}
	defer s.unlock()
	c.number(&j)
	p.skipRuined(c.dev, uses)
	if err := c.submit(c.ctx, &j, uses, issue); err != nil {
		p.tell(c.fail(&j, uses, err))
		p.stream, p.seq = c, c.issued
	}
	return p
}

// skipRuined takes the data that was never allocated out of uses, and is told its mark.
// There is nothing of it to hold or to wait for.
func (p *Point) skipRuined(d *Device, uses []Use) {
	for i := range uses {
		if x := uses[i].data; x != nil && x.dev == d && x.ruined != nil && !x.sealed {
			p.tell(uses[i].marked())
			uses[i] = Use{}
		}
	}
}

// reach fixes the point's place, and what it is told of the past.
func (p *Point) reach(s *core, seq uint64, j *job, uses []Use) {
	p.stream, p.seq = s, seq
	if !j.observes { // a read answers only for its data
		return
	}
	for i := range uses {
		p.tell(uses[i].marked())
	}
	p.tell(s.undelivered)
}

func (p *Point) tell(err error) {
	if p.status == nil {
		p.status = err
	}
}

func (p *Point) verdict() error {
	if dead := p.stream.dev.dead; dead != nil {
		return dead
	}
	return p.status
}

// Wait waits until the point is reached, and returns its status: the device's
// fatal error, a mark on data that it names, or a failure before it that was
// undelivered when it was queued. It consumes nothing.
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
		return s.timeout(ctx)
	}
	if err := s.await(ctx, p.seq); err != nil && !errors.Is(err, errInterrupted) {
		return err
	}
	return p.verdict()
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
	if !s.reached(p.seq) {
		return false, nil
	}
	return true, p.verdict()
}

func (p *Point) unplaced() error {
	if p == nil || p.status == nil {
		return errNilPoint
	}
	return p.status
}

// reached polls once for the work up to seq.
func (s *core) reached(seq uint64) bool {
	if s.done < seq {
		s.tracker.wanted = max(s.tracker.wanted, seq)
		s.pollBound(func() { s.poll(true) })
	}
	return s.done >= seq || s.dev.dead != nil
}
