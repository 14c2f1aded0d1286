// Package door is what one public package needs of another, and users do not. A public type embeds
// a door, which gives it no exported method.
package door

import "context"

// Follower is a stream, as a group sees it.
type Follower interface {
	// Follow starts dividing the stream's work into steps. A stream has one Steps at a time.
	//
	// failed is called once, with the stream's first failure. It runs under the device's lock,
	// so it may only cancel a context or start a goroutine.
	//
	// Once until has ended, the stream fails with its cause, as by Stream.Fail, before any more
	// work is queued, taken as good or drained. The contexts of running callbacks then end, and
	// the rest of an open step is skipped.
	Follow(until context.Context, failed func(State)) (Steps, error)
}

// Stream is embedded in stream.Progress.
type Stream struct{ follower Follower }

// ToStream makes a door to a stream.
func ToStream(f Follower) Stream { return Stream{f} }

func (d Stream) open() Follower { return d.follower }

// OpenStream gives the stream behind a type that embeds its door, or nil.
func OpenStream[T interface{ open() Follower }](door T) Follower { return door.open() }

// Steps divides a stream's work into numbered steps, and keeps the stream's first
// failure with its step, whoever drains the sink.
type Steps interface {
	// Begin opens a step. All that is queued until the next Begin belongs to it.
	Begin(step int)
	// End closes the open step, so that work is no longer skipped.
	End()
	// State calls no backend, and consumes nothing. It halts the stream if until has ended.
	State() State
	// AskSources has the stream's sources asked, which an idle device does not do by itself.
	AskSources()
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

	Busy  bool  // The rank has unfinished work or callbacks.
	Fatal error // Fatal is the device's *PoisonedError, even if Err came first.
}
