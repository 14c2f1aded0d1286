package stream

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
)

// calls is the backend's calls for one journal entry, and what became of them.
type calls struct {
	marker *marker // The marker goes behind the work, unless it is nil.
	stamp  bool    // A stamp goes behind the work.

	work, placing, stamping outcome

	touched         bool // The issue function was called.
	returned        bool // The issue function did not call runtime.Goexit.
	placed, stamped bool
	noStamps        bool // The backend cannot stamp after all.
}

// issueUnlocks makes a journal entry for a job that is prepared, and calls the backend.
// The entry stays in the journal even if that fails, since some of it may have been queued.
// The result is set in a deferred call, which also runs if the backend ends the goroutine.
func (j *job) issueUnlocks(uses []Use, issue func() error) (err error) {
	if err := retainLocked(uses); err != nil {
		return err
	}
	s, d := j.stream, j.stream.dev
	var c calls
	if j.needsMarkerLocked() {
		c.marker = s.polls.markers.Take()
	}
	c.stamp = j.enterLocked(uses)
	defer func() {
		j.leaveGate()
		if err = j.commitLocked(&c); err != nil && !c.returned { // The goroutine is ending, so the caller will never record the failure.
			j.leaveQueueLocked()
			_ = j.failUnlocks(uses, err)
		}
	}()
	if s.queue.unbound {
		c.makeUnlocks(s, issue)
	} else if failed := d.boundUnlocks(func() { c.makeUnlocks(s, issue) }); failed != nil {
		c.work, c.returned = outcome{own: failed}, true
		if d.isDeadLocked(failed) {
			c.work = outcome{fatal: failed}
		}
	}
	return nil
}

func (c *calls) makeUnlocks(s *streamState, issue func() error) {
	s.dev.mu.Unlock()
	defer wait.Lock(&s.dev.mu)
	defer c.queueBehind(s)
	c.touched = true
	if failed := report.Call(issue); failed != nil {
		c.work = s.dev.split(failed)
	}
	c.returned = true
}

// enterLocked adds the job to the journal before it is issued, since a fault can be
// reported before the issue function returns. It reports whether to stamp it.
func (j *job) enterLocked(uses []Use) (stamp bool) {
	s, d, jn := j.stream, j.stream.dev, &j.stream.journal
	at := position{Line: &jn.Line, Seq: jn.issued + 1}
	if jn.len() == 0 {
		jn.headSince = time.Now()
	}
	d.clock++
	d.unfinished++
	jn.slots += j.work.slots()
	e := jn.entries.Push()
	e.work = j.work
	e.scope, e.launch, e.clock = j.scope, j.launch, d.clock
	e.suspect = j.work.Kind != Bookkeeping
	e.stamped = e.suspect && s.polls.stampsNextLocked()
	if !e.suspect {
		s.polls.booked = at.Seq
	}
	if jn.Issuing == 0 {
		jn.Issuing, j.began = at.Seq, d.clock
	} else {
		jn.extraLocked(e).began = j.began
	}
	j.registerLocked(uses, at, e)
	for _, cb := range s.queue.trailing { // These were queued behind an earlier chunk of this job.
		cb.others = append(cb.others, at)
		addFollowerLocked(at, cb.stream)
	}
	if j.staged > 0 || j.waiter != nil {
		more := jn.extraLocked(e)
		more.staged, more.waiter = j.staged, j.waiter
		jn.stageLocked(j.staged)
		j.waiter.placeLocked(at.Seq, uses)
	}
	if s.rank != nil {
		jn.extraLocked(e).step = s.rank.current
	}
	if trace := &d.config.Trace; trace.Queued != nil || trace.Ended != nil {
		s.traceLocked(trace.Queued, e, e.scope, nil)
		jn.extraLocked(e).queued = time.Now()
	}
	d.poller.pollSoonLocked(s)
	return e.stamped
}

// registerLocked gives a new entry its uses, and makes it the latest reader or writer of their data.
func (j *job) registerLocked(uses []Use, at position, e *entry) {
	s := j.stream
	if cap(e.uses) < len(uses) {
		e.uses = slices.Grow(e.uses, len(uses))
	}
	kept := e.uses[:len(uses)]
	e.uses = kept
	for i := range uses {
		kept[i] = uses[i]
		switch u := &uses[i]; {
		case u.data != nil:
			u.data.ranges.Register(u.of, at, e.clock, func(writer position, ordered bool) {
				more, l := s.journal.extraLocked(e), link{writer, ordered}
				if n := len(more.follows); n == 0 || more.follows[n-1] != l {
					more.follows = append(more.follows, l)
				}
				addFollowerLocked(writer, s)
			})
		case u.kind == witnessed:
			s.journal.extraLocked(e).witness, _ = u.resource.(Witness)
		case u.kind == combined:
			u.resource.(*footprint).applyLocked()
		}
	}
}

// queueBehind queues what goes behind the work. The stamp comes first, so that the
// word is not written after the work is seen to end. The queue lock keeps issued from changing.
func (c *calls) queueBehind(s *streamState) {
	if c.stamp {
		err := report.Call(func() error { return s.polls.stamper.Stamp(uint32(s.journal.issued + 1)) })
		c.stamping, c.stamped, c.noStamps = s.dev.split(err), err == nil, errors.Is(err, errors.ErrUnsupported)
	}
	if c.marker != nil {
		err := report.Call(c.marker.Own.Place)
		c.placed = err == nil
		if err != nil {
			c.placing = s.dev.split(err)
		}
	}
}

// commitLocked files what became of the newest entry, and returns why its work failed.
func (j *job) commitLocked(c *calls) error {
	s, d, jn := j.stream, j.stream.dev, &j.stream.journal
	jn.issued++
	e := jn.atLocked(jn.issued)
	e.stamped = c.stamped
	if j.chunk != nil {
		jn.extraLocked(e).chunk = j.chunk
	}
	if c.marker != nil {
		s.polls.fileLocked(c.marker, c.placed)
	}
	if !c.returned || c.work.failed() || c.placing.failed() || c.stamping.failed() {
		j.callsFailedLocked(e, c)
	}
	if c.stamp {
		s.polls.afterStampLocked(c)
	}
	if s.lost != nil || d.dead != nil && d.config.FatalStops {
		jn.endLocked(jn.issued)
	}
	if c.work.own == nil && d.dead != nil {
		return d.dead
	}
	return c.work.own
}

func (j *job) callsFailedLocked(e *entry, c *calls) {
	if !c.returned {
		c.work.own = report.Panic(nil)
	}
	if c.work.failed() {
		// A Call may have queued some of its work before it failed.
		e.failed, e.suspect, j.ranBadly = true, e.suspect && c.touched && e.work.Kind == Call, c.work.own != nil
	}
	j.stream.dev.poisonLocked(cmp.Or(c.work.fatal, c.stamping.fatal, c.placing.fatal))
	if c.placing.own != nil {
		j.stream.polls.reportLocked(c.placing.own)
	}
}
