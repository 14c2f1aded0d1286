package report_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/report"
)

// foreign is a user's error, which tells its hook of each method that is called.
type foreign struct{ hook func(method string) }

func (e *foreign) Error() string { e.hook("Error"); return "foreign" }
func (e *foreign) Is(error) bool { e.hook("Is"); return false }
func (e *foreign) As(any) bool   { e.hook("As"); return false }
func (e *foreign) Unwrap() error { e.hook("Unwrap"); return nil }

// panicsIn panics with the error itself, which fmt alone cannot survive.
func panicsIn(methods ...string) error {
	e := new(foreign)
	e.hook = func(method string) {
		if slices.Contains(methods, method) {
			panic(e)
		}
	}
	return e
}

func TestAnyErrorOrPanicOfAUserCanBeInspectedAndPrinted(t *testing.T) {
	for _, c := range []struct {
		err  error
		want string
	}{
		{(*fs.PathError)(nil), `nil \*fs.PathError|<nil>`},
		{fmt.Errorf("open: %w", (*fs.PathError)(nil)), "open: .*panicked"},
		{panicsIn("Is"), "foreign .*panicked"},
		{panicsIn("As"), "foreign .*panicked"},
		{errors.Join(io.EOF, panicsIn("Unwrap")), "EOF\nforeign .*panicked"},
		{panicsIn("Error"), "panics when it is printed"},
		{panicsIn("Error", "Is"), "panics when it is printed"},
	} {
		returned, raised := report.Call(func() error { return c.err }), report.Call(func() error { panic(c.err) })
		assert.Regexp(t, c.want, report.Errorf("run: %w", returned).Error())
		both := report.Join([]error{returned, raised})
		assert.Regexp(t, "\npanic: ", both.Error())
		assert.Contains(t, slog.AnyValue(both).Resolve().Group()[0].String(), "panic: ")
		assert.False(t, errors.Is(both, fs.ErrClosed))
		assert.False(t, errors.As(both, new(*fs.PathError)))
	}
}

func TestSafeLeavesASoundErrorAlone(t *testing.T) {
	for _, err := range []error{nil, io.EOF, panicsIn(), errors.Join(io.EOF, fs.ErrClosed)} {
		assert.True(t, report.Safe(err) == err) //nolint:errorlint // It must be the very same.
	}
}

func TestGuardSurvivesAnErrorThatEndsTheGoroutine(t *testing.T) {
	exits := &foreign{func(string) { runtime.Goexit() }}
	for _, fn := range []func() error{func() error { return exits }, func() error { panic(exits) }} {
		got := make(chan error)
		go report.Guard(fn, func(err error, exiting bool) {
			assert.True(t, exiting)
			got <- err
		})
		assert.ErrorContains(t, <-got, "Goexit")
	}
}

func TestWrappingCallsNoMethodOfACause(t *testing.T) {
	var called []string
	cause := &foreign{func(method string) { called = append(called, method) }}
	err := report.Join([]error{report.Errorf("run %d: %w", 1, cause), cause})
	assert.Empty(t, called)
	assert.EqualError(t, err, "run 1: foreign\nforeign")
}

func TestAppendingToASplitLeavesOtherSplitsAlone(t *testing.T) {
	err := report.Join(append(make([]error, 0, 8), io.EOF, io.EOF))
	first, second := append(report.Split(err), fs.ErrClosed), append(report.Split(err), fs.ErrExist)
	assert.Equal(t, []error{fs.ErrClosed, fs.ErrExist}, []error{first[2], second[2]})
}

func TestWithoutKeepsTheUsersOwnFailure(t *testing.T) {
	echo, own := report.Errorf("echo: %w", io.EOF), fmt.Errorf("own: %w", fs.ErrClosed)
	isEcho := func(err error) bool { return errors.Is(err, echo) }
	for _, c := range [][2]error{
		{nil, nil},
		{own, own},
		{echo, nil},
		{fmt.Errorf("publish: %w", echo), nil},
		{errors.Join(echo, own), own},
		{fmt.Errorf("%w, then %w", own, echo), own},
		{fmt.Errorf("outer: %w", errors.Join(own, errors.Join(echo, fs.ErrExist))), report.Join([]error{own, fs.ErrExist})},
	} {
		assert.Equal(t, c[1], report.Without(c[0], isEcho), c[0])
	}
}
