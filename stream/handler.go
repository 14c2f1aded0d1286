package stream

import (
	"context"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream/internal/serial"
)

// handler feeds Config.Handler from the device's sink, whose bound also covers a handler that falls
// behind. Each turn drains the sink once. Device.mu guards all but due and failed.
type handler struct {
	dev     *Device
	turns   serial.Queue
	drained uint64      // The turn of this number has drained the sink.
	batch   []error     // The batch is drained, and not yet handed over.
	due     atomic.Bool // Something has been recorded since the last drain.
	failed  sink.Sink   // failed holds what the handler panicked on, since giving that back would loop.
}

// recordUnownedLocked records a failure with no owner.
func (d *Device) recordUnownedLocked(err error) {
	d.errs.Record(err)
	if d.config.Handler != nil {
		d.handler.due.Store(true)
		d.handler.wakeLocked()
	}
}

func (h *handler) wakeLocked() {
	if h.due.Load() {
		h.turns.Again()
	}
}

func (h *handler) runUnlocks() {
	d := h.dev
	if h.drained < h.turns.Begun() {
		h.due.Store(false)
		h.drained, h.batch = h.turns.Begun(), report.Split(d.errs.Drain())
	}
	for len(h.batch) > 0 {
		err := h.batch[0]
		h.batch[0], h.batch = nil, h.batch[1:]
		d.runUnlocks(func() {
			report.Guard(func() error { d.config.Handler(err); return nil }, func(failure error, _ bool) {
				if failure != nil {
					h.failed.Record(report.Errorf("error handler: %w, while handling: %w", failure, err))
				}
			})
		})
	}
}

// awaitUnlocks waits until the handler has had everything recorded so far, unless the
// handler may be waiting for the caller.
func (h *handler) awaitUnlocks(ctx context.Context) error {
	h.wakeLocked()
	if cb := callbackOf(ctx); h.dev.callbacks.insideLocked() || cb != nil && cb.stream.dev == h.dev && cb.stream.callbacks.running == cb {
		return nil
	}
	return waitError("the error handler", h.turns.Await(ctx, h.turns.Added(), nil))
}
