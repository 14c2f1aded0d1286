// Package steps is what package group needs of package stream, and users do not.
package steps

// Steps divides a stream's work into numbered steps, and keeps the stream's first
// failure with its step, whoever drains the sink.
type Steps interface {
	// Begin opens a step. All that is queued until the next Begin belongs to it.
	Begin(step int)
	// End closes the open step, so that work is no longer skipped.
	End()
	// State calls no backend, and consumes nothing.
	State() State
	// Poll asks the device's sources if no work in flight is having them asked.
	Poll()
	// Stop leaves the stream as it was found.
	Stop()
}

// State is where a stream is, or where it first failed.
type State struct {
	// Step is the step of Err, and otherwise the oldest that is unfinished or else
	// the latest. It is -1 before the first.
	Step int
	Err  error
	// Suspect is true if Err is a fault that this stream's work may have caused.
	Suspect bool

	Busy  bool  // it has unfinished work or callbacks
	Fatal error // the device's *PoisonedError, even if Err came first
}
