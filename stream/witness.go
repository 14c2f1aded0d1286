package stream

import "github.com/gpusink/gpusink/internal/report"

// Witness is a [Resource] that knows more of one piece of work than its queue does, such as
// memory that a kernel writes when one of its own checks fails. Like a Resource's, its methods
// are called with the device's lock held: they must not wait or call this package.
type Witness interface {
	Resource
	// Failure is asked once, after the work has ended or the device has died. An error fails
	// that piece of work alone, as one made by [Failed] does.
	Failure() error
	// Examine is asked about unfinished work when the device dies of fault, and with a nil
	// fault when a timeout names the work. It may fill in the entry's Pieces, Arguments and
	// Evidence. It reports whether the evidence points to this work; if it does for any, no other is a suspect.
	Examine(e *Entry, fault error) (fits bool)
}

// Witnessed is [Hold] for a witness. A piece of work has one at most: the last that it names.
func Witnessed(w Witness) Use { return Use{resource: w, mode: witnessed} }

// concludeOldestLocked takes what the backend and the witness say of the oldest entry, which has ended.
func (s *streamState) concludeOldestLocked(e *entry) {
	causes := [2]error{1: e.cause}
	if e.isMarkedLocked() {
		causes[1] = nil // A backend fails what follows a failure too, which is no news.
	}
	if e.witness != nil {
		if failed := report.Call(func() error { causes[0] = report.NotNil(e.witness.Failure()); return nil }); failed != nil {
			causes[0] = failed
		}
	}
	for _, cause := range causes {
		switch {
		case cause == nil:
		case !e.isMarkedLocked() && s.dev.dead == nil:
			s.failOldestLocked(cause)
		default: // Its outputs are bad already, but this is a failure of its own.
			s.workFailedLocked(&WorkError{Work: s.describeLocked(e), Err: cause}, culprit{work: s.done + 1, scope: e.scope})
		}
	}
}

// isMarkedLocked reports whether a further failure of the entry has nothing left to mark.
// [Stream.Fail] spares an allocation, which can still fail by itself.
func (e *entry) isMarkedLocked() bool { return e.failed && !e.spared }

// examineLocked describes unfinished work, with whatever its witness adds.
func (s *streamState) examineLocked(e *entry, fault error) (described Entry, fits bool) {
	described = s.describeLocked(e)
	if e.witness != nil {
		// A witness that panics knows nothing.
		_ = report.Call(func() error { fits = e.witness.Examine(&described, fault); return nil })
		described.Evidence = report.NotNil(described.Evidence)
	}
	return described, fits
}
