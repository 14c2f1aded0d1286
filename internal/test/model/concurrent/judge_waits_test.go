package concurrent_test

import "github.com/gpusink/gpusink/stream"

// These checks hold what a wait promises about the work and the callbacks before it.

// awaits reports whether o answers for an earlier call.
func (o *op) awaits(earlier *op) bool {
	return earlier.lane != nil && earlier.end < o.start &&
		(o.is(streamSync, point, callback) && earlier.lane == o.lane || o.is(deviceSync, shutdown) && earlier.device == o.device)
}

// told is a moment by which the op had its answer.
func (o *op) told() moment {
	if o.kind == callback {
		return o.ran
	}
	return o.answered
}

func (j *judge) checkWait(o *op) {
	_, misuse := o.err.(*stream.MisuseError) //nolint:errorlint // One that is wrapped is about other work.
	j.require(!misuse || o.parent != nil || o.kind == handle, falseFailure, "%s was refused, though nothing waits for it", o.name)
	if !o.clean {
		return
	}
	// A Sync has to hear of what fails while it waits, and to drain what nobody else has. A
	// point or a callback has to hear of what fails after it is queued, or was undelivered then.
	listening, looked := o.waiting, o.answered
	if o.is(point, callback) {
		listening, looked = o.end, o.end
	}
	for _, earlier := range j.history {
		if !o.awaits(earlier) {
			continue
		}
		j.require(!earlier.queued() || earlier.ran < o.told(), cleanTooEarly, "%s did not wait for %s", o.name, earlier.name)
		// A wait from foreign code leaves out the callbacks that are waiting for it.
		followsCallbacks := o.kind == callback || o.kind != point && o.parent == nil
		if earlier.kind == callback && followsCallbacks {
			j.require(earlier.answered < o.told(), cleanTooEarly, "%s did not wait for %s", o.name, earlier.name)
		}
		if o.device.handler && (earlier.lane.closing < looked || j.shutBefore(o.device, looked)) {
			continue // The handler gets what a closed stream leaves.
		}
		j.require(!j.failedAfter(earlier, listening), cleanOverFailed, "%s failed while %s was waiting for it", earlier.name, o.name)
		if j.knownTo(o, earlier, followsCallbacks) {
			j.require(j.drainedBefore(earlier.failure, looked), cleanOverFailed, "nobody had taken the %v from %s", earlier.failure, o.name)
		}
	}
}

// failedAfter reports whether the work certainly failed after this moment.
func (j *judge) failedAfter(work *op, at moment) bool {
	return work.fate == failsLate && j.owed(work) && work.ran > at || j.any(func(late *op) bool {
		began := late.start
		if late.kind == watch {
			began = late.ran
		}
		return began > at && j.strikes(late, work)
	})
}

// knownTo reports whether the earlier op has a failure that wait o must have come across.
func (j *judge) knownTo(o, earlier *op, followsCallbacks bool) bool {
	switch earlier.kind {
	case watch: // Every synchronization point asks the sources.
		return !o.is(point, callback) && earlier.ran < o.start && earlier.lane.closing > o.end &&
			!j.abortedBefore(earlier, o.end) && (o.kind == streamSync || !j.any(func(other *op) bool {
			return other.kind == shutdown && other != o && other.device == o.device && other.start < o.end
		}))
	case callback:
		return followsCallbacks && j.owed(earlier)
	case read:
		return earlier.fate == failsLate && j.owed(earlier)
	}
	return j.owed(earlier)
}

// checkRuns requires that callbacks and releases run once, after their work and before the device is shut.
func (j *judge) checkRuns(o *op) {
	if held := o.holding; held != nil && o.queued() {
		j.require(held.ran > min(o.ran, o.device.died) || held.ran == never, wrongRuns, "%s ran under %s", held.name, o.name)
	}
	leaks := o.kind == release && (o.issued == never || o.device.stats.Abandoned > 0)
	if !o.is(callback, release) || leaks && o.runs <= 1 {
		return
	}
	j.require(o.runs == 1, wrongRuns, "%s ran %d times", o.name, o.runs)
	for _, last := range j.history {
		if last.kind == shutdown && last.drained() && j.precedes(o, last) {
			j.require(o.answered < last.answered, wrongRuns, "%s did not wait for %s", last.name, o.name)
		}
	}
}

// precedes reports whether a Shutdown has to wait for this callback or release. That includes
// a callback that is queued meanwhile by one that it has to wait for.
func (j *judge) precedes(o, last *op) bool {
	if o == nil || o.device != last.device || !o.is(callback, release) || o.kind == release && o.device.stats.Abandoned > 0 {
		return false
	}
	return o.placed() < last.start || o.kind == callback && j.precedes(o.parent, last)
}
