package stream

import (
	"cmp"
	"context"
	"slices"
)

// failUnlocks turns the reason that a job did not run into its error, marks its outputs
// and records it.
func (j *job) failUnlocks(uses []Use, reason error) error {
	s, d := j.stream, j.stream.dev
	elsewhere := slices.ContainsFunc(uses, func(u Use) bool { return u.isOutput() && u.data.dev != d })
	if d.isDeadLocked(reason) && !elsewhere { // Nothing reads clean on a poisoned device, so only another device's data needs a mark.
		return reason
	}
	err := j.errorLocked(uses, reason)
	for _, u := range uses {
		if u.isOutput() && u.data.dev == d {
			u.data.ranges.SetMark(u.of, err)
		}
	}
	if !d.isDeadLocked(reason) {
		for _, cb := range j.trailing { // By the time that it runs, later work may have cleared the marks.
			cb.tellMarksLocked()
		}
		s.failures.addLocked(err, s.placeNowLocked(s.journal.issued+1, j.scope))
		reason = err
	}
	if elsewhere {
		d.runUnlocks(func() { markOutputsElsewhere(d, uses, err) })
	}
	return reason
}

// failWithNoStream reports work for a nil stream to the device of its data, if it has any.
func (j *job) failWithNoStream(uses []Use) error {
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

func (j *job) errorLocked(uses []Use, reason error) *WorkError {
	err := &WorkError{Work: j.stream.describe(&j.work, j.launch, uses), Err: reason}
	if j.ranBadly {
		return err
	}
	if timedOut(reason) { // A context ended a wait, as for room or for the queue lock.
		if r := j.rank; r != nil && r.halted { // The step may have ended since.
			reason = halted{context.Cause(r.until)}
		}
		reason = cmp.Or(j.cancelledLocked(), reason)
	}
	switch e := reason.(type) { //nolint:errorlint // Only our own errors, unwrapped, mean a skip.
	case *MarkedError:
		err.Skipped, err.Err = true, e.Mark.root()
		if ended, ok := err.Err.(*contextEnded); ok && !ended.isOf(j) { //nolint:errorlint // It is ours, and never wrapped.
			err.through = e.Data
		}
	case *contextEnded:
		err.Skipped, err.Err = true, e
	case halted:
		err.Skipped, err.Err = true, e.error
	}
	return err
}
