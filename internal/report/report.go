// Package report holds the wording that gpusink's errors share.
package report

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"strconv"
	"strings"
)

// Lines gives one line for each distinct error, in order of first appearance,
// with repeats folded into a count.
func Lines(prefix string, errs []error) []string {
	var lines []string
	counts := make(map[string]int, len(errs))
	for _, err := range errs {
		text := fmt.Sprint(err) // survives a nil pointer inside err
		if counts[text]++; counts[text] == 1 {
			lines = append(lines, text)
		}
	}
	for i, text := range lines {
		lines[i] = prefix + text
		if n := counts[text]; n > 1 {
			lines[i] += fmt.Sprintf(" (%d times)", n)
		}
	}
	return lines
}

// Size gives a byte count for people: "64 MiB", "1.5 KiB", "12 bytes".
func Size(bytes int64) string {
	if bytes == 1 {
		return "1 byte"
	}
	if bytes < 1024 {
		return fmt.Sprintf("%d bytes", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + "KMGTPE"[unit:unit+1] + "iB"
}

// Exact gives a byte count in plain digits, and for people too when it is large.
func Exact(bytes int64) string {
	if bytes < 1024 {
		return Size(bytes)
	}
	return fmt.Sprintf("%d bytes (%s)", bytes, Size(bytes))
}

// Named gives `buffer "weights"`, or just the kind when there is no label.
func Named(kind, label string) string {
	if label == "" {
		return kind
	}
	return kind + " " + strconv.Quote(label)
}

// Count gives "1 kernel" or "3 kernels".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// See points at a heading of the troubleshooting page.
func See(anchor string) string { return "see gpusink/docs/troubleshooting.md#" + anchor }

// Log gives an error's text and attrs as a group, without the empty strings.
func Log(err error, attrs ...slog.Attr) slog.Value {
	kept := []slog.Attr{slog.String("msg", err.Error())}
	for _, a := range attrs {
		if a.Value.Kind() != slog.KindString || a.Value.String() != "" {
			kept = append(kept, a)
		}
	}
	return slog.GroupValue(kept...)
}

// List gives errs as a group keyed by position.
func List(key string, errs []error) slog.Attr {
	attrs := make([]slog.Attr, len(errs))
	for i, err := range errs {
		attrs[i] = slog.Any(strconv.Itoa(i), err)
	}
	return slog.Attr{Key: key, Value: slog.GroupValue(attrs...)}
}

// panicError keeps a panic's text, not its value, which might hold a resource.
type panicError struct {
	text  string
	stack string
	cause error
}

// Panic turns what recover returned into an error. Call it from the deferred
// function; nil means that the goroutine is exiting.
func Panic(recovered any) error {
	if recovered == nil {
		return &panicError{text: "the function ended its goroutine (runtime.Goexit)", stack: string(debug.Stack())}
	}
	e := &panicError{text: fmt.Sprint("panic: ", recovered), stack: string(debug.Stack())}
	// Not assigned directly: a failed assertion's nil still points at the value.
	if cause, ok := recovered.(error); ok {
		e.cause = cause
	}
	return e
}

func (e *panicError) Error() string        { return e.text }
func (e *panicError) Unwrap() error        { return e.cause }
func (e *panicError) LogValue() slog.Value { return Log(e, slog.String("stack", e.stack)) }

// Guard runs fn and gives its error, or its panic or Goexit as an error, to
// done. After a Goexit, exiting is true and Guard does not return.
func Guard(fn func() error, done func(err error, exiting bool)) {
	var err error
	returned := false
	defer func() {
		if returned {
			done(err, false)
			return
		}
		recovered := recover()
		done(Panic(recovered), recovered == nil)
	}()
	err = fn()
	returned = true
}

// Call runs fn and returns its error, or its panic as an error.
func Call(fn func() error) (err error) {
	Guard(fn, func(e error, _ bool) { err = e })
	return err
}

type sentinel struct{ text string }

// New is errors.New for an error that is a slog.LogValuer.
func New(text string) error { return &sentinel{text} }

func (e *sentinel) Error() string        { return e.text }
func (e *sentinel) LogValue() slog.Value { return Log(e) }

type wrapped struct{ error }

// Errorf is fmt.Errorf for an error that is a slog.LogValuer.
func Errorf(format string, args ...any) error { return &wrapped{fmt.Errorf(format, args...)} }

func (e *wrapped) Unwrap() error        { return e.error }
func (e *wrapped) LogValue() slog.Value { return Log(e) }

type joined []error

// Join returns nil, the one error, or several behind Unwrap() []error with
// repeats folded in the text. It keeps errs, which must hold no nil.
func Join(errs []error) error {
	switch len(errs) {
	case 0:
		return nil
	case 1:
		return errs[0]
	}
	return (*joined)(&errs)
}

// Split undoes Join.
func Split(err error) []error {
	if j, ok := err.(*joined); ok { //nolint:errorlint // only the outermost join is ours
		return *j
	}
	if err == nil {
		return nil
	}
	return []error{err}
}

func (e *joined) Error() string        { return strings.Join(Lines("", *e), "\n") }
func (e *joined) Unwrap() []error      { return *e }
func (e *joined) LogValue() slog.Value { return Log(e, List("errors", *e)) }
