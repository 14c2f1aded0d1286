package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

// Error is a group's first failure. Every call returns it, or a refusal that wraps
// it, until [Group.Reset]. It matches a *stream.PoisonedError only if a device is
// poisoned.
type Error struct {
	Rank int
	// Step is the step that the failed work or callback was queued in. For a failure
	// that comes from outside the work, it is the rank's oldest step that had not been
	// seen to end. It is -1 before the first step.
	Step int
	// Suspects is for a device fault, which fails every rank on the device. It lists
	// those whose work may have caused it. Rank is the one furthest behind, or, if
	// there are none, a rank that lost its device.
	Suspects []int
	Err      error

	fault bool // A rank's device is poisoned.
}

func (e *Error) Error() string {
	e = report.OrZero(e)
	step := fmt.Sprintf("at step %d", e.Step)
	if e.Step < 0 {
		step = "before the first step"
	}
	what := fmt.Sprintf("rank %d failed %s", e.Rank, step)
	remedy := "load the state again, then call Reset; " + report.See("group-failed")
	if e.fault {
		remedy = "the group cannot be reset; " + report.See("group-failed")
	}
	switch timeout, timedOut := e.Err.(*TimeoutError); { //nolint:errorlint // Only this group's own counts.
	case timedOut:
		return fmt.Sprintf("group: %s: %s\n  load the state again, then call Reset; %s", what, timeout.describe(), report.See("group-timeout"))
	case !e.fault:
	case len(e.Suspects) == 0:
		what = fmt.Sprintf("rank %d lost its device %s, to work that is not the group's", e.Rank, step)
	case len(e.Suspects) == 1:
		what = fmt.Sprintf("rank %d failed, most likely %s", e.Rank, step)
	default:
		what = fmt.Sprintf("%s share a device that failed %s or later, and any of them may have caused it", ranks(e.Suspects), step)
	}
	return report.Fit(e, fmt.Sprintf("group: %s: %v\n  %s", what, e.Err, remedy))
}

// errFailed keeps stream.ResultOK false even when the cause was only news to the
// call that returned it.
var errFailed = report.New("the group failed")

func (e *Error) Unwrap() []error {
	if e == nil || e.Err == nil {
		return []error{errFailed}
	}
	return []error{e.Err, errFailed}
}

// LogValue implements [slog.LogValuer].
func (e *Error) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Int("rank", e.Rank), slog.Int("step", e.Step), slog.Any("cause", e.Err), slog.Any("suspects", e.Suspects))
}

// TimeoutError is a group's wait that reached its deadline or was cancelled.
type TimeoutError struct {
	Busy []int // the ranks that had not finished
	Err  error // the context's

	limit time.Duration // limit is 0 if the deadline was the context's.
}

func (e *TimeoutError) Error() string {
	return "group: " + e.describe() + "; " + report.See("group-timeout")
}

func (e *TimeoutError) describe() string {
	e = report.OrZero(e)
	text := report.Text(e.Err)
	if len(e.Busy) > 0 {
		text += " with " + ranks(e.Busy) + " still busy"
	}
	switch {
	case !errors.Is(e.Err, context.DeadlineExceeded):
		return text
	case e.limit == 0:
		return text + " (the context's deadline, which overrides " + timeoutVariable + ")"
	}
	return fmt.Sprintf("%s (after %v; set %s or the context's deadline to wait longer)", text, e.limit, timeoutVariable)
}

func (e *TimeoutError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *TimeoutError) LogValue() slog.Value {
	return report.Log(e, slog.Any("busy", report.OrZero(e).Busy))
}

// PlacementError is a rank that has nowhere to run.
type PlacementError struct {
	Rank    int
	Devices []string // the devices there are, by ordinal; nil if not known
	Err     error
}

func (e *PlacementError) Error() string {
	e = report.OrZero(e)
	text := fmt.Sprintf("group: place rank %d: %v", e.Rank, e.Err)
	for ordinal, name := range e.Devices {
		text += fmt.Sprintf("\n  device %d is %s", ordinal, report.Plain(name))
	}
	return report.Fit(e, text+"\n  "+report.See("placement"))
}

func (e *PlacementError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *PlacementError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Int("rank", e.Rank), slog.Any("devices", e.Devices), slog.Any("cause", e.Err))
}

// mostRanks is how many ranks an error's text lists.
const mostRanks = 32

// ranks gives "rank 1" or "ranks 0, 1 and 3".
func ranks(list []int) string {
	var names []string
	for _, rank := range list[:min(len(list), mostRanks)] {
		names = append(names, strconv.Itoa(rank))
	}
	if more := len(list) - len(names); more > 0 {
		names = append(names, strconv.Itoa(more)+" more")
	}
	last := len(names) - 1
	if last == 0 {
		return "rank " + names[0]
	}
	return "ranks " + strings.Join(names[:last], ", ") + " and " + names[last]
}
