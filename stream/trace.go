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

// event is something that has happened on a stream, for its group and the device's trace.
type event struct {
	kind  eventKind
	entry *entry // An event has an entry only if it is about that work in the journal.
	scope *scope
	err   error
	by    place // A poisoned stream's place is that of its likeliest suspect, if it has any.
}

type eventKind uint8

const (
	workQueued eventKind = iota
	workEnded
	workFailed
	devicePoisoned
)

// emitLocked is the one way out for events. A group hears at once, since it has to stop further
// work. A trace is the user's code, so it hears later and without the lock.
func (s *streamState) emitLocked(ev event) {
	if s.rank != nil && ev.err != nil {
		s.rank.hearLocked(ev)
	}
	if t := s.dev.tracer; t != nil {
		t.hearLocked(s, ev)
	}
}

// traced is an event in the form that is cheapest to keep. It is described later, without the lock.
type traced struct {
	hook        func(context.Context, TraceEvent)
	ctx         context.Context
	stream      *streamState
	work        Work
	hasWork     bool
	launch      uint64
	at, elapsed time.Duration
	err         error
}

// tracer takes events under the device's lock, and gives them to the Trace without it. Each turn
// takes all that is waiting, so that it seldom competes for the lock. Device.mu guards all but the batch.
type tracer struct {
	dev   *Device
	hooks [devicePoisoned + 1]func(context.Context, TraceEvent)
	start time.Time

	turns          serial.Queue
	waiting, batch ring.Ring[traced]
	taken          uint64 // The turn of this number has taken its batch.
	inBatch        int    // The batch had so many events.
	dropped        uint64
}

func newTracer(d *Device) *tracer {
	h := d.config.Trace
	if h.Queued == nil && h.Ended == nil && h.Failed == nil && h.Poisoned == nil {
		return nil
	}
	t := &tracer{dev: d, hooks: [...]func(context.Context, TraceEvent){h.Queued, h.Ended, h.Failed, h.Poisoned}, start: time.Now()}
	t.turns.Init(&d.mu, t.runUnlocks)
	return t
}

func (t *tracer) hearLocked(s *streamState, ev event) {
	out := traced{hook: t.hooks[ev.kind], ctx: s.contextLocked(), stream: s, at: time.Since(t.start), err: ev.err}
	if ev.kind == workQueued && t.hooks[workEnded] != nil {
		s.journal.extraLocked(ev.entry).queued = out.at
	}
	if out.hook == nil {
		return
	}
	if n := t.waiting.Len() + t.inBatch; n >= mostTraced || n >= mostRoutine && ev.err == nil {
		t.dropped++
		return
	}
	if ev.scope != nil {
		out.ctx = ev.scope.ctx
	}
	if e := ev.entry; e != nil {
		out.work, out.hasWork, out.launch = e.work, true, e.launch
	}
	if ev.kind == workEnded {
		out.elapsed = out.at - ev.entry.rare().queued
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
	out := TraceEvent{Work: Entry{Stream: e.stream.label}, Time: t.start.Add(e.at), Elapsed: e.elapsed, Err: e.err}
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

// awaitUnlocks waits until the hooks have had the events so far, unless they are waiting for
// the caller. It does nothing for a nil tracer.
func (t *tracer) awaitUnlocks(ctx context.Context) error {
	if t == nil {
		return nil
	}
	return t.dev.withFaultLocked(waitError("the trace", t.turns.Await(ctx, t.turns.Added(), nil)))
}
