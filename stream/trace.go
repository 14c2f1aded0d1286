package stream

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/ring"
	"github.com/gpusink/gpusink/stream/internal/serial"
)

// Trace is a set of optional functions that hear of a device's work. Each gets the context of
// the handle that queued the work, or else its stream's, which may have ended by then.
//
// They run one at a time, in order and after the event, on a goroutine of the device's own, so
// they never delay work. If they fall behind, events are lost and counted in [Stats]. A panic in
// one is a failure with no owner. Shutdown waits for them.
type Trace struct {
	// Queued hears of work that enters a queue. Work that is skipped does not.
	Queued func(context.Context, TraceEvent)
	// Ended hears that such work is over, whether or not it succeeded.
	Ended func(context.Context, TraceEvent)
	// Failed hears of each failure of work or of a callback that is kept for a synchronization
	// point. It consumes nothing.
	Failed func(context.Context, TraceEvent)
	// Poisoned hears of the fatal error once for each stream, with the context of the stream's
	// first suspect, or else of its oldest work.
	Poisoned func(context.Context, TraceEvent)
}

// TraceEvent is something that a [Trace] hears of.
type TraceEvent struct {
	// Work has no Buffers in Queued and Ended. It has only its Stream if the event is about no one launch or copy.
	Work Entry
	// Time is when the host saw the event. The end of work is seen by a poll, so it can be
	// some milliseconds late.
	Time time.Time
	// Elapsed is the time since the work was queued. Only Ended has it.
	Elapsed time.Duration
	// Err is the failure. Only Failed and Poisoned have it.
	Err error
}

const (
	mostTraced = 4096
	// mostRoutine keeps room for failures, which a flood of launches would otherwise crowd out.
	mostRoutine = mostTraced - 1024
)

type hook = func(context.Context, TraceEvent)

// traced is an event in the form that is cheapest to keep. It is described later, without the lock.
type traced struct {
	hook       hook
	ctx        context.Context
	stream     *streamState
	work       Work
	hasWork    bool
	launch     uint64
	at, queued time.Time
	err        error
}

// tracer takes events under the device's lock, and gives them to the Trace without it. Each turn
// takes all that is waiting, so that it seldom competes for the lock. Device.mu guards all but the batch.
type tracer struct {
	dev            *Device
	turns          serial.Queue
	waiting, batch ring.Ring[traced]
	taken          uint64 // The turn of this number has taken its batch.
	inBatch        int    // The batch had so many events.
	dropped        uint64
}

// traceLocked keeps an event for one of the Trace's functions, unless that is nil. e is nil unless the event is about that work.
func (s *streamState) traceLocked(h hook, e *entry, sc *scope, err error) {
	t := &s.dev.tracer
	if h == nil {
		return
	}
	if n := t.waiting.Len() + t.inBatch; n >= mostTraced || n >= mostRoutine && err == nil {
		t.dropped++
		return
	}
	out := traced{hook: h, ctx: s.contextLocked(), stream: s, at: time.Now(), err: err}
	if sc != nil {
		out.ctx = sc.ctx
	}
	if e != nil {
		out.work, out.hasWork, out.launch, out.queued = e.work, true, e.launch, e.rare().queued
	}
	*t.waiting.Push() = out
	t.turns.Again()
}

func (t *tracer) runUnlocks() {
	if t.taken < t.turns.Begun() {
		t.taken, t.batch, t.waiting, t.inBatch = t.turns.Begun(), t.waiting, t.batch, t.waiting.Len()
	}
	t.dev.runUnlocks(func() {
		for t.batch.Len() > 0 {
			t.deliver(t.batch.Take())
		}
	})
	t.inBatch = 0
}

func (t *tracer) deliver(e traced) {
	out := TraceEvent{Work: Entry{Stream: e.stream.label}, Time: e.at, Err: e.err}
	if e.err == nil && !e.queued.IsZero() {
		out.Elapsed = e.at.Sub(e.queued)
	}
	if failed, ok := e.err.(*WorkError); ok { //nolint:errorlint // It is as it was recorded.
		out.Work = failed.Work
	} else if e.hasWork {
		out.Work = e.stream.describe(&e.work, e.launch, nil)
	}
	report.Guard(func() error { e.hook(e.ctx, out); return nil }, func(failure error, _ bool) {
		if failure != nil {
			t.dev.Record(report.Errorf("trace: %w", failure))
		}
	})
}

// awaitUnlocks waits until the hooks have had the events so far, unless they are waiting for the caller.
func (t *tracer) awaitUnlocks(ctx context.Context) error {
	return t.dev.withFaultLocked(waitError("the trace", t.turns.Await(ctx, t.turns.Added(), nil)))
}
