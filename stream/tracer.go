package stream

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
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
	// Work has no Buffers in Queued and Ended. It has only its Stream if the event concerns no one piece.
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

// tracer takes events under the device's lock, and gives them to the Trace without it.
type tracer struct {
	dev   *Device
	hooks Trace
	start time.Time

	waiting ring[traced]
	// The goroutine takes all that is waiting at once, so that it seldom competes for the
	// lock. Only it touches the batch.
	batch ring[traced]

	taken, delivered, dropped uint64
	batchEnd                  uint64 // This is what delivered becomes after the batch.
	running                   bool
	jobs                      wait.Jobs
}

func newTracer(d *Device) *tracer {
	h := d.config.Trace
	if h.Queued == nil && h.Ended == nil && h.Failed == nil && h.Poisoned == nil {
		return nil
	}
	return &tracer{dev: d, hooks: h, start: time.Now()}
}

func (t *tracer) queuedLocked(s *streamState, e *entry) {
	if t.hooks.Queued != nil || t.hooks.Ended != nil {
		e.queued = time.Since(t.start)
	}
	if event := t.addLocked(t.hooks.Queued, s, e.scope, mostRoutine); event != nil {
		event.work, event.hasWork, event.launch, event.at = e.work, true, e.launch, e.queued
	}
}

func (t *tracer) endedLocked(s *streamState, e *entry) {
	if event := t.addLocked(t.hooks.Ended, s, e.scope, mostRoutine); event != nil {
		event.work, event.hasWork, event.launch, event.at = e.work, true, e.launch, time.Since(t.start)
		event.elapsed = event.at - e.queued
	}
}

func (t *tracer) failedLocked(s *streamState, err error, sc *scope) {
	if event := t.addLocked(t.hooks.Failed, s, sc, mostTraced); event != nil {
		event.err, event.at = err, time.Since(t.start)
	}
}

func (t *tracer) poisonedLocked(s *streamState, dead *PoisonedError, suspect uint64) {
	e := new(entry)
	if s.journal.len() > 0 {
		e = s.entryLocked(max(suspect, s.done+1))
	}
	if event := t.addLocked(t.hooks.Poisoned, s, e.scope, mostTraced); event != nil {
		event.work, event.hasWork, event.launch = e.work, suspect != 0, e.launch
		event.err, event.at = dead, time.Since(t.start)
	}
}

// addLocked gives an event to fill in, or nil if there is no hook or no room.
func (t *tracer) addLocked(hook func(context.Context, TraceEvent), s *streamState, sc *scope, most uint64) *traced {
	if hook == nil {
		return nil
	}
	if t.taken-t.delivered >= most {
		t.dropped++
		return nil
	}
	if t.taken++; !t.running {
		t.running = true
		go t.run()
	}
	event := t.waiting.push()
	event.hook, event.ctx, event.stream = hook, s.userContextLocked(sc), s
	return event
}

func (t *tracer) run() {
	d := t.dev
	d.mu.Lock()
	ticket, finished := t.jobs.Enter(), false
	defer func() {
		t.jobs.Stop(ticket)
		if t.running = !finished; t.running { // A hook has ended this goroutine.
			go t.run()
		}
		d.mu.Unlock()
	}()
	for t.delivered < t.taken {
		if t.delivered == t.batchEnd {
			t.batch, t.waiting, t.batchEnd = t.waiting, t.batch, t.taken
		}
		d.runUnlocks(func() {
			for t.batch.len() > 0 {
				t.deliver(t.batch.take())
			}
		})
		t.delivered = t.batchEnd
		d.quiet.Broadcast()
	}
	finished = true
}

func (t *tracer) deliver(e traced) {
	event := TraceEvent{Work: Entry{Stream: e.stream.label}, Time: t.start.Add(e.at), Elapsed: e.elapsed, Err: e.err}
	if failed, ok := e.err.(*WorkError); ok { //nolint:errorlint // It is as it was recorded.
		event.Work = failed.Work
	} else if e.hasWork {
		event.Work = e.stream.describe(&e.work, e.launch, nil)
	}
	report.Guard(func() error { e.hook(e.ctx, event); return nil }, func(failure error, _ bool) {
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
	return t.dev.awaitCountUnlocks(ctx, "the trace", &t.jobs, &t.delivered, t.taken)
}
