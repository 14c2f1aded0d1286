package stream

import (
	"runtime"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/whoami"
)

// enter adds the job to the journal before it is issued, since a fault can be
// reported before the issue function returns. It reports whether to stamp it.
func (s *core) enter(j *job, uses []Use) (stamp bool) {
	d, seq := s.dev, s.issued+1
	d.clock++
	if s.open == 0 {
		s.open = seq
	}
	if s.journal.len() == 0 {
		s.headSince = time.Now()
	}
	suspect := j.work.Kind != Bookkeeping
	stamp = suspect && s.stampsNext()
	e := s.journal.push()
	d.unfinished++
	e.work = j.work
	e.launch, e.clock, e.suspect, e.stamped = j.launch, d.clock, suspect, stamp
	e.uses, e.staged, e.point = append(e.uses[:0], uses...), j.staged, j.point
	s.staged += j.staged
	for i := range uses {
		uses[i].register(position{s, seq}, d.clock)
		if uses[i].mode&allocates != 0 {
			s.tracker.allocated = seq
		}
	}
	if j.point != nil {
		j.point.reach(s, seq, j, uses)
	}
	d.watch(s)
	return stamp
}

// issue calls the backend for the newest entry. The entry stays in the journal even
// if that fails, since some of it may have been queued.
func (s *core) issue(j *job, uses []Use, stamp bool, m *marker, issue func() error) (err error) {
	d := s.dev
	if !s.turn.unbound {
		return s.issueBound(j, uses, stamp, m, issue)
	}
	d.mu.Unlock()
	report.Guard(issue, func(failure error, exiting bool) {
		o := outcome{err: failure, exiting: exiting}
		o.place, o.stamp = s.trail(m, stamp)
		d.mu.Lock()
		err = s.commit(j, uses, m, &o)
	})
	return err
}

// issueBound is issue under Config.Bind. The lock is let go only once, since the
// entry is in the journal already.
func (s *core) issueBound(j *job, uses []Use, stamp bool, m *marker, issue func() error) (err error) {
	d := s.dev
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s.turn.caller = whoami.Thread()
	var unbind func()
	var unprepared error
	d.mu.Unlock()
	if d.config.Bind != nil {
		unprepared = report.Call(func() (err error) { unbind, err = d.config.Bind(); return err })
	}
	if unprepared != nil {
		d.mu.Lock()
		return s.commit(j, uses, m, &outcome{err: unprepared, untouched: true})
	}
	report.Guard(issue, func(failure error, exiting bool) {
		o := outcome{err: failure, exiting: exiting}
		o.place, o.stamp = s.trail(m, stamp)
		d.restore(unbind)
		d.mu.Lock()
		err = s.commit(j, uses, m, &o)
	})
	return err
}

// outcome is what became of an entry's calls to the backend.
type outcome struct {
	err, place, stamp error
	untouched         bool // none of them was made
	exiting           bool // the issue function is ending its goroutine
}

func (s *core) commit(j *job, uses []Use, m *marker, o *outcome) error {
	s.turn.caller = 0
	s.issued++
	e := s.journal.at(s.journal.len() - 1)
	e.piece = j.piece
	if m != nil {
		s.keep(m, s.issued, o.place == nil && !o.untouched)
	}
	if o.err == nil && o.place == nil && o.stamp == nil && s.dev.dead == nil && s.lost == nil {
		return nil
	}
	e.stamped = e.stamped && o.stamp == nil && !o.untouched
	e.suspect = e.suspect && !o.untouched && (o.err == nil || j.work.Kind == Call)
	err := s.issueFailed(o.err, o.place, o.stamp)
	if o.exiting { // the caller will not get to do it
		_ = s.fail(j, uses, err)
	}
	return err
}

// trail queues what follows a piece of work. It runs without the lock, but in the turn,
// so issued does not change.
func (s *core) trail(m *marker, stamp bool) (placeErr, stampErr error) {
	if stamp { // first, so that the word is not written after the work is seen to end
		stampErr = report.Call(func() error { return s.stamper.Stamp(uint32(s.issued + 1)) })
	}
	if m != nil {
		placeErr = report.Call(m.Place)
	}
	return placeErr, stampErr
}

func (s *core) issueFailed(err, placeErr, stampErr error) error {
	d := s.dev
	for _, e := range [...]error{err, placeErr, stampErr} {
		if d.isFatal(e) {
			_ = d.poison(e) // returned below
		}
	}
	if placeErr != nil {
		s.complain(placeErr)
	}
	if stampErr != nil {
		s.stampFailed(stampErr)
	}
	if d.dead != nil || s.lost != nil {
		s.retire(s.issued)
	}
	if d.dead != nil && (err == nil || d.isFatal(err)) {
		return d.dead
	}
	return err
}
