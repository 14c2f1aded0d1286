package stream

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/rt"
)

// Submit puts work on the stream by calling issue, on this goroutine, after the
// conflicting work on other streams. What uses names is held until the work ends.
//
// Submit returns no error. If issue fails or panics, or a use is closed or on
// another device, the failure goes to the stream's sink and marks the outputs.
// The work is skipped, and its outputs marked, if an input is marked or the
// stream's context, or the handle's, has ended.
//
// A stream holds 256 unfinished pieces of work; at that bound Submit waits.
// It keeps neither w nor uses, and does not allocate.
func (s *Stream) Submit(w *Work, issue func() error, uses ...Use) {
	var j job
	s.fill(&j, w)
	c := s.lock()
	if c == nil {
		_ = failWithNoStream(&j, uses) // It is recorded if there is a device to record it.
		return
	}
	defer s.unlock()
	c.numberLocked(&j)
	if err := c.submitUnlocks(c.waitContextLocked(j.scope), &j, uses, issue); err != nil {
		_ = c.failUnlocks(&j, uses, err)
	}
}

// job is a submission in progress. Its uses are passed beside it, since as a field they
// would escape to the heap along with the strings.
type job struct {
	work   Work
	scope  *scope
	launch uint64
	began  uint64 // This is the clock of the first of the pieces that it queues in one go.
	staged int64
	piece  *heldPiece // The issue function sets it.
	point  *Point
	long   *longRead // It is set for a read that lets go of the queue lock between pieces.

	followers []*callback // These were queued while it was being issued, and are told if it fails.

	hasQueue bool // It holds the stream's queue lock.
	ranBadly bool // Its failure is the issue function's, so it was not skipped.
	observes bool // Marked data does not skip it, since its point reports the mark.
	// A fence is a wait's own entry. Neither the end of the stream's context nor the start
	// of a shutdown stops it.
	fence bool
}

// fill completes a description. The exported method must call it directly, since the
// default site is that method's caller.
func (s *Stream) fill(j *job, w *Work) {
	if w != nil {
		j.work = *w
	}
	if !s.valid() {
		return
	}
	if j.scope = s.scope; j.work.PC == 0 && s.state.dev.blame {
		j.work.PC = rt.Caller(2 + max(j.work.CallerSkip, 0))
	}
}

func (s *streamState) numberLocked(j *job) {
	if j.work.Kind.launches() {
		s.launches++
		j.launch = s.launches
	}
}

// submitUnlocks is a submission that makes one journal entry.
func (s *streamState) submitUnlocks(ctx context.Context, j *job, uses []Use, issue func() error) error {
	if issue == nil {
		return errNilFunc
	}
	defer s.leaveQueueLocked(j)
	if err := s.prepareUnlocks(ctx, j, uses); err != nil {
		return err
	}
	return s.issueUnlocks(j, uses, issue)
}

// enterQueueUnlocks takes the queue lock for a job, and asks whether the queue may be touched.
func (s *streamState) enterQueueUnlocks(ctx context.Context, j *job) error {
	if err := s.shutLocked(j); err != nil {
		return err
	}
	if err := s.lockQueueUnlocks(ctx); err != nil {
		return err
	}
	j.hasQueue, s.queue.unbound = true, j.work.Kind != Call && !j.fence
	return s.admitUnlocks()
}

func (s *streamState) leaveQueueLocked(j *job) {
	if j.hasQueue {
		if j.hasQueue = false; s.queue.followers != nil {
			j.followers, s.queue.followers = s.queue.followers, nil
		}
		s.unlockQueueLocked()
	}
}

// shutLocked says why the stream takes no such job, if it does not.
func (s *streamState) shutLocked(j *job) error {
	if j.fence && s.dev.dead == nil && !s.closed {
		return s.lost
	}
	return s.unusableLocked()
}

// refusalLocked says why the job must not run, if it must not.
func (s *streamState) refusalLocked(j *job, uses []Use) error {
	if s.observer != nil {
		s.observer.queuedLocked()
	}
	if err := s.shutLocked(j); err != nil {
		return err
	}
	for i := range uses {
		u := &uses[i]
		if err := u.checkLocked(s.dev); err != nil {
			return err
		}
		if u.data != nil && u.data.onHost > 0 && u.onHostLocked() {
			return misuse("%s is being accessed by the host", u.data.name())
		}
	}
	if s.ctx.Err() != nil && !j.fence || j.scope.hasEnded() {
		return errContextEnded
	}
	if j.long.begun() { // A read answers for the contents that its first piece was queued against.
		return nil
	}
	for i := range uses {
		u := &uses[i]
		if mark := u.markLocked(); mark != nil && (!j.observes || u.data.permanentMark != nil) {
			return &skip{u.data, mark}
		}
	}
	return nil
}

// skip is the reason of work that met a mark.
type skip struct {
	data *Data
	mark *WorkError
}

func (e *skip) Error() string { return e.mark.Error() }

// failUnlocks turns the reason that a job did not run into its error, marks its outputs
// and records it.
func (s *streamState) failUnlocks(j *job, uses []Use, reason error) error {
	d := s.dev
	// Nothing reads clean on a poisoned device, so only another device's data needs a mark.
	if d.isDeadLocked(reason) {
		if slices.ContainsFunc(uses, func(u Use) bool { return u.data != nil && u.data.dev != d }) {
			err := s.workErrorLocked(j, uses, reason)
			d.runUnlocks(func() { markOutputsElsewhere(d, uses, err) })
		}
		return reason
	}
	err := s.workErrorLocked(j, uses, reason)
	elsewhere := d.markOutputsLocked(uses, err)
	for _, cb := range j.followers { // By the time that it runs, later work may have cleared the marks.
		cb.tellMarksLocked(cb.uses)
	}
	s.workFailedLocked(err, culprit{work: s.issued + 1, scope: j.scope})
	if elsewhere {
		d.runUnlocks(func() { markOutputsElsewhere(d, uses, err) })
	}
	return err
}

// failWithNoStream reports work for a nil stream to the device of its data, if it has any.
func failWithNoStream(j *job, uses []Use) error {
	for i := range uses {
		if x := uses[i].data; x != nil {
			err := &WorkError{Work: (&streamState{dev: x.dev}).describe(&j.work, 0, uses), Err: errNilStream}
			markOutputsElsewhere(nil, uses, err)
			x.dev.Record(err)
			return err
		}
	}
	return errNilStream
}

func (s *streamState) workErrorLocked(j *job, uses []Use, reason error) *WorkError {
	err := &WorkError{Work: s.describe(&j.work, j.launch, uses), Err: reason}
	switch e := reason.(type) { //nolint:errorlint // Only our own errors, unwrapped, mean a skip.
	case *skip:
		if err.Skipped, err.Err = true, e.mark.root(); s.isOthersContextLocked(err.Err, j.scope) {
			err.through = e.data.name()
		}
	case *TimeoutError:
		if !j.ranBadly && (s.ctx.Err() != nil || j.scope.hasEnded()) { // The context ended a wait for room or for the queue lock.
			err.Skipped, err.Err = true, s.contextEndedLocked(j.scope)
		}
	default:
		if reason == errContextEnded { //nolint:errorlint // It is ours, and never wrapped.
			err.Skipped, err.Err = true, s.contextEndedLocked(j.scope)
		}
	}
	return err
}
