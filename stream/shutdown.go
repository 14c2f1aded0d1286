package stream

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
)

// mostGenerations is how long a chain of callbacks that queue callbacks Shutdown waits for.
const mostGenerations = 1000

// Shutdown refuses new work, waits for all work and callbacks, closes every
// stream, shuts down what the device manages, and returns all that was
// undelivered. It leaves no goroutine behind. Other goroutines may go on calling
// meanwhile: their work is refused, and does not hold it up.
//
// If ctx ends first, nothing in use has been released and nothing drained; the device
// still refuses work, and Shutdown can be called again. If some work could not be followed to its end,
// nothing managed is released, and the error says so. From code that it would wait
// for, such as a callback, a release or the handler, it returns a [*MisuseError] and
// changes nothing.
func (d *Device) Shutdown(ctx context.Context) error {
	if err := d.mayWait(ctx); err != nil {
		return err
	}
	defer beginSync(ctx)()
	d.mu.Lock()
	defer d.mu.Unlock()
	done, err := wait.Commit(d.foreignCodeLocked()...)
	if err != nil {
		return report.Errorf("shut down %s: %w", d.name(), errCycle)
	}
	defer done()
	d.closed = true
	barriers := d.barriersLocked()
	defer barriers.endLocked()
	if err := d.closeStreamsUnlocks(ctx, barriers); err != nil {
		return err
	}
	var e SyncError
	if d.abandoned > 0 {
		e.Result = report.Errorf("shut down %s: its resources are leaked, because %s may still be running",
			d.name(), report.Count(d.abandoned, "operation"))
	}
	for _, r := range d.managed {
		await := r.Shutdown
		if e.Result != nil { // A release that was already due can still fail.
			await = r.Flush
		}
		if err := d.awaitReleasesUnlocks(ctx, await); err != nil {
			return err
		}
	}
	if err := d.tracer.awaitUnlocks(ctx); err != nil {
		return err
	}
	endless, err := d.awaitLastCallbacksUnlocks(ctx)
	if err != nil {
		return err
	}
	if err := d.tracer.awaitUnlocks(ctx); err != nil { // Those callbacks may have failed.
		return err
	}
	if e.Result != nil && d.dead != nil { // The fatal error takes its place.
		e.Deferred = append(e.Deferred, e.Result)
	}
	if endless {
		e.Deferred = append(e.Deferred, misuse("shut down %s: its callbacks go on queuing callbacks, though their status says that it is closed", d.name()))
	}
	err = d.concludeLocked(e, barriers)
	for s := range d.streams { // They are drained, so they can be forgotten.
		if !s.failures.toDevice {
			s.failures.handToDeviceLocked()
		}
		s.continueClosingLocked()
	}
	return err
}

// foreignCodeLocked lists all that a shutdown waits for, and that could be waiting for its caller.
func (d *Device) foreignCodeLocked() []wait.Target {
	on := []wait.Target{d.background.holding.All(), d.handler.turns.Jobs.All(), d.callbacks.jobs.All()}
	for s := range d.streams {
		on = append(on, s.queue.lock.Holder())
	}
	for _, r := range d.managed {
		if owner, ok := r.(wait.HasJobs); ok {
			on = append(on, wait.JobsOf(owner).All())
		}
	}
	return on
}

func (d *Device) closeStreamsUnlocks(ctx context.Context, all barriers) error {
	streams := d.sortedStreamsLocked()
	for _, s := range streams {
		s.changed.Broadcast() // A submitter that is waiting for room gives up.
	}
	if err := d.awaitStreamsUnlocks(ctx, all); err != nil {
		return err
	}
	for _, s := range streams {
		s.closeLocked()
		s.settleLocked()
	}
	// A teardown waits for what a barrier does not: work that was being issued, work that has
	// failed and is still running, and work on a dead device.
	for d.poller.nudge(); d.background.count > 0; {
		err := d.background.quiet.Wait(ctx, &d.mu)
		if err == nil {
			continue
		}
		if i := slices.IndexFunc(streams, (*streamState).busyLocked); i >= 0 {
			return d.withFaultLocked(streams[i].timeoutLocked(err))
		}
		return d.withFaultLocked(&TimeoutError{For: d.name(), Err: err})
	}
	return nil
}

// awaitLastCallbacksUnlocks waits for the callbacks queued so far, as by a release, and for the
// handler. It goes round again only for those that these queue, so that no other goroutine
// can keep it here.
func (d *Device) awaitLastCallbacksUnlocks(ctx context.Context) (endless bool, err error) {
	for range mostGenerations {
		chained := d.callbacks.chained
		for _, s := range d.sortedStreamsLocked() {
			if err := s.callbacks.awaitUnlocks(ctx, s.callbacks.turns.Added()); err != nil {
				return false, d.withFaultLocked(err)
			}
		}
		if err := d.handler.awaitUnlocks(ctx); err != nil || d.callbacks.chained == chained {
			return false, err
		}
	}
	return true, nil
}
