package stream

import (
	"context"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/whoami"
	"github.com/gpusink/gpusink/sink"
)

// handler feeds Config.Handler from the device's sink, whose bound also covers
// a handler that falls behind.
type handler struct {
	running   bool
	goroutine uint64
	batch     []error   // drained and not yet handed over
	handled   uint64    // the sink's Recorded count that has been dealt with
	drained   uint64    // what handled becomes after batch
	failed    sink.Sink // what the handler panicked on; giving it back would loop
}

// orphan records a failure with no owner.
func (d *Device) orphan(err error) {
	d.errs.Record(err)
	if d.config.Handler != nil && !d.handler.running {
		d.handler.running = true
		go d.handle()
	}
}

func (d *Device) handle() {
	h, me := &d.handler, whoami.Goroutine()
	d.mu.Lock()
	h.goroutine = me
	for {
		if len(h.batch) == 0 {
			h.handled = h.drained
			d.quiet.Broadcast()
			// With a handler every Record holds the lock, so these two agree.
			h.batch, h.drained = report.Split(d.errs.Drain()), d.errs.Stats().Recorded
			if len(h.batch) == 0 {
				h.running, h.goroutine = false, 0
				d.mu.Unlock()
				return
			}
		}
		err := h.batch[0]
		h.batch = h.batch[1:]
		d.mu.Unlock()
		report.Guard(func() error { d.config.Handler(err); return nil }, func(failure error, exiting bool) {
			if failure != nil {
				h.failed.Record(report.Errorf("error handler: %w, while handling: %w", failure, err))
			}
			if exiting {
				go d.handle()
			}
		})
		d.mu.Lock()
	}
}

func (d *Device) inHandler() bool {
	return d.handler.running && d.handler.goroutine == whoami.Goroutine()
}

// awaitHandler waits until the handler has had everything recorded so far.
func (d *Device) awaitHandler(ctx context.Context) error {
	if !d.handler.running || d.inHandler() || d.callingStream(callbackOf(ctx)) != nil {
		return nil
	}
	for target := d.errs.Stats().Recorded; d.handler.handled < target; {
		if err := d.quiet.Wait(ctx, &d.mu); err != nil {
			return &TimeoutError{For: "the error handler", Err: err}
		}
	}
	return nil
}
