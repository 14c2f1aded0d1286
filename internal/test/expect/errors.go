// Package expect checks what every error promises, makes the errors of badly behaved users, and
// lets a test see what another test fails for.
package expect

import (
	"bytes"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// Forged is a label that would forge a line and steer a terminal if it were printed as it is.
const Forged = "a\nFORGED\x1b[31m"

// Huge is a label that is far over every bound, and grows when it is escaped.
var Huge = strings.Repeat("\"\\\x01é\xff", 2<<10)

// Quoted checks that err names [Forged], and only in quotes.
func Quoted(t testing.TB, err error) {
	t.Helper()
	if err == nil {
		t.Fatal("there is no error")
	}
	if text := err.Error(); !strings.Contains(text, strconv.Quote(Forged)) || strings.Contains(text, "\nFORGED") || strings.Contains(text, "\x1b") {
		t.Errorf("the label is missing or not quoted in %q", text)
	}
}

// Bounded checks that err takes at most 4 KB as text, and 16 KB as a log record in either format.
func Bounded(t testing.TB, err error) {
	t.Helper()
	if err == nil {
		t.Fatal("there is no error")
	}
	var asJSON, asText bytes.Buffer
	slog.New(slog.NewJSONHandler(&asJSON, nil)).Error("failed", "error", err)
	slog.New(slog.NewTextHandler(&asText, nil)).Error("failed", "error", err)
	text, record := len(err.Error()), max(asJSON.Len(), asText.Len())
	t.Logf("the text has %d bytes, and the log record %d", text, record)
	if text > 4000 || record > 16000 {
		t.Errorf("this %T is over its bound: %.200s", err, err.Error())
	}
}

// Meddler is an error that calls a function from each of its methods.
type Meddler struct{ Call func() }

func (e *Meddler) Error() string { e.Call(); return "meddled" }
func (e *Meddler) Unwrap() error { e.Call(); return nil }

// Is matches nothing.
func (e *Meddler) Is(error) bool { e.Call(); return false }

// As matches nothing.
func (e *Meddler) As(any) bool { e.Call(); return false }

// List is an error that cannot be compared or used as a key.
type List []string

func (e List) Error() string { return strings.Join(e, " and ") }

// Misdeed is a way for a user's function to end badly.
type Misdeed struct {
	Do   func() error
	Text string // The error that reports it has this in it.
}

// Misdeeds are all those ways, by name.
var Misdeeds = map[string]Misdeed{
	"typed nil":          {func() error { return (*Meddler)(nil) }, "a nil *expect.Meddler"},
	"joined typed nil":   {func() error { return errors.Join(errors.New("mine"), (*Meddler)(nil)) }, "mine"},
	"panic":              {func() error { panic("oops") }, "oops"},
	"panic with nil":     {func() error { panic((*Meddler)(nil)) }, "panic"},
	"Goexit":             {func() error { runtime.Goexit(); return nil }, "Goexit"},
	"methods panic":      {func() error { return &Meddler{func() { panic("oops") }} }, "oops"},
	"methods Goexit":     {func() error { return &Meddler{runtime.Goexit} }, "Goexit"},
	"cannot be compared": {func() error { return List{"one", "two"} }, "one and two"},
}
