// Package testkit is what cudatest and streamtest share: the verdict at the end of a
// test, and the sweep that fails each call in turn.
package testkit

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Patience turns a hang into a failure.
const Patience = time.Minute

// Ending is what was found when a rig was taken down.
type Ending struct {
	Undelivered []error
	Problems    []string
	Stuck       bool // Work or a release would not end.
	Poisoned    bool
}

// Complain adds a problem.
func (e *Ending) Complain(format string, args ...any) {
	e.Problems = append(e.Problems, fmt.Sprintf(format, args...))
}

// Take sorts what a synchronization point returned. The fatal error is judged apart.
func (e *Ending) Take(err error) {
	found, ok := err.(*stream.SyncError) //nolint:errorlint // A failure inside it may be of any type.
	switch {
	case ok:
		if _, fatal := found.Result.(*stream.PoisonedError); found.Result != nil && !fatal { //nolint:errorlint // Only the bare one is.
			e.Undelivered = append(e.Undelivered, found.Result)
		}
		e.Undelivered = slices.Concat(e.Undelivered, found.Work, found.Deferred)
	case errors.As(err, new(*stream.TimeoutError)):
		e.StillBusy(err)
	case err != nil && !errors.As(err, new(*stream.PoisonedError)):
		e.Undelivered = append(e.Undelivered, err)
	}
}

// TakeSync is Take for a device's Sync. It reports whether the device was still open.
func (e *Ending) TakeSync(err error) (open bool) {
	if _, shutDown := err.(*stream.ClosedError); shutDown { //nolint:errorlint // Only the bare one is the device's.
		return false
	}
	e.Take(err)
	return true
}

// StillBusy takes the error of a wait that did not end.
func (e *Ending) StillBusy(err error) {
	if !e.Stuck {
		e.Complain("still busy at the end of the test: %v", err)
	}
	e.Stuck = true
}

// Leaked adds the descriptions of resources that nobody closed.
func (e *Ending) Leaked(resources []string) {
	var leaks []error
	for _, r := range resources {
		leaks = append(leaks, errors.New(r))
	}
	e.Problems = append(e.Problems, slices.Sorted(slices.Values(report.Lines("leaked: ", leaks)))...)
}

// Report fails the test for each finding, in the name of a kit.
func (e *Ending) Report(t testing.TB, kit string) {
	t.Helper()
	for _, err := range e.Undelivered {
		t.Errorf("%s: undelivered: %v", kit, err)
	}
	for _, problem := range e.Problems {
		t.Errorf("%s: %s", kit, problem)
	}
}

// Run calls fn and then end, even if fn panics or ends the test.
func Run(fn func() error, end func() *Ending) (e *Ending, err error) {
	defer func() {
		recovered := recover()
		if e = end(); recovered != nil {
			err = report.Panic(recovered)
			e.Complain("%v\n%s", err, debug.Stack())
		}
	}()
	return nil, fn()
}

// Until polls for something that has no signal.
func Until(ctx context.Context, done func() bool) error {
	for pause := 50 * time.Microsecond; !done(); pause = min(2*pause, 5*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
