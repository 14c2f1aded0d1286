package finalizer

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// Info describes a resource without keeping it alive.
type Info struct {
	Kind  string
	Label string
	Bytes int64
	pc    uintptr
}

// Site is the line that made the resource, as "pkg/file.go:41", or "".
func (i Info) Site() string { return rt.Line(i.pc) }

// String gives `buffer "kv-cache" (64 MiB, made at pkg/cache.go:41)`.
func (i Info) String() string {
	var details []string
	if i.Bytes > 0 {
		details = append(details, report.Size(i.Bytes))
	}
	if i.pc != 0 {
		details = append(details, "made at "+i.Site())
	}
	name := report.Short(report.Named(i.Kind, i.Label))
	if details == nil {
		return name
	}
	return name + " (" + strings.Join(details, ", ") + ")"
}

// Error is a failure to attach or release a resource.
type Error struct {
	Op       string
	Resource Info
	Err      error
}

func (e *Error) Error() string {
	e = report.OrZero(e)
	return report.Fit(e, fmt.Sprintf("%s %v: %s", report.Short(e.Op), e.Resource, report.Text(e.Err)))
}

func (e *Error) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *Error) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("op", e.Op), slog.String("kind", e.Resource.Kind),
		slog.String("label", e.Resource.Label), slog.String("site", e.Resource.Site()), slog.Any("cause", e.Err))
}

// StuckError is a wait for releases that its context ended. They go on.
type StuckError struct {
	Running []Info // their release functions have not returned; oldest first
	Queued  int    // waiting for a worker
	Held    []Info // from Shutdown: up to 8 that are retained or have children
	Err     error  // the context's
}

func (e *StuckError) Error() string {
	e = report.OrZero(e)
	lines := []string{"wait for releases: " + report.Text(e.Err)}
	for _, info := range e.Running {
		lines = append(lines, fmt.Sprint("still releasing ", info))
	}
	if e.Queued > 0 {
		lines = append(lines, fmt.Sprint(e.Queued, " more queued"))
	}
	for _, info := range e.Held {
		lines = append(lines, fmt.Sprint("still in use: ", info))
	}
	return strings.Join(report.First(lines, report.ListBytes), "\n  ")
}

func (e *StuckError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *StuckError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Int("running", len(e.Running)), slog.Int("queued", e.Queued))
}
