package report

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"runtime/debug"
)

const mostStack = 4 << 10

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
	e := &panicError{text: "panic: " + printed(recovered), stack: string(debug.Stack())}
	// A failed assertion's nil still points at the value, so it is not assigned directly.
	if cause, ok := recovered.(error); ok {
		e.cause = Safe(cause)
	}
	return e
}

func (e *panicError) Error() string { return e.text }
func (e *panicError) Unwrap() error { return e.cause }

// LogValue shortens a deep stack, which Log would otherwise leave out.
func (e *panicError) LogValue() slog.Value {
	return Log(e, slog.String("stack", cutMiddle(e.stack, mostStack*3/4, mostStack)))
}

// Guard runs foreign code, and gives its error, or its panic or Goexit as an error, to
// done. The error has been through Safe. After a Goexit, exiting is true and Guard
// does not return.
func Guard(fn func() error, done func(err error, exiting bool)) {
	var err error
	returned, exiting := false, true
	// This is deferred apart, since printing a panic's value can end the goroutine too.
	defer func() {
		if exiting {
			err = Panic(nil)
		}
		done(err, exiting)
	}()
	defer func() {
		if returned {
			exiting = false
		} else if recovered := recover(); recovered != nil {
			err, exiting = Panic(recovered), false
		}
	}()
	err = Safe(fn())
	returned = true
}

// Call runs fn and returns its error, or its panic as an error.
func Call(fn func() error) (err error) {
	returned := false
	defer func() {
		if returned {
			return
		}
		if recovered := recover(); recovered != nil {
			err = Panic(recovered)
		}
	}()
	err = fn()
	returned = true
	return Safe(err)
}

// Safe gives err itself, unless it is a nil pointer or errors.Is and errors.As would
// panic on it. Then it gives an error that says so, which anybody can inspect.
func Safe(err error) error {
	if err == nil {
		return nil
	}
	return inspect(err)
}

// SafeLater is Safe for a caller that holds a lock. It calls no method of err until one of its own is called.
func SafeLater(err error) error { return &unchecked{err} }

type unchecked struct{ err error }

func (e *unchecked) Error() string { return Text(Safe(e.err)) }
func (e *unchecked) Unwrap() error { return Safe(e.err) }

// NotNil is the part of Safe that calls no method of err.
func NotNil(err error) error {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
		return New(fmt.Sprintf("a nil %T was given as an error", err))
	}
	return err
}

func inspect(err error) (safe error) {
	err = NotNil(err)
	defer func() {
		if recovered := recover(); recovered != nil {
			note := New(fmt.Sprintf("%s (a method of this %T panicked: %s)", Text(err), err, printed(recovered)))
			safe = Join(append(safeCauses(err), note))
		}
	}()
	// Nothing matches these, so every Is, As and Unwrap method in the tree is called.
	_ = errors.Is(err, unmatched{})
	_ = errors.As(err, new(unmatched))
	return err
}

// safeCauses saves what an unsound error wraps, since one bad branch of a join must not
// take the others with it.
func safeCauses(err error) (causes []error) {
	defer func() { _ = recover() }() // If Unwrap is what panics, there is nothing to save.
	for _, cause := range Causes(err) {
		if cause != nil {
			causes = append(causes, inspect(cause))
		}
	}
	return causes
}

type unmatched struct{}

func (unmatched) Error() string { return "" }
