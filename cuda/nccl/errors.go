package nccl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/report"
)

// Error is a failure of NCCL, a timeout or a mistake. A timeout, NCCL's own
// included, matches [context.DeadlineExceeded].
type Error struct {
	Op   string // what was attempted: "all-reduce as rank 0 of 2"
	Code int    // an ncclResult_t; 0 if the failure is Err
	// Message is NCCL's last, when Code is not 0. NCCL keeps one for the whole
	// process, so it may be about an earlier failure.
	Message string
	Err     error
}

var codes = [...]struct{ name, text string }{
	1: {"ncclUnhandledCudaError", "a CUDA call failed"},
	2: {"ncclSystemError", "a system call failed"},
	3: {"ncclInternalError", "an internal check failed"},
	4: {"ncclInvalidArgument", "invalid argument"},
	5: {"ncclInvalidUsage", "invalid usage"},
	6: {"ncclRemoteError", "a peer exited or the network failed"},
	7: {"ncclInProgress", "an earlier call is still in progress"},
	8: {"ncclTimeout", "it timed out"},
}

func (e *Error) Error() string {
	e = report.OrZero(e)
	var cause string
	switch {
	case e.Code == 0:
		cause = fmt.Sprint(e.Err)
	case e.Code > 0 && e.Code < len(codes):
		cause = fmt.Sprintf("%s (%s, %d)", codes[e.Code].text, codes[e.Code].name, e.Code)
	default:
		cause = fmt.Sprintf("unknown NCCL result %d", e.Code)
	}
	if e.Message != "" {
		cause += "\n  NCCL's last message: " + report.Plain(e.Message)
	}
	anchor := "nccl-failure"
	if errors.Is(report.Safe(e.Unwrap()), context.DeadlineExceeded) {
		anchor = "group-timeout"
	}
	return report.Fit(e, fmt.Sprintf("nccl: %s: %s\n  %s", report.Short(e.Op), cause, report.See(anchor)))
}

func (e *Error) Unwrap() error {
	if e = report.OrZero(e); e.Err == nil && e.Code == int(timedOut) {
		return context.DeadlineExceeded
	}
	return e.Err
}

// LogValue implements [slog.LogValuer].
func (e *Error) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("op", e.Op), slog.Int("code", e.Code), slog.String("message", e.Message))
}

func coded(lib library, op string, r result) *Error {
	message := strings.TrimSpace(lib.lastError())
	if r != invalidUsage && strings.Contains(message, "not in a group call") { // from endGroups
		message = ""
	}
	return &Error{Op: op, Code: int(r), Message: message}
}

func misuse(format string, args ...any) error {
	return &cuda.MisuseError{Reason: fmt.Sprintf(format, args...)}
}

func stalled(limit time.Duration) error {
	return report.Errorf("%w: no progress for %v, so a peer may not have made this call; "+
		"set GPUSINK_TIMEOUT or nccl.Timeout to wait longer", context.DeadlineExceeded, limit)
}

// LibraryError says that no usable NCCL was found.
type LibraryError struct {
	Tried []string // each path or bare name, in order

	reasons []string // one for each of Tried
	pinned  bool
}

func (e *LibraryError) Error() string {
	e = report.OrZero(e)
	lines := []string{"nccl: the NCCL library could not be loaded"}
	for i, path := range e.Tried {
		line := "tried " + report.Plain(path)
		if i < len(e.reasons) {
			line += ": " + report.Plain(e.reasons[i])
		}
		lines = append(lines, line)
	}
	lines = report.First(lines, report.ListBytes)
	remedy := "install NCCL 2.14 or later, or set " + libraryVariable + " to its path"
	if e.pinned {
		remedy = libraryVariable + " is set, so nothing else was tried"
	}
	return strings.Join(append(lines, remedy, report.See("nccl-library-not-found")), "\n  ")
}

// LogValue implements [slog.LogValuer].
func (e *LibraryError) LogValue() slog.Value {
	return report.Log(e, slog.Any("tried", report.OrZero(e).Tried))
}
