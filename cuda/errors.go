package cuda

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// The errors of package stream, which this package returns as they are.
type (
	// SyncError is what a synchronization point found.
	SyncError = stream.SyncError
	// WorkError is work that failed or was skipped.
	WorkError = stream.WorkError
	// MarkedError is data whose contents are bad.
	MarkedError = stream.MarkedError
	// PoisonedError is a device's first fatal error, with its suspects.
	PoisonedError = stream.PoisonedError
	// TimeoutError is a wait that its context ended.
	TimeoutError = stream.TimeoutError
	// ClosedError is the use of something after it was closed.
	ClosedError = stream.ClosedError
	// MisuseError is a mistake in a call's arguments, found before the driver saw them.
	MisuseError = stream.MisuseError
)

// ResultOK reports whether the call that returned err did its own job, so that
// err, if any, is only news of something else. After a download, the data is good.
// After a stream's Sync, all its work succeeded; after a device's, all work did, but
// for any whose failure went to the [Handler].
func ResultOK(err error) bool { return stream.ResultOK(err) }

// ContextEnded reports whether ctx has ended and err holds nothing worse: only skipped work and
// waits that gave up. [errors.Is] cannot tell that, since it also finds the end of somebody
// else's context, which reaches other work through marked buffers.
func ContextEnded(ctx context.Context, err error) bool { return stream.ContextEnded(ctx, err) }

// Error is the failure of a call that does its work now.
type Error struct {
	Op   string // Op names the call and its subject, as in `load module "attention"`.
	Site string // Site is the caller's line. It is empty when blame is off.
	Err  error
}

func (e *Error) Error() string {
	e = report.OrZero(e)
	call := "cuda: " + e.Op
	if e.Site != "" {
		call += ", from " + e.Site
	}
	if module, ok := e.Err.(*ModuleError); ok && module != nil && module.Log != "" { //nolint:errorlint // A compiler's log stays whole.
		return report.Fit(e, call) + ": " + module.Error()
	}
	return report.Fit(e, call+": "+report.Text(e.Err))
}

func (e *Error) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *Error) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("op", e.Op), slog.String("site", e.Site), slog.Any("cause", e.Err))
}

// DriverError is a result code from the driver. It prints with no driver loaded.
// [errors.Is] matches it against a DriverError with the same Code.
type DriverError struct {
	Code int    // Code is a CUresult.
	Call string // Call is the driver's function.

	fatalTo uint64 // fatalTo is the id of the device that it killed, or 0.
	reason  string // reason comes from the driver's log.
}

// Name is the code's name in cuda.h, or "" if it is newer than this package.
func (e *DriverError) Name() string { return driver.Result(report.OrZero(e).Code).Name() }

func (e *DriverError) Error() string {
	e = report.OrZero(e)
	text := driver.Result(e.Code).String()
	if e.Code == int(driver.LaunchFailed) { // The name says nothing of the cause.
		text += ", as after a trap, or grid.sync() without Grid.Cooperative"
	}
	if e.reason != "" {
		text += "; the driver's log says: " + e.reason
	}
	return text
}

// ErrorCode is the code as a [PoisonedError]'s JSON keeps it, such as "CUresult 700".
func (e *DriverError) ErrorCode() string { return fmt.Sprint("CUresult ", report.OrZero(e).Code) }

// Is reports whether target is a DriverError with the same Code.
func (e *DriverError) Is(target error) bool {
	e = report.OrZero(e)
	other, ok := target.(*DriverError)
	return ok && other != nil && other.Code == e.Code
}

// LogValue implements [slog.LogValuer].
func (e *DriverError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Int("code", e.Code), slog.String("name", e.Name()), slog.String("call", e.Call))
}

// OutOfMemoryError is a lack of device or pinned memory. It is never fatal.
type OutOfMemoryError struct {
	Device int
	Pinned bool  // What ran out was the host's pinned memory.
	Bytes  int64 // Bytes is what was asked for, or 0 if that is not known.
	// Free and Total are the device's memory, or 0 if not known.
	Free, Total int64
	// Largest is up to five lines that made the most of what is live.
	Largest []Usage
	Err     error // Err is a *DriverError, or nil if the request exceeds the device.
}

// Usage is the live memory that one line of Go allocated.
type Usage struct {
	Site    string // Site is empty when blame is off.
	Label   string // Label is the label of one of the buffers.
	Buffers int
	Bytes   int64
}

func (e *OutOfMemoryError) Error() string {
	e = report.OrZero(e)
	var b strings.Builder
	if e.Pinned {
		fmt.Fprintf(&b, "out of pinned host memory for device %d", e.Device)
	} else {
		fmt.Fprintf(&b, "out of memory on device %d", e.Device)
	}
	if e.Bytes > 0 {
		b.WriteString(": asked for " + report.Exact(e.Bytes))
	}
	if e.Total > 0 {
		fmt.Fprintf(&b, ", with %s free of %s", report.Size(e.Free), report.Size(e.Total))
	}
	for _, u := range e.Largest {
		fmt.Fprintf(&b, "\n  %s live in %s", report.Size(u.Bytes), report.Count(u.Buffers, "buffer"))
		if u.Label != "" {
			b.WriteString(" " + report.Short(report.Named("such as", u.Label)))
		}
		if u.Site != "" {
			b.WriteString(", made at " + u.Site)
		}
	}
	return b.String() + "\n  ask for less, or close buffers sooner; " + report.See("out-of-memory")
}

func (e *OutOfMemoryError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *OutOfMemoryError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Int("device", e.Device), slog.Bool("pinned", e.Pinned),
		slog.Int64("bytes", e.Bytes), slog.Int64("free", e.Free), slog.Int64("total", e.Total))
}

// UnsupportedError is something that this platform, driver or device cannot do.
// It matches [errors.ErrUnsupported].
type UnsupportedError struct {
	Feature string
	Needs   string // Needs says what is lacking, such as "a driver for CUDA 12.4 or later", if that is known.
	Err     error  // Err is the cause, or nil.
}

func (e *UnsupportedError) Error() string {
	e = report.OrZero(e)
	text := "unsupported: " + e.Feature
	if e.Needs != "" {
		text += " needs " + e.Needs
	} else if e.Err != nil {
		text += ": " + report.Text(e.Err)
	}
	return report.Fit(e, text+"; "+report.See("unsupported"))
}

// Is reports whether target is [errors.ErrUnsupported].
func (e *UnsupportedError) Is(target error) bool { return target == errors.ErrUnsupported }

func (e *UnsupportedError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *UnsupportedError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("feature", e.Feature), slog.String("needs", e.Needs))
}

func (d *device) lacks(what string, f driver.Feature) error { return d.predates(what, f.Since()) }

func (d *device) predates(what string, version int) error {
	return &UnsupportedError{Feature: what, Needs: fmt.Sprintf("a driver for CUDA %s or later, and this one is %s",
		driver.VersionString(version), driver.VersionString(d.drv.Info().Version))}
}

func misuse(format string, args ...any) error {
	return &MisuseError{Reason: fmt.Sprintf(format, args...)}
}

// isNil is the mistake of passing a nil or zero handle.
func isNil(what string) error { return misuse("the %s is nil", what) }
