package stream

// Events leave a stream's state machine only for its observer, and for the device's tracer.

// observer hears of each of a stream's events just before it takes effect. Its methods run
// under the device's lock, so it is always code of this package. A stream with no observer
// pays a nil check.
type observer interface {
	// queuedLocked comes before a piece of work or a callback is accepted or refused.
	queuedLocked()
	// endedLocked comes before a piece of work is retired. It may still fail that work.
	endedLocked()
	// failedLocked comes before a failure of work goes to the sink.
	failedLocked(err error, by culprit)
	// drainedLocked comes before a synchronization point empties the sink.
	drainedLocked()
	// poisonedLocked comes before the journal is emptied. suspect is the number of the
	// stream's likeliest suspect, or 0.
	poisonedLocked(dead *PoisonedError, suspect uint64)
}

// culprit is the number of the work or of the callback that failed. The other is 0. Work
// that never got into the queue has the number that it would have had.
type culprit struct {
	work, callback uint64
	scope          *scope
}
