package model_test

import (
	"context"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

// marker is an event and its model.
type marker struct {
	*op
	real *cuda.Event
}

// observer makes a callback or an event that names up to two buffers.
func (w *world) observer(k kind) (s *stream, o *op, args []cuda.Arg) {
	var uses []use
	for range w.dice.IntN(3) {
		b := w.buffer(isOpen)
		u := b.use(w.span(b), in)
		w.Logf("naming %s%v,", b.name, u.span)
		uses, args = append(uses, u), append(args, w.view(b, u.span).In())
	}
	s = w.stream()
	o = w.newOp(k, s.queue, uses...)
	o.ran = badIf(s.cancelled)
	o.verdict = max(o.ran, s.trouble, badIf(o.usesAny(isRuined)))
	return s, o, args
}

func (w *world) callback() {
	s, o, args := w.observer(callback)
	fails, panics := w.oneIn(6), w.oneIn(3)
	w.Logf("%s: callback on %s, fails: %v", o.label(), s.name, fails)
	var kernels, callbacks []int
	for _, earlier := range w.history {
		writer, _ := o.conflicts(earlier)
		if earlier.kind == callback && earlier.on == o.on {
			callbacks = append(callbacks, earlier.id)
		} else if earlier.kind == kernel && earlier.ran == good && (earlier.on == o.on || writer && o.ran == good) {
			kernels = append(kernels, earlier.id)
		}
	}
	v, id, name := w.witness, o.id, o.label()
	s.as(o).Callback(func(_ context.Context, status error) error {
		if v.expectRun(name, callbacks); !v.faulting.Load() {
			v.expectRun(name, kernels)
		}
		v.tell(id, status)
		v.runs[id].Add(1)
		switch {
		case fails && panics:
			panic("on purpose")
		case fails:
			return planted(name)
		}
		return nil
	}, args...)

	o.verdict = max(o.verdict, badIf(s.callbackFails))
	w.add(o)
	if fails {
		s.callbackFails = true
		w.owe(name, debt{owner: s.queue, due: deviceSync})
		w.reachEither(panics, callbackPanicked, callbackFailed)
	}
}

// checkRuns checks the kernels and callbacks that must have ended by now.
func (w *world) checkRuns() {
	for _, o := range w.history {
		runs := int(w.witness.runs[o.id].Load())
		require.LessOrEqual(w, runs, 1, "%s ran twice", o.label())
		switch {
		case o.kind == kernel && o.ran == bad:
			require.Zero(w, runs, "%s should not have run", o.label())
		case o.kind == kernel && o.ran == good && o.seen && !w.witness.faulting.Load(), o.kind == callback && o.seen:
			require.Equal(w, 1, runs, "%s has not run", o.label())
		}
	}
	require.Empty(w, w.witness.complaintsSoFar())
}

// checkStatuses comes last, when no failure can be found late any more.
func (w *world) checkStatuses() {
	for _, o := range w.history {
		if o.kind != callback {
			continue
		}
		status := w.witness.status(o.id)
		if w.poison != nil && errors.Is(status, w.poison) {
			continue
		}
		w.agree(o.verdict, status, "the status of "+o.label())
		w.reachIf(o.verdict == good, callbackToldGood)
		w.reachIf(o.verdict == bad, callbackToldBad)
	}
}

func (w *world) recordEvent() {
	s, o, args := w.observer(event)
	w.Logf("%s: record an event on %s", o.label(), s.name)
	e := &marker{o, s.as(o).RecordEvent(args...)}
	if s.callbackFails { // it does not wait for callbacks
		o.verdict = max(o.verdict, unsure)
	}
	if o.ran == bad {
		w.owe(o.label(), debt{owner: s.queue, optional: true})
		s.trouble = bad
	}
	w.add(o)
	if len(w.events) >= 3 {
		take(w, &w.events)
	}
	w.events = append(w.events, e)
}

func (w *world) event() *marker {
	if len(w.events) == 0 {
		w.recordEvent()
	}
	return pick(w, w.events)
}

func (w *world) streamWaitsForEvent() {
	e, s := w.event(), w.stream()
	o := w.newOp(transfer, s.queue)
	w.Logf("%s: %s waits for %s", o.label(), s.name, e.label())
	s.as(o).WaitEvent(e.real)
	if e.ran == good && !s.cancelled {
		w.reachIf(w.blocked(e.waits.must&^s.work.must), orderedByEvent)
		s.work.add(e.waits)
	}
	w.queued(o, e.ran == bad)
}

func (w *world) hostWaitsForEvent() {
	e := w.event()
	w.Logf("wait for %s", e.label())
	d := e.waits
	if e.ran == bad { // it has no place of its own in the stream
		d = delay{may: e.on.work.may}
	}
	if w.blocked(d.must) {
		reached, _ := e.real.Poll()
		require.False(w, reached, "the event is behind a hold")
	}
	if ended, err := w.await(d, eventTimedOut, e.real.Wait); ended {
		require.NoError(w, w.ctx.Err(), "the wait hung")
		w.agree(e.verdict, err, "the event")
		w.reachIf(e.verdict == good, eventToldGood)
		w.reachIf(e.verdict == bad, eventToldBad)
	}
}

func (w *world) closeEvent() {
	if len(w.events) > 0 {
		e := take(w, &w.events)
		w.Logf("close %s", e.label())
		require.NoError(w, e.real.Close())
	}
}
