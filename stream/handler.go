package stream

import (
	"context"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/internal/whoami"
	"github.com/gpusink/gpusink/sink"
)

// handler feeds Config.Handler from the device's sink, whose bound also covers
// a handler that falls behind.
type handler struct {
	running   bool
	goroutine uint64
	jobs      wait.Jobs
	batch     []error   // These are drained and not yet handed over.
	handled   uint64    // This much of the sink's Recorded count has been dealt with.
	drained   uint64    // This is what handled becomes after batch.
	failed    sink.Sink // It holds what the handler panicked on, since giving that back would loop.
}

// recordUnownedLocked records a failure with no owner.
func (d *Device) recordUnownedLocked(err error) {
	d.errs.Record(err)
	if d.config.Handler != nil && !d.handler.running {
		d.handler.running = true
		go d.runHandler()
	}
}

func (d *Device) runHandler() {
	h := &d.handler
	d.mu.Lock()
	ticket := h.jobs.Enter()
	h.goroutine = whoami.Goroutine()
	finished := false
	defer func() {
		h.jobs.Stop(ticket)
		if h.goroutine, h.running = 0, !finished; h.running { // The handler has ended this goroutine.
			go d.runHandler()
		}
		d.mu.Unlock()
	}()
	for d.refillHandlerLocked() {
		err := h.batch[0]
		h.batch = h.batch[1:]
		d.runUnlocks(func() {
			report.Guard(func() error { d.config.Handler(err); return nil }, func(failure error, _ bool) {
				if failure != nil {
					h.failed.Record(report.Errorf("error handler: %w, while handling: %w", failure, err))
				}
			})
		})
	}
	finished = true
}

// refillHandlerLocked reports whether there is anything to hand over.
func (d *Device) refillHandlerLocked() bool {
	h := &d.handler
	if len(h.batch) == 0 {
		h.handled = h.drained
		d.quiet.Broadcast()
		// With a handler every Record holds the lock, so these two agree.
		h.batch, h.drained = report.Split(d.errs.Drain()), d.errs.Stats().Recorded
	}
	return len(h.batch) > 0
}

// awaitHandlerUnlocks waits until the handler has had everything recorded so far, unless the
// handler may be waiting for the caller.
func (d *Device) awaitHandlerUnlocks(ctx context.Context) error {
	if !d.handler.running || d.inCallbackLocked() || callbackOf(ctx).runsOnLocked(d) {
		return nil
	}
	return d.awaitCountUnlocks(ctx, "the error handler", &d.handler.jobs, &d.handler.handled, d.errs.Stats().Recorded)
}
