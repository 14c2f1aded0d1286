package cuda

import (
	"context"
	"errors"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// Loading or unloading a module, and freeing pinned or plain memory, waits in the driver for the
// running kernels. Meanwhile the driver stalls every other thread that queues work on that
// context. This file keeps such a call from breaking a deadline or causing a deadlock.

func (p *peers) idle() bool {
	return p.captures.Load() == 0 && !slices.ContainsFunc(p.list(), func(d *device) bool { return d.inner.Stats().Unfinished > 0 })
}

// whenIdle calls free if no work is unfinished. Work is counted before it calls awaitFree, and
// freeing is set before the count is read. So either the free is put off or the work waits for it.
func (p *peers) whenIdle(free func()) (called bool) {
	if !p.idle() { // A busy device is not held up even for a moment.
		return false
	}
	p.free.Lock()
	defer p.free.Unlock()
	p.freeing.Store(true)
	defer p.freeing.Store(false)
	if !p.idle() {
		return false
	}
	p.stalls.Add(1)
	defer p.stalls.Add(-1)
	free()
	return true
}

// awaitFree comes before work that may run for any length of time is given to the driver.
func (p *peers) awaitFree() {
	if p.freeing.Load() {
		p.awaitFreeSlowly()
	}
}

func (p *peers) awaitFreeSlowly() {
	p.free.RLock()
	defer p.free.RUnlock()
}

// lane runs calls that may block in the driver on a goroutine of their own, so that the caller
// can give up. It admits one at a time, so abandoned calls do not pile up threads.
type lane chan struct{}

func newLane() lane { return make(lane, 1) }

// aside runs fn in a lane. If the caller has gone by the time fn ends, abandoned gets fn's error
// instead. what is what a timeout was waiting for. The caller holds the device.
func (d *device) aside(ctx context.Context, l lane, what string, fn func() error, abandoned func(error)) error {
	timeout := func() error { return &TimeoutError{For: what, Err: ctx.Err()} }
	if ctx.Err() != nil {
		return timeout()
	}
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return timeout()
	}
	if !d.root.Retain() {
		<-l
		return d.inner.Usable()
	}
	result, gone := make(chan error), make(chan struct{})
	defer close(gone)
	go func() {
		defer d.root.Release()
		err := fn()
		<-l
		select {
		case result <- err:
		case <-gone:
			abandoned(err)
		}
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return timeout()
	}
}

const runningWork = "the device's running work"

// stalling runs fn, which may stall the driver, with the context bound.
func (d *device) stalling(ctx context.Context, fn func() error, abandoned func(error)) error {
	return d.aside(ctx, d.stallLane, runningWork, func() error {
		d.peers.stalls.Add(1)
		defer d.peers.stalls.Add(-1)
		return d.cu.Bound(fn)
	}, abandoned)
}

// awaitDriver comes before a call with a deadline queues anything. While one of our calls may be
// stalling the driver, it waits until the driver takes an event. It fails only if ctx ends.
func (d *device) awaitDriver(ctx context.Context) error {
	if d.peers.stalls.Load() == 0 || ctx == nil || ctx.Done() == nil || !d.root.Retain() {
		return nil
	}
	defer d.root.Release()
	record := func(err error) {
		if err != nil {
			d.inner.Record(report.Errorf("ask whether the driver takes work: %w", err))
		}
	}
	err := d.aside(ctx, d.askLane, runningWork, func() error {
		record(d.cu.Bound(d.recordSpareEvent))
		return nil
	}, record)
	if ctx.Err() == nil {
		return nil
	}
	return err
}

func (d *device) recordSpareEvent() error {
	e, err := d.caches.Events.Get()
	if err != nil {
		return err
	}
	return errors.Join(d.cu.Check("cuEventRecord", d.drv.EventRecord(e, d.cu.Service)), d.caches.Events.Put(e))
}
