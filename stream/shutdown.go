package stream

import (
	"context"
	"errors"

	"github.com/gpusink/gpusink/internal/report"
)

// Shutdown refuses new work, waits for all work and callbacks, closes every
// stream, shuts down what the device manages, and returns all that was
// undelivered. It leaves no goroutine behind.
//
// If ctx ends first, nothing in use has been released and nothing drained, and
// Shutdown can be called again. If some work could not be followed to its end,
// nothing managed is released, and the error says so. A callback or the handler
// cannot call Shutdown, which would wait for it.
func (d *Device) Shutdown(ctx context.Context) error {
	if err := d.mayWait(ctx); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.callingStream(callbackOf(ctx)) != nil || d.inHandler() {
		return report.Errorf("shut down %s: called from a callback or the error handler, which would wait for itself", d.config.Name)
	}
	for s := range d.streams {
		if s.insideCall() {
			return report.Errorf("shut down %s: %w", d.config.Name, errReentered)
		}
	}
	d.closed = true
	if err := d.closeStreams(ctx); err != nil {
		return err
	}
	var result error
	if d.abandoned > 0 {
		result = report.Errorf("shut down %s: its resources are leaked, because %s may still be running",
			d.config.Name, report.Count(d.abandoned, "operation"))
	} else {
		for _, r := range d.managed {
			if err := d.awaitReleases(ctx, r.Shutdown); err != nil {
				return err
			}
		}
	}
	if err := d.awaitHandler(ctx); err != nil {
		return err
	}
	err := d.conclude(result)
	for s := range d.streams { // drained, so they can be forgotten
		if !s.bequeathed {
			s.bequeath()
		}
		delete(d.streams, s)
	}
	return err
}

func (d *Device) closeStreams(ctx context.Context) error {
	streams := d.sortedStreams()
	for _, s := range streams {
		s.progress.Broadcast() // a submitter that is waiting for room gives up
	}
	if err := d.awaitStreams(ctx); err != nil {
		return err
	}
	// What was being issued when the device closed is not covered by that wait.
	for _, s := range streams {
		for s.turn.taken || s.journal.len() > 0 || s.callbacks.queued > s.callbacks.finished {
			var err error
			if s.turn.taken {
				err = s.awaitChange(ctx)
			} else if err = s.await(ctx, s.issued); err == nil {
				err = s.awaitCallbacks(ctx, s.callbacks.queued)
			}
			if err != nil && !errors.Is(err, errInterrupted) {
				return d.orPoisoned(err)
			}
		}
		s.close()
		s.settle()
	}
	for d.watcher.nudge(); d.watcher.running || d.background > 0 || d.anyStanding(); {
		if err := d.quiet.Wait(ctx, &d.mu); err != nil {
			return d.orPoisoned(&TimeoutError{For: d.config.Name, Err: err})
		}
	}
	return nil
}

func (d *Device) anyStanding() bool {
	for s := range d.streams {
		if s.teardown != tornDown {
			return true
		}
	}
	return false
}
