package report

import (
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
)

// OrZero lets a method of an error treat a nil receiver as the zero value.
func OrZero[T any](e *T) *T {
	if e == nil {
		return new(T)
	}
	return e
}

type sentinel struct{ text string }

// New is errors.New for an error that is a slog.LogValuer.
func New(text string) error { return &sentinel{text} }

func (e *sentinel) Error() string        { return e.text }
func (e *sentinel) LogValue() slog.Value { return Log(e) }

type formatted struct {
	format string
	args   []any
	causes []error
}

// Errorf is fmt.Errorf for an error that is a slog.LogValuer. It wraps every argument
// that is an error. It calls none of their methods until its own text is asked for, so
// it is safe under a lock. It keeps the arguments, so the others must be plain values.
func Errorf(format string, args ...any) error {
	if false {
		_ = fmt.Errorf(format, args...) // This makes vet check the callers' formats.
	}
	e := &formatted{format: format, args: args}
	for _, arg := range args {
		if cause, ok := arg.(error); ok {
			e.causes = append(e.causes, cause)
		}
	}
	return e
}

func (e *formatted) Error() string {
	args := slices.Clone(e.args)
	for i, arg := range args {
		if cause, ok := arg.(error); ok {
			args[i] = guarded{cause}
		}
	}
	return Fit(e, fmt.Errorf(e.format, args...).Error())
}

func (e *formatted) Unwrap() error        { return Join(e.causes) }
func (e *formatted) LogValue() slog.Value { return Log(e) }

// guarded prints an error as Text does.
type guarded struct{ err error }

func (g guarded) Error() string { return Text(g.err) }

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
	kept := joined(errs) // Only this copy escapes, so the other cases do not allocate.
	return &kept
}

// Split undoes Join.
func Split(err error) []error {
	if j, ok := err.(*joined); ok { //nolint:errorlint // Only the outermost join is ours.
		return slices.Clip(*j) // An append must not write into the error.
	}
	if err == nil {
		return nil
	}
	return []error{err}
}

func (e *joined) Error() string        { return Fit(e, strings.Join(First(Lines("", *e), ListBytes), "\n")) }
func (e *joined) Unwrap() []error      { return *e }
func (e *joined) LogValue() slog.Value { return Log(e, List("errors", *e)) }

// IsOurs reports whether err's type is of this module.
func IsOurs(err error) bool {
	t := reflect.TypeOf(err)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return strings.HasPrefix(t.PkgPath(), strings.TrimSuffix(reflect.TypeFor[sentinel]().PkgPath(), "internal/report"))
}

// Causes gives what err wraps directly.
func Causes(err error) []error {
	switch e := err.(type) { //nolint:errorlint // This goes one level at a time.
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return []error{inner}
		}
	}
	return nil
}

// Without gives what is left of err once the branches that match are taken out, so that
// a user's own failure outlives an echo of ours that was joined to it. match must be true
// of an error if it is true of anything that the error wraps.
func Without(err error, match func(error) bool) error {
	if err == nil || !match(err) {
		return err
	}
	var kept []error
	matched := false
	for _, cause := range Causes(err) {
		if cause == nil {
			continue
		}
		matched = matched || match(cause)
		if rest := Without(cause, match); rest != nil {
			kept = append(kept, rest)
		}
	}
	if !matched { // It is err itself that matches, so its causes go with it.
		return nil
	}
	return Join(kept)
}
