package stream

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/sink"
)

// SyncError is what a synchronization point found. Its fields keep three cases
// apart; [errors.Is] and [errors.As] look through all of them.
type SyncError struct {
	// Result is why this call's own result is bad: the data read was marked, the
	// read failed, or the device is poisoned.
	Result error
	// Work is the failures of work on the stream, oldest first; from a device, on
	// all its streams. For a read, that is other work.
	Work []error
	// Deferred is the failures with no owner: cleanups, and what closed or
	// collected streams left behind.
	Deferred []error

	read, barrier bool // from a read; from a device
}

func (e *SyncError) Error() string {
	var lines []string
	if e.Result != nil {
		lines = append(lines, e.Result.Error())
	}
	prefix := ""
	if e.read {
		prefix = "other work: "
	}
	lines = append(lines, report.Lines(prefix, e.Work)...)
	return strings.Join(append(lines, report.Lines("deferred: ", e.Deferred)...), "\n")
}

func (e *SyncError) Unwrap() []error {
	errs := make([]error, 0, 1+len(e.Work)+len(e.Deferred))
	if e.Result != nil {
		errs = append(errs, e.Result)
	}
	return append(append(errs, e.Work...), e.Deferred...)
}

// LogValue implements [slog.LogValuer].
func (e *SyncError) LogValue() slog.Value {
	attrs := []slog.Attr{report.List("work", e.Work), report.List("deferred", e.Deferred)}
	if e.Result != nil {
		attrs = append(attrs, slog.Any("result", e.Result))
	}
	return report.Log(e, attrs...)
}

// ResultOK reports whether the call that returned err did its own job, so that
// err, if any, is only news of something else. After a read, the data is good.
// After a stream's Sync, all its work succeeded; after a device's, all work did, but
// for any whose failure went to the handler.
func ResultOK(err error) bool {
	switch e := err.(type) { //nolint:errorlint // every branch of the tree has to be good
	case nil:
		return true
	case *SyncError:
		return e.Result == nil && (e.read || len(e.Work) == 0) && (!e.barrier || !slices.ContainsFunc(e.Deferred, mayBeWork))
	case *WorkError, *MarkedError: // its cause may be the SyncError of some other call
		return false
	case interface{ Unwrap() error }:
		return e.Unwrap() != nil && ResultOK(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			if !ResultOK(inner) {
				return false
			}
		}
		return len(e.Unwrap()) > 0
	}
	return false
}

// mayBeWork is true of what a closed stream leaves behind.
func mayBeWork(err error) bool {
	switch err.(type) { //nolint:errorlint // as it was recorded
	case *WorkError, *sink.OverflowError:
		return true
	}
	return false
}

// WorkError is work that failed or did not run. It is also the mark on whatever
// that work should have written.
type WorkError struct {
	Work Entry
	// Skipped is true if the work did not run because of Err: the first failure
	// upstream of it, or the end of its stream's context.
	Skipped bool
	Err     error
}

func (e *WorkError) Error() string {
	if e.Skipped {
		return fmt.Sprintf("%v: skipped after %v", e.Work, e.Err)
	}
	return fmt.Sprintf("%v: %v", e.Work, e.Err)
}

func (e *WorkError) Unwrap() error { return e.Err }

// LogValue implements [slog.LogValuer].
func (e *WorkError) LogValue() slog.Value {
	return report.Log(e, slog.Any("work", e.Work), slog.Bool("skipped", e.Skipped), slog.Any("cause", e.Err))
}

// root is the failure that a chain of skipped work goes back to. It is a
// pointer of ours, so it can be compared.
func (e *WorkError) root() error {
	if e.Skipped {
		return e.Err
	}
	return e
}

// MarkedError is data whose contents are bad, because work that should have
// written them did not.
type MarkedError struct {
	Data string // such as `buffer "logits"`
	Mark *WorkError
}

func (e *MarkedError) Error() string { return fmt.Sprintf("%s holds no good data: %v", e.Data, e.Mark) }

func (e *MarkedError) Unwrap() error { return e.Mark }

// LogValue implements [slog.LogValuer].
func (e *MarkedError) LogValue() slog.Value {
	return report.Log(e, slog.String("data", e.Data), slog.Any("mark", e.Mark))
}

// ClosedError is the use of something after it was closed.
type ClosedError struct {
	What string // such as `stream "decode"`
}

func (e *ClosedError) Error() string { return e.What + " is closed" }

// LogValue implements [slog.LogValuer].
func (e *ClosedError) LogValue() slog.Value { return report.Log(e, slog.String("what", e.What)) }

// TimeoutError is a wait that its context ended, by deadline or cancellation.
// Nothing was drained, and the work goes on.
type TimeoutError struct {
	For     string    // what was waited for, such as `stream "decode"`
	Running *Entry    // its oldest unfinished work or callback, if known
	Since   time.Time // when that was first seen at the head of its stream
	Sources []string  // the names of the stream's watched sources
	Err     error     // matches the context's error

	after time.Duration // from Since to the end of the wait
}

func (e *TimeoutError) Error() string {
	text := fmt.Sprintf("wait for %s: %v", e.For, e.Err)
	if e.Running != nil {
		text += fmt.Sprintf("\n  still running: %v, for %v (since %s)",
			e.Running, e.after.Round(100*time.Microsecond), e.Since.Format("15:04:05.000"))
	}
	if len(e.Sources) > 0 {
		text += "\n  it may be waiting on " + strings.Join(e.Sources, ", ")
	}
	return text
}

func (e *TimeoutError) Unwrap() error { return e.Err }

// LogValue implements [slog.LogValuer].
func (e *TimeoutError) LogValue() slog.Value {
	if e.Running == nil {
		return report.Log(e, slog.String("for", e.For))
	}
	return report.Log(e, slog.String("for", e.For), slog.Any("running", *e.Running), slog.Time("since", e.Since))
}

// MisuseError is a mistake in a call's arguments, found before the backend saw them.
type MisuseError struct {
	Reason string
}

func (e *MisuseError) Error() string { return e.Reason }

// LogValue implements [slog.LogValuer].
func (e *MisuseError) LogValue() slog.Value { return report.Log(e) }

func misuse(format string, args ...any) error {
	return &MisuseError{Reason: fmt.Sprintf(format, args...)}
}

var (
	errNilStream  = misuse("the stream is nil or was not made by a device")
	errNilDevice  = misuse("the device is nil or was not made by NewDevice")
	errNilData    = misuse("the data is nil or was not made by a device")
	errNilPoint   = misuse("the point is nil or was not made by a stream")
	errNilContext = misuse("the context is nil")
	errNilFunc    = misuse("its function is nil")
	errReentered  = misuse("called from inside work that is being queued, which would wait for itself")
)
