package stream

import (
	"cmp"
	"errors"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

// calls is the backend's calls for one journal entry, and what became of them.
type calls struct {
	marker *marker // It goes behind the work. It may be nil.
	stamp  bool    // A stamp goes behind the work.

	work, placing, stamping outcome

	touched         bool // The issue function was called.
	returned        bool // The issue function did not call runtime.Goexit.
	placed, stamped bool
	noStamps        bool // The backend cannot stamp after all.
}

// issueUnlocks makes a journal entry for a job that is prepared, and calls the backend.
// The entry stays in the journal even if that fails, since some of it may have been queued.
func (s *streamState) issueUnlocks(j *job, uses []Use, issue func() error) (err error) {
	if err := retainLocked(uses); err != nil {
		return err
	}
	var c calls
	if s.needsMarkerLocked(j) {
		c.marker = s.markers.takeSpare()
	}
	c.stamp = s.enterLocked(j, uses)
	d := s.dev
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		if err = s.commitLocked(j, &c); err != nil && !c.returned { // The goroutine is ending, so the caller will never record the failure.
			s.leaveQueueLocked(j)
			_ = s.failUnlocks(j, uses, err)
		}
	}()
	if !s.queue.unbound {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var unbind func()
		if unbind, c.work = d.bind(); c.work.failed() {
			c.returned = true
			return nil
		}
		defer d.restore(unbind)
	}
	defer s.recordProgress(&c)
	c.touched = true
	if failed := report.Call(issue); failed != nil {
		c.work = d.sort(failed)
	}
	c.returned = true
	return nil
}

// enterLocked adds the job to the journal before it is issued, since a fault can be
// reported before the issue function returns. It reports whether to stamp it.
func (s *streamState) enterLocked(j *job, uses []Use) (stamp bool) {
	d, at := s.dev, position{s, s.issued + 1}
	d.clock++
	if s.queue.open == 0 {
		s.queue.open, j.began = at.seq, d.clock
	}
	if s.journal.len() == 0 {
		s.headSince = time.Now()
	}
	suspect := j.work.Kind != Bookkeeping
	stamp = suspect && s.stampsNextLocked()
	e := s.journal.push()
	e.work, e.scope = j.work, j.scope
	e.launch, e.clock, e.began, e.suspect, e.stamped = j.launch, d.clock, j.began, suspect, stamp
	e.uses, e.staged, e.point = append(e.uses[:0], uses...), j.staged, j.point
	d.unfinished++
	d.staged += j.staged
	s.staged += j.staged
	for i := range uses {
		u := &uses[i]
		if u.data != nil {
			u.registerLocked(at, e)
		}
		if u.mode&allocates != 0 {
			s.markers.allocated = at.seq
		} else if u.mode&witnessed != 0 {
			e.witness, _ = u.resource.(Witness)
		}
	}
	for _, cb := range s.queue.followers { // These were queued behind an earlier piece of this job.
		cb.others = append(cb.others, at)
		at.addFollowerLocked(cb.stream)
	}
	if j.point != nil {
		j.point.placeLocked(at, j, uses)
		j.long.reserveLocked(uses)
	}
	if d.tracer != nil {
		d.tracer.queuedLocked(s, e)
	}
	d.pollSoonLocked(s)
	return stamp
}

// recordProgress queues what follows a piece of work. The stamp comes first, so that the
// word is not written after the work is seen to end. The queue lock keeps issued from changing.
func (s *streamState) recordProgress(c *calls) {
	if c.stamp {
		err := report.Call(func() error { return s.stamper.Stamp(uint32(s.issued + 1)) })
		c.stamping, c.stamped, c.noStamps = s.dev.sort(err), err == nil, errors.Is(err, errors.ErrUnsupported)
	}
	if c.marker != nil {
		err := report.Call(c.marker.Place)
		if c.placed = err == nil; !c.placed {
			c.placing = s.dev.sort(err)
		}
	}
}

// commitLocked files what became of the newest entry, and returns why its work failed.
func (s *streamState) commitLocked(j *job, c *calls) error {
	d := s.dev
	s.issued++
	e := s.entryLocked(s.issued)
	e.piece, e.stamped = j.piece, c.stamped
	if c.marker != nil {
		s.fileMarkerLocked(c.marker, c.placed)
	}
	if !c.returned || c.work.failed() || c.placing.failed() || c.stamping.failed() {
		s.callsFailedLocked(e, c)
		j.ranBadly = c.work.own != nil
	}
	if c.stamp {
		s.afterStampLocked(c)
	}
	if s.lost != nil || d.dead != nil && d.config.FatalStops {
		s.endLocked(s.issued)
	}
	if c.work.own == nil && d.dead != nil {
		return d.dead
	}
	return c.work.own
}

func (s *streamState) callsFailedLocked(e *entry, c *calls) {
	if !c.returned {
		c.work.own = report.Panic(nil)
	}
	if c.work.failed() {
		// A Call may have queued some of its work before it failed.
		e.failed, e.suspect = true, e.suspect && c.touched && e.work.Kind == Call
	}
	s.dev.poisonLocked(cmp.Or(c.work.fatal, c.stamping.fatal, c.placing.fatal))
	if c.placing.own != nil {
		s.reportPollErrorLocked(c.placing.own)
	}
}
