package concurrent_test

import (
	"errors"
	"slices"

	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

// These checks hold the rules that each failure is delivered once or counted, and to its owner.

// owed reports whether the op's failure has to be delivered. Work that something else had
// failed already need not be reported again when its marker fails too.
func (j *judge) owed(o *op) bool {
	if o.fate == failsLate {
		return o.ran != never && !j.mayFailForOthers(o)
	}
	return o.failure.raised
}

func (j *judge) checkDeliveries() {
	delivered := map[*failure]*op{}
	take := func(by *op, owned bool, errs ...error) {
		for _, err := range errs {
			if overflow, ok := err.(*sink.OverflowError); ok { //nolint:errorlint // One that is wrapped is an echo.
				j.dropped[by.device] += int(overflow.Dropped)
				j.overflow = append(j.overflow, by)
			}
			for _, f := range reported(err) {
				if first := delivered[f]; first != nil {
					j.require(false, doubledFailure, "%s and %s both delivered the %v", first.name, by.name, f)
				}
				delivered[f], j.drains[f] = by, append(j.drains[f], by)
				j.require(j.mayDeliver(by, owned, f.of), wrongOwner, "%s delivered the %v", by.name, f)
			}
		}
	}
	for _, o := range j.history {
		var found *stream.SyncError
		switch {
		case o.is(handle, release):
			take(o, false, o.err)
		case o.drained() && errors.As(o.err, &found):
			take(o, true, found.Work...)
			take(o, false, found.Deferred...)
			// A bad read may take its cause out of the stream's failures, and gives it as its result.
			walk(found.Result, func(err error) bool {
				if f, ok := err.(*failure); ok && o.kind == read && f.of.lane == o.lane { //nolint:errorlint // walk does the unwrapping.
					j.drains[f] = append(j.drains[f], o)
				}
				return true
			})
		}
	}
	for _, d := range j.devices {
		j.checkNothingLost(d)
	}
}

// reported gives the failures that err reports, and not those that it only refers to.
func reported(err error) (found []*failure) {
	walk(err, func(err error) bool {
		switch e := err.(type) { //nolint:errorlint // walk does the unwrapping.
		case *failure:
			found = append(found, e)
		case *stream.WorkError:
			return !e.Skipped
		case *stream.MarkedError, echo:
			return false
		}
		return true
	})
	return found
}

func (j *judge) mayDeliver(by *op, owned bool, of *op) bool {
	if owned {
		return of.lane != nil && by.device == of.device && (by.lane == nil || by.lane == of.lane)
	}
	return by.device == of.device && (of.lane == nil || of.lane.closing < by.end || j.shutBefore(of.device, by.end))
}

func (j *judge) checkNothingLost(d *device) {
	var missing []string
	for _, o := range j.history {
		// A device that dies may never be asked about work that had failed before.
		if o.device == d && j.owed(o) && len(j.drains[o.failure]) == 0 && (o.fate != failsLate || d.died == never) {
			missing = append(missing, o.name)
		}
	}
	j.require(len(missing) <= j.dropped[d], lostFailure, "%q were not delivered, and %d were counted", missing, j.dropped[d])
	counts := d.stats.Errors
	j.require(counts.Recorded == counts.Delivered+counts.Dropped && int(counts.Dropped) == j.dropped[d],
		lostFailure, "device %s counts %+v, and its overflows came to %d", d.name, counts, j.dropped[d])
}

// drainedBefore reports whether some call may have taken the failure by then.
func (j *judge) drainedBefore(f *failure, at moment) bool {
	return slices.ContainsFunc(slices.Concat(j.drains[f], j.overflow), func(o *op) bool { return o.device == f.of.device && o.start < at })
}
