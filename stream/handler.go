package stream

import (
	"context"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/sink"
)

// handler feeds Config.Handler from the device's sink, whose bound also covers
// a handler that falls behind.
type handler struct {
	running   bool
	goroutine uint64
	jobs      wait.Jobs
	batch     []error     // These are drained and not yet handed over.
	due       atomic.Bool // Something has been recorded since the last batch was drained.
	drained   uint64      // This counts the batches.
	handled   uint64      // This counts those that have been handed over in full.
	failed    sink.Sink   // It holds what the handler panicked on, since giving that back would loop.
}

// recordUnownedLocked records a failure with no owner.
func (d *Device) recordUnownedLocked(err error) {
	d.errs.Record(err)
	if d.config.Handler != nil {
		d.handler.due.Store(true)
		d.startHandlerLocked()
	}
}

func (d *Device) startHandlerLocked() {
	if h := &d.handler; h.due.Load() && !h.running {
		h.running = true
		go d.runHandler()
	}
}

func (d *Device) runHandler() {
	h := &d.handler
	d.mu.Lock()
	ticket := h.jobs.Enter()
	h.goroutine = rt.Goroutine()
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
	for len(h.batch) == 0 {
		h.handled = h.drained
		if d.quiet.Broadcast(); !h.due.Swap(false) {
			return false
		}
		h.batch = report.Split(d.errs.Drain())
		h.drained++
	}
	return true
}

// awaitHandlerUnlocks waits until the handler has had everything recorded so far, unless the
// handler may be waiting for the caller.
func (d *Device) awaitHandlerUnlocks(ctx context.Context) error {
	h, target := &d.handler, d.handler.drained
	if h.due.Load() {
		target++
		d.startHandlerLocked()
	}
	if !h.running || d.inCallbackLocked() || callbackOf(ctx).runsOnLocked(d) {
		return nil
	}
	return d.awaitCountUnlocks(ctx, "the error handler", &h.jobs, &h.handled, target)
}
