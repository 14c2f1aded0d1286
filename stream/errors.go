package stream

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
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

	read, ofDevice bool // The error comes from a read, or from a call on the device.
}

func (e *SyncError) Error() string {
	e = report.OrZero(e)
	var lines []string
	if e.Result != nil {
		lines = append(lines, report.Text(e.Result))
	}
	prefix := ""
	if e.read {
		prefix = "other work: "
	}
	lines = slices.Concat(lines, report.Lines(prefix, e.Work), report.Lines("deferred: ", e.Deferred))
	return report.Fit(e, strings.Join(report.First(lines, report.ListBytes), "\n"))
}

func (e *SyncError) Unwrap() []error {
	e = report.OrZero(e)
	errs := make([]error, 0, 1+len(e.Work)+len(e.Deferred))
	if e.Result != nil {
		errs = append(errs, e.Result)
	}
	return append(append(errs, e.Work...), e.Deferred...)
}

// LogValue implements [slog.LogValuer].
func (e *SyncError) LogValue() slog.Value {
	e = report.OrZero(e)
	var attrs []slog.Attr
	if e.Result != nil {
		attrs = append(attrs, slog.Any("result", e.Result))
	}
	return report.Log(e, append(attrs, report.List("work", e.Work), report.List("deferred", e.Deferred))...)
}

// ResultOK reports whether the call that returned err did its own job, so that
// err, if any, is only news of something else. After a read, the data is good.
// After a stream's Sync, all its work succeeded; after a device's, all work did, but
// for any whose failure went to the handler.
func ResultOK(err error) bool { return !isBad(report.Safe(err)) }

func isBad(err error) bool {
	switch e := err.(type) { //nolint:errorlint // Every branch of the tree has to be good.
	case nil:
		return false
	case *SyncError:
		return e == nil || e.Result != nil || !e.read && len(e.Work) > 0 || e.ofDevice && slices.ContainsFunc(e.Deferred, mayBeWork)
	case *WorkError, *MarkedError: // Its cause may be the SyncError of some other call.
		return true
	}
	causes := report.Causes(err)
	return len(causes) == 0 || slices.ContainsFunc(causes, isBad)
}

// mayBeWork is true of what a closed stream leaves behind.
func mayBeWork(err error) bool {
	switch err.(type) { //nolint:errorlint // It is as it was recorded.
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
	// upstream of it, or the end of its stream's context or its handle's.
	Skipped bool
	Err     error

	origin  *WorkError // The origin is the late failure that spoiled the work, if one did.
	through string     // The end of another's context reached the work through this data.
}

func (e *WorkError) Error() string {
	e = report.OrZero(e)
	if ended, ok := e.Err.(*contextEnded); ok && e.through != "" { //nolint:errorlint // It is ours, and never wrapped.
		return report.Fit(e, fmt.Sprintf("%v: skipped after %s", e.Work, ended.through(e.through)))
	}
	if e.Skipped {
		return report.Fit(e, fmt.Sprintf("%v: skipped after %v", e.Work, e.Err))
	}
	return report.Fit(e, fmt.Sprintf("%v: %v", e.Work, e.Err))
}

func (e *WorkError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *WorkError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Any("work", e.Work), slog.Bool("skipped", e.Skipped), slog.Any("cause", e.Err))
}

// root is the failure that skipped or spoiled work goes back to. It is a pointer of
// ours, so it can be compared.
func (e *WorkError) root() error {
	switch {
	case e.Skipped:
		return e.Err
	case e.origin != nil:
		return e.origin
	}
	return e
}

// MarkedError is data whose contents are bad, because work that should have
// written them did not.
type MarkedError struct {
	Data string // Data names the data, as in `buffer "logits"`.
	Mark *WorkError
}

func (e *MarkedError) Error() string {
	e = report.OrZero(e)
	return report.Fit(e, fmt.Sprintf("%s holds no good data: %v", e.Data, e.Unwrap()))
}

func (e *MarkedError) Unwrap() error {
	if e == nil || e.Mark == nil {
		return nil
	}
	return e.Mark
}

// LogValue implements [slog.LogValuer].
func (e *MarkedError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("data", e.Data), slog.Any("mark", e.Unwrap()))
}

// ClosedError is the use of something after it was closed.
type ClosedError struct {
	What string // What names what was closed, as in `stream "decode"`.
}

func (e *ClosedError) Error() string { return report.Fit(e, report.OrZero(e).What+" is closed") }

// LogValue implements [slog.LogValuer].
func (e *ClosedError) LogValue() slog.Value {
	return report.Log(e, slog.String("what", report.OrZero(e).What))
}

// TimeoutError is a wait that its context ended, by deadline or cancellation.
// Nothing was drained, and the work goes on.
type TimeoutError struct {
	For     string    // For names what was waited for, as in `stream "decode"`.
	Running *Entry    // Running is the oldest work or callback there that was not seen to end, if it is known.
	Since   time.Time // Running was first seen at the head of its stream at this time.
	Sources []string  // The stream was watching these sources.
	Err     error     // Err matches the context's error.

	after time.Duration // The wait ended this long after Since.
}

func (e *TimeoutError) Error() string {
	e = report.OrZero(e)
	text := fmt.Sprintf("wait for %s: %v", e.For, e.Err)
	if e.Running != nil {
		line := fmt.Sprintf("still running: %v, for %v (since %s)", e.Running, e.after.Round(100*time.Microsecond), e.Since.Format("15:04:05.000"))
		text += "\n  " + strings.Join(e.Running.withPieces(line, stampEvery), "\n  ")
	}
	if len(e.Sources) > 0 {
		names := make([]string, len(e.Sources))
		for i, name := range e.Sources {
			names[i] = report.Named("source", name)
		}
		text += "\n  it may be waiting on " + report.Names(names, ", ")
	}
	return report.Fit(e, text)
}

func (e *TimeoutError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *TimeoutError) LogValue() slog.Value {
	if e = report.OrZero(e); e.Running == nil {
		return report.Log(e, slog.String("for", e.For))
	}
	return report.Log(e, slog.String("for", e.For), slog.Any("running", *e.Running), slog.Time("since", e.Since))
}

// MisuseError is a mistake in a call's arguments, found before the backend saw them.
type MisuseError struct {
	Reason string
}

func (e *MisuseError) Error() string { return report.Fit(e, report.OrZero(e).Reason) }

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
	errCycle      = misuse("it would wait for itself: the caller is code that this wait depends on, such as work that is being queued, " +
		"a callback, a source, a release or the error handler")
)

// waitError explains the error of a wait.Cond that was waiting for what.
func waitError(what string, err error) error {
	switch err {
	case nil:
		return nil
	case wait.ErrCycle: //nolint:errorlint // It comes straight from the wait.
		return errCycle
	}
	return &TimeoutError{For: what, Err: err}
}
