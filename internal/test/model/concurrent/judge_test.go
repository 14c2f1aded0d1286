package concurrent_test

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpusink/gpusink/stream"
)

// offence is a way of breaking the guarantees.
type offence string

const (
	lostFailure     offence = "a failure was lost"
	doubledFailure  offence = "a failure was delivered twice"
	wrongOwner      offence = "a failure went to the wrong owner"
	cleanBadRead    offence = "bad data read clean"
	cleanCopy       offence = "a copy of marked data read clean"
	cleanTooEarly   offence = "a wait was clean before its work ended"
	cleanOverFailed offence = "a wait was clean though its work failed"
	falseFailure    offence = "good work was failed"
	wrongRuns       offence = "a callback or release ran at the wrong time, twice or never"
	hang            offence = "a call hung"
)

type finding struct {
	offence offence
	detail  string
}

// judge reads the history of a program that has ended.
type judge struct {
	*world
	findings []finding
	named    map[*op]bool // An error said that this work failed.
	suspect  map[*op]bool // It had some reason to fail.
	drains   map[*failure][]*op
	overflow []*op // These delivered a count of dropped failures.
	dropped  map[*device]int
}

func (w *world) judge() *judge {
	j := &judge{world: w, named: map[*op]bool{}, suspect: map[*op]bool{}, drains: map[*failure][]*op{}, dropped: map[*device]int{}}
	j.findNamedWork()
	j.findSuspects()
	j.checkDeliveries()
	for _, o := range w.history {
		j.checkData(o)
		j.checkReason(o)
		j.checkWait(o)
		j.checkRuns(o)
	}
	return j
}

func (j *judge) require(ok bool, what offence, format string, args ...any) {
	if !ok {
		j.findings = append(j.findings, finding{what, fmt.Sprintf(format, args...)})
	}
}

func (j *judge) any(match func(*op) bool) bool { return slices.ContainsFunc(j.history, match) }

// shutBefore reports whether a Shutdown that was not refused had begun.
func (j *judge) shutBefore(d *device, at moment) bool {
	return j.any(func(o *op) bool { return o.kind == shutdown && o.device == d && o.start < at && o.drained() })
}

// drained reports whether a synchronization point got as far as its drain.
func (o *op) drained() bool {
	_, found := o.err.(*stream.SyncError) //nolint:errorlint // Only the outermost counts.
	return o.is(read, streamSync, deviceSync, shutdown) && o.answered != never && (found || o.err == nil)
}

// cutShort reports whether the call was given up, or refused because it would wait for itself.
func (o *op) cutShort() bool {
	return o.gaveUp || o.parent != nil && errors.As(o.err, new(*stream.MisuseError)) && !o.drained()
}

// walk visits a tree of errors, but not what is beneath one for which visit is false.
func walk(err error, visit func(error) bool) {
	if err == nil || !visit(err) {
		return
	}
	switch e := err.(type) { //nolint:errorlint // This goes one level at a time.
	case interface{ Unwrap() error }:
		walk(e.Unwrap(), visit)
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			walk(inner, visit)
		}
	}
}
