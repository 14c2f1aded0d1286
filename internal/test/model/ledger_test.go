package model_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/sink"
)

// planted is a failure that the program made up. Its text is its name.
type planted string

func (p planted) Error() string { return string(p) }

func (o *op) label() string { return fmt.Sprint("op ", o.id) }

// moment is a kind of synchronization point, from the weakest to the strongest.
type moment uint8

const (
	streamSync moment = iota
	deviceSync
	shutdown
)

// debt is a failure that has yet to be delivered.
type debt struct {
	owner *queue // nil for the device
	// due is the weakest point that is sure to find it once it has no owner.
	due moment
	// optional is for skipped work, whose cause may speak for it.
	optional bool
	order    int
}

// ledger holds the rules that each failure is delivered once or counted, and to its owner.
type ledger struct {
	debts map[string]debt
	made  int

	delivered, dropped int
	inResults          int // delivered, perhaps, as the reason that a read was bad
	missing, waived    int // the debts that never came, by whether they were optional
}

func (l *ledger) owe(name string, d debt) {
	l.made++
	d.order = l.made
	l.debts[name] = d
}

// nameOf gives the name under which a delivered error was owed.
func nameOf(err error) string {
	var cause planted
	isPlanted := errors.As(err, &cause)
	var work *cuda.WorkError
	var marked *cuda.MarkedError
	switch {
	case !errors.As(err, &work):
	case work.Skipped || !isPlanted:
		return work.Work.Label
	case errors.As(work.Err, &marked):
		return work.Work.Label + " after " + string(cause)
	}
	return string(cause)
}

// pay takes delivered errors, and gives the debts that they were.
func (w *world) pay(errs []error, rightful func(debt) bool) (paid []debt) {
	for _, err := range errs {
		var overflow *sink.OverflowError
		if errors.As(err, &overflow) {
			w.dropped += int(overflow.Dropped)
			w.reach(overflowCounted)
			continue
		}
		name := nameOf(err)
		d, owed := w.debts[name]
		require.True(w, owed, "delivered twice, or never happened: %v", err)
		require.True(w, rightful(d), "delivered to the wrong owner: %v", err)
		delete(w.debts, name)
		w.delivered++
		paid = append(paid, d)
	}
	return paid
}

func ownerless(d debt) bool { return d.owner == nil || d.owner.closed || d.owner.dropped }

// drained checks what a synchronization point returned. q is nil for the device's.
func (w *world) drained(at moment, q *queue, err error) *cuda.SyncError {
	found := new(cuda.SyncError)
	if err != nil {
		require.ErrorAs(w, err, &found)
	}
	owned := func(d debt) bool { return d.owner != nil && !d.owner.closed && (q == nil || d.owner == q) }
	work := w.pay(found.Work, owned)
	w.reachIf(len(work) > 0, deliveredToStream)
	if w.handler {
		require.Empty(w, found.Deferred, "the handler should have had these")
		w.reachIf(len(w.pay(w.witness.takeHandled(), ownerless)) > 0, deliveredToHandler)
	} else {
		w.reachIf(len(w.pay(found.Deferred, ownerless)) > 0, deliveredAsDeferred)
	}
	for link := found.Result; link != nil; link = errors.Unwrap(link) {
		if d, owed := w.debts[nameOf(link)]; owed && owned(d) {
			delete(w.debts, nameOf(link))
			w.inResults++
		}
	}
	// A bad read also speaks for its stream's work that the same late failure spoiled.
	if cause := planted(""); errors.As(found.Result, &cause) {
		for name, d := range w.debts {
			if owned(d) && strings.HasSuffix(name, " after "+string(cause)) {
				delete(w.debts, name)
				w.inResults++
			}
		}
	}

	newest := 0
	for _, d := range work {
		if q != nil && d.due == streamSync { // a callback fails when it runs, not when it is queued
			require.Greater(w, d.order, newest, "failures are delivered oldest first")
			newest = d.order
		}
	}
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(w.debts)) {
		d := w.debts[name]
		if !w.isDue(d, at, q) {
			continue
		}
		delete(w.debts, name)
		if d.optional {
			w.waived++
			continue
		}
		missing = append(missing, name)
		require.False(w, d.owner == q && d.due == streamSync && d.order < newest, "%s was dropped, and a later one kept", name)
	}
	w.missing += len(missing)
	require.LessOrEqual(w, w.missing, w.dropped, "neither delivered nor counted: %q", missing)

	for _, s := range w.queues {
		if q == nil || s == q {
			s.trouble, s.callbackFails = good, false
		}
	}
	w.see(q)
	return found
}

func (w *world) isDue(d debt, at moment, q *queue) bool {
	switch {
	case at == shutdown:
		return true
	case !ownerless(d):
		return q == nil || d.owner == q
	case d.owner != nil && d.owner.dropped: // it may be collected at any moment, or never
		return at == deviceSync && !w.handler
	case at == streamSync && w.handler:
		return false
	}
	return d.due <= at
}

// balance compares the books with the device's own, after its shutdown.
func (w *world) balance() {
	st := w.dev.Stats()
	require.LessOrEqual(w, w.dropped, w.missing+w.waived+w.inResults, "more were counted than were lost")
	require.EqualValues(w, w.dropped, st.Dropped)
	require.Equal(w, st.Recorded, st.Delivered+st.Dropped)
	require.GreaterOrEqual(w, int(st.Delivered), w.delivered)
	require.LessOrEqual(w, int(st.Delivered), w.delivered+w.inResults, "some were drained and not returned")
}
