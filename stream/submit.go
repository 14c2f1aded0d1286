package stream

import (
	"context"
	"errors"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/site"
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
	var j job
	s.fill(&j.work, w, 0)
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

// fill completes a description. The default site is the caller of the exported
// method, which is depth frames out from fill's own caller.
func (s *Stream) fill(filled, w *Work, depth int) {
	if w != nil {
		*filled = *w
	}
	if filled.PC == 0 && s != nil && s.core != nil && s.core.dev.blame {
		filled.PC = site.Caller(2 + depth + max(filled.CallerSkip, 0))
	}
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
	s.turn.unbound = j.work.Kind != Call && !j.fence
	if s.admitter != nil {
		if err := s.touch(s.admitter.Admit); err != nil {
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
		if slices.ContainsFunc(uses, func(u Use) bool { return u.data != nil && u.data.dev != s.dev }) {
			spoil(s.dev, uses, s.workError(j, uses, reason)) // but it may on another
		}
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
	stamp := s.enter(j, uses)
	err = s.issue(j, uses, stamp, m, issue)
	if stamp {
		s.catchUp()
	}
	return err
}
