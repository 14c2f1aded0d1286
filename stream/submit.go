package stream

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/site"
	"github.com/gpusink/gpusink/internal/whoami"
)

// Submit puts work on the stream by calling issue, on this goroutine, after the
// conflicting work on other streams. What uses names is held until the work ends.
//
// Submit returns no error. If issue fails or panics, or a use is closed or on
// another device, the failure goes to the stream's sink and marks the outputs.
// The work is skipped, and its outputs marked, if an input is marked or the
// stream's context has ended.
//
// A stream holds 256 unfinished pieces of work; at that bound Submit waits.
// It keeps neither w nor uses, and does not allocate.
func (s *Stream) Submit(w *Work, issue func() error, uses ...Use) {
	j := job{work: s.fill(w)}
	c := s.lock()
	if c == nil {
		_ = homeless(&j, uses) // recorded where there is a device to record it
		return
	}
	defer s.unlock()
	c.number(&j)
	if err := c.submit(c.ctx, &j, uses, issue); err != nil {
		_ = c.fail(&j, uses, err)
	}
}

// job is a submission in progress. Its uses are passed beside it: as a field they
// would escape to the heap along with the strings.
type job struct {
	work   Work
	launch uint64
	staged int64
	piece  *heldPiece // set by the issue function
	point  *Point
	// observes is true for work that is told of marks instead of being skipped.
	observes bool
	// fence is true for a wait's own entry, which neither the end of the stream's
	// context nor the start of a shutdown stops.
	fence bool
}

// fill completes a description. It is called straight from the exported methods,
// whose caller is the default site.
func (s *Stream) fill(w *Work) (filled Work) {
	if w != nil {
		filled = *w
	}
	if filled.PC == 0 && s != nil && s.core != nil && s.core.dev.blame {
		filled.PC = site.Caller(2)
	}
	return filled
}

func (s *core) number(j *job) {
	if j.work.Kind.launches() {
		s.launches++
		j.launch = s.launches
	}
}

// homeless reports work for a nil stream to the device of its data, if it has any.
func homeless(j *job, uses []Use) error {
	for i := range uses {
		if x := uses[i].data; x != nil {
			err := &WorkError{Work: (&core{dev: x.dev}).describe(&j.work, 0, uses), Err: errNilStream}
			spoil(nil, uses, err)
			x.dev.Record(err)
			return err
		}
	}
	return errNilStream
}

func (s *core) submit(ctx context.Context, j *job, uses []Use, issue func() error) error {
	if issue == nil {
		return errNilFunc
	}
	if err := s.begin(ctx, j); err != nil {
		return err
	}
	defer s.endTurn()
	return s.step(ctx, j, uses, issue)
}

// begin takes the turn, for a queue that may be touched.
func (s *core) begin(ctx context.Context, j *job) error {
	if err := s.shut(j); err != nil {
		return err
	}
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	if s.admitter != nil {
		if err := s.dev.call(s.admitter.Admit); err != nil {
			s.endTurn()
			return err
		}
	}
	return nil
}

// fail turns the reason that a job did not run into its error, marks its outputs
// and records it. A poisoned device needs none of that: nothing reads clean there.
func (s *core) fail(j *job, uses []Use, reason error) error {
	if s.dev.dead != nil && reason == error(s.dev.dead) { //nolint:errorlint // identity
		return reason
	}
	err := s.workError(j, uses, reason)
	spoil(s.dev, uses, err)
	s.workFailed(err)
	return err
}

func (s *core) workError(j *job, uses []Use, reason error) *WorkError {
	err := &WorkError{Work: s.describe(&j.work, j.launch, uses), Err: reason}
	switch e := reason.(type) { //nolint:errorlint // only our own, unwrapped, mean a skip
	case *skip:
		err.Skipped, err.Err = true, e.mark.root()
	case *TimeoutError:
		if s.ctx.Err() != nil { // it ended a wait for room or for the turn
			err.Skipped, err.Err = true, s.contextEnded()
		}
	default:
		if reason == errContextEnded { //nolint:errorlint // identity
			err.Skipped, err.Err = true, s.contextEnded()
		}
	}
	return err
}

var errContextEnded = report.New("the stream's context ended")

// skip is the reason of work that met a mark.
type skip struct {
	data *Data
	mark *WorkError
}

func (e *skip) Error() string { return e.mark.Error() }

func (s *core) contextEnded() error {
	if s.ended == nil {
		cause := s.ctx.Err()
		if given := context.Cause(s.ctx); !errors.Is(given, cause) {
			cause = report.Errorf("%w: %w", cause, given)
		}
		s.ended = report.Errorf("the stream's context ended: %w", cause)
	}
	return s.ended
}

// step makes one journal entry. It needs the turn.
func (s *core) step(ctx context.Context, j *job, uses []Use, issue func() error) error {
	m, err := s.prepare(ctx, j, uses)
	if err == nil {
		err = retain(uses)
	}
	if err != nil {
		if m != nil {
			s.keep(m, 0, false)
		}
		return err
	}
	return s.issue(j, uses, s.enter(j, uses), m, issue)
}

// prepare waits until the job may go in the queue, and gives the marker to place
// behind it, if it needs one. Whenever it lets go of the lock it checks all again.
func (s *core) prepare(ctx context.Context, j *job, uses []Use) (m *marker, err error) {
	t := &s.tracker
	needsMarker := s.dev.blame || !s.exclusive || s.issued+1-t.covered >= coarseEvery
	mayCover := true
	for {
		if err := s.refusal(j, uses); err != nil {
			return m, err
		}
		at, conflicts := s.conflict(uses)
		full := s.full(j.staged)
		switch {
		case mayCover && t.covered < s.issued && (full || conflicts || s.needsBoundary(j, uses)):
			mayCover = false
			// Waiting for another stream while uncovered could deadlock with it.
			if err = s.cover(); err != nil && !conflicts {
				s.complain(err)
				err = nil
			}
		case full:
			err = s.awaitRoom(ctx, j)
		case conflicts:
			err = s.follow(ctx, at)
		case needsMarker:
			needsMarker = false
			quick := len(t.spare) > 0
			if m, err = s.spareMarker(); quick {
				return m, nil
			} else if err != nil {
				s.complain(err)
				err = nil
			}
		default:
			return m, nil
		}
		if err != nil {
			return m, err
		}
	}
}

// shut says why the stream takes no such job, if it does not.
func (s *core) shut(j *job) error {
	if j.fence && s.dev.dead == nil && !s.closed {
		return s.lost
	}
	return s.unusable()
}

func (s *core) refusal(j *job, uses []Use) error {
	if err := s.shut(j); err != nil {
		return err
	}
	for i := range uses {
		if err := uses[i].check(s.dev); err != nil {
			return err
		}
	}
	if s.ctx.Err() != nil && !j.fence {
		return errContextEnded
	}
	for i := range uses {
		u := &uses[i]
		if mark := u.mark(); mark != nil && (!j.observes || u.data.ruined != nil) {
			return &skip{u.data, mark}
		}
	}
	return nil
}

// conflict gives work on another stream that the queue does not yet wait for.
func (s *core) conflict(uses []Use) (position, bool) {
	for i := range uses {
		at, found := uses[i].find(func(at position) bool {
			return at.stream != s && (at.beingIssued() || at.seq > s.after[at.stream])
		})
		if found {
			return at, true
		}
	}
	return position{}, false
}

// needsBoundary reports whether the work so far needs a marker before this job,
// so that those who wait for it do not wait for the job too: present waiters, and
// later readers of what the job only reads.
func (s *core) needsBoundary(j *job, uses []Use) bool {
	covered := s.tracker.covered
	if s.tracker.wanted > covered || j.work.Kind == Call {
		return true
	}
	for i := range uses {
		if u := &uses[i]; u.mode&writes == 0 {
			if _, found := u.find(func(at position) bool { return at.stream == s && at.seq > covered }); found {
				return true
			}
		}
	}
	return false
}

// follow takes one step towards ordering the queue after work on another stream.
func (s *core) follow(ctx context.Context, at position) error {
	other := at.stream
	if s.orderer == nil || at.beingIssued() {
		return at.awaitEnd(ctx)
	}
	m := other.tracker.first(at.seq)
	if m == nil {
		if !other.tryTurn() {
			other.tracker.wanted = max(other.tracker.wanted, at.seq)
			return other.awaitChange(ctx)
		}
		defer other.endTurn()
		return other.cover()
	}
	seq := m.seq
	other.tracker.pin(m)
	defer other.unpin(m)
	if err := s.dev.call(func() error { return s.orderer.After(m.Marker) }); err != nil {
		return err
	}
	if s.after == nil {
		s.after = map[*core]uint64{}
	}
	s.after[other] = seq
	return nil
}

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
	if t := &s.tracker; suspect && s.stamper != nil && !t.noStamps {
		if t.unstamped++; t.unstamped == stampEvery {
			t.unstamped, stamp = 0, true
		}
	}
	e := s.journal.push()
	d.unfinished++
	e.work, e.launch, e.clock, e.suspect, e.stamped = j.work, j.launch, d.clock, suspect, stamp
	e.uses, e.staged, e.point = append(e.uses[:0], uses...), j.staged, j.point
	s.staged += j.staged
	for i := range uses {
		uses[i].register(position{s, seq}, d.clock)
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
	d, seq := s.dev, s.issued+1
	if j.work.Kind == Call {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		s.turn.caller = whoami.Thread()
	}
	var placeErr, stampErr error
	d.mu.Unlock()
	report.Guard(issue, func(failure error, exiting bool) {
		if err = failure; m != nil || stamp {
			placeErr, stampErr = s.trail(m, stamp, seq)
		}
		d.mu.Lock()
		s.turn.caller = 0
		e := s.journal.at(s.journal.len() - 1)
		e.piece = j.piece
		e.stamped = stamp && stampErr == nil
		if err != nil && j.work.Kind != Call {
			e.suspect = false
		}
		s.issued = seq
		if m != nil {
			s.keep(m, seq, placeErr == nil)
		}
		if err != nil || placeErr != nil || stampErr != nil || d.dead != nil || s.lost != nil {
			err = s.issueFailed(err, placeErr, stampErr)
		}
		if exiting { // the caller will not get to do it
			_ = s.fail(j, uses, err)
		}
	})
	return err
}

// trail queues what follows a piece of work. It runs without the lock.
func (s *core) trail(m *marker, stamp bool, seq uint64) (placeErr, stampErr error) {
	if stamp { // first, so that the word is not written after the work is seen to end
		stampErr = report.Call(func() error { return s.stamper.Stamp(uint32(seq)) })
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
