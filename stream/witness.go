package stream

import "github.com/gpusink/gpusink/internal/report"

// Witness is a [Resource] that knows more of some work than its queue does, such as
// memory that a kernel writes when one of its own checks fails. Like a Resource's, its methods
// are called with the device's lock held: they must not wait or call this package.
type Witness interface {
	Resource
	// Failure is asked once, just before the work counts as ended. An error fails
	// that work alone, as one made by [Failed] does.
	Failure() error
	// Examine is asked about unfinished work when the device dies of fault, and with a nil
	// fault when a timeout names the work. It may fill in the entry's Pieces, Arguments and
	// Evidence. It reports whether the evidence points to this work; if it does for any, no other is a suspect.
	Examine(e *Entry, fault error) (fits bool)
}

// Witnessed is [Hold] for a witness. Work has one at most: the last that it names.
func Witnessed(w Witness) Use { return Use{resource: w, kind: witnessed} }

// concludeOldestLocked takes what the witness and the backend say of the oldest entry, which has ended.
func (jn *journal) concludeOldestLocked() {
	s, e := jn.Stream, jn.oldest()
	causes := [2]error{1: e.more.cause}
	if e.isMarked() {
		causes[1] = nil // A backend fails what follows a failure too, which is no news.
	}
	if witness := e.more.witness; witness != nil {
		if failed := report.Call(func() error { causes[0] = report.NotNil(witness.Failure()); return nil }); failed != nil {
			causes[0] = failed
		}
	}
	for _, cause := range causes {
		switch {
		case cause == nil:
		case !e.isMarked() && s.dev.dead == nil:
			f := lateFailure{stream: s, upTo: jn.Retired + 1, cause: cause}
			if e.work.Vital {
				f.upTo = jn.entered()
			}
			f.propagateLocked()
			if e.work.Vital {
				s.broken = f.origin
			}
		default: // The outputs are bad already, but this is a failure of the work's own.
			s.failures.addLocked(&WorkError{Work: s.describeEntry(e), Err: cause}, place{work: jn.Retired + 1, clock: e.clock, scope: e.scope})
		}
	}
}

// isMarked reports whether a further failure of the entry has nothing left to mark.
// [Stream.Fail] spares an allocation, which can still fail by itself.
func (e *entry) isMarked() bool { return e.failed && !e.spared }

// examineLocked describes unfinished work, with whatever its witness adds.
func (s *streamState) examineLocked(e *entry, fault error) (described Entry, fits bool) {
	described = s.describeEntry(e)
	if witness := e.rare().witness; witness != nil {
		// A witness that panics knows nothing.
		_ = report.Call(func() error { fits = witness.Examine(&described, fault); return nil })
		described.Evidence = report.NotNil(described.Evidence)
	}
	return described, fits
}
