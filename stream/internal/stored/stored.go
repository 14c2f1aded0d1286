// Package stored is the format of a PoisonedError as JSON. Other processes and later releases read
// it, so it has types of its own, which a change to the public ones leaves alone.
package stored

import (
	"errors"
	"log/slog"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

// Version changes only if an older reader would get something wrong. A new field does not change it.
const Version = 1

// Fault is the whole record.
type Fault struct {
	Version  int      `json:"version"`
	Text     string   `json:"text"`
	Device   string   `json:"device"`
	Cause    *Error   `json:"cause"`
	Likely   bool     `json:"likely"`
	Exact    bool     `json:"exact"`
	Evidence *Error   `json:"evidence,omitempty"`
	Suspects []*Entry `json:"suspects,omitempty"`
}

// Entry is a suspect or a piece. Lists hold pointers, since a growing list of whole entries would be copied many times as it is read.
type Entry struct {
	Op        string    `json:"op"`
	Name      string    `json:"name,omitempty"`
	Label     string    `json:"label,omitempty"`
	Stream    string    `json:"stream,omitempty"`
	Launch    uint64    `json:"launch,omitempty"`
	Blocks    [3]uint32 `json:"blocks,omitzero"`
	Threads   [3]uint32 `json:"threads,omitzero"`
	Buffers   []string  `json:"buffers,omitempty"`
	Site      string    `json:"site,omitempty"`
	Pieces    []*Entry  `json:"pieces,omitempty"`
	Arguments []string  `json:"arguments,omitempty"`
	Evidence  *Error    `json:"evidence,omitempty"`
}

// Error is what is left of an error of any type.
type Error struct {
	Text string `json:"text"`
	Code string `json:"code,omitempty"`
}

type coded interface{ ErrorCode() string }

// Keep gives what can be stored of err, or nil.
func Keep(err error) *Error {
	if err == nil {
		return nil
	}
	kept := &Error{Text: report.Text(err)}
	_ = report.Call(func() error { // One that panics has no code.
		if c := coded(nil); errors.As(err, &c) {
			kept.Code = c.ErrorCode()
		}
		return nil
	})
	return kept
}

// OrNil keeps a nil pointer from passing for an error.
func (e *Error) OrNil() error {
	if e == nil {
		return nil
	}
	return e
}

func (e *Error) Error() string { return report.Fit(e, Printable(e.Text)) }

// ErrorCode lets the error be stored again.
func (e *Error) ErrorCode() string { return e.Code }

// LogValue implements [slog.LogValuer].
func (e *Error) LogValue() slog.Value { return report.Log(e, slog.String("code", e.Code)) }

// Is matches any error with the same code.
func (e *Error) Is(target error) bool {
	c, ok := target.(coded)
	return ok && e.Code != "" && c.ErrorCode() == e.Code
}

// Printable keeps text from a file from steering a terminal. Its later lines are indented, so
// none can pass for a record of its own in a log.
func Printable(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if lines[i] = report.Plain(line); i > 0 && !strings.HasPrefix(lines[i], " ") {
			lines[i] = "  " + lines[i]
		}
	}
	return strings.Join(lines, "\n")
}
