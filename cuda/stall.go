package cuda

import (
	"context"
	"slices"
)

// Loading or unloading a module, and freeing pinned or plain memory, waits in the driver for the
// running kernels. Meanwhile the driver stalls every other thread that queues work on that
// context. This file keeps such a call from breaking a deadline or causing a deadlock.

func (p *peers) idle() bool {
	return p.captures.Load() == 0 && !slices.ContainsFunc(p.list(), func(d *device) bool { return d.inner.Stats().Unfinished > 0 })
}

// whenIdle calls free if no work is unfinished. Work is counted under the same lock as it finds the gate
// open, and the gate is shut before the count is read. So either the free is put off or the work waits for it.
func (p *peers) whenIdle(free func()) (called bool) {
	if p.idle() { // A busy device is not held up even for a moment.
		p.gate.Shut(func() {
			if called = p.idle(); called {
				free()
			}
		})
	}
	return called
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
	return d.aside(ctx, d.stallLane, runningWork, func() (err error) {
		d.peers.gate.Shut(func() { err = d.cu.Bound(fn) })
		return err
	}, abandoned)
}

// unstalled runs fn, which a stall would hold up, when none of ours is in progress or can begin.
func (d *device) unstalled(ctx context.Context, fn func() error) error {
	if err := d.peers.gate.Enter(ctx); err != nil {
		return &TimeoutError{For: runningWork, Err: err}
	}
	defer d.peers.gate.Leave()
	return fn()
}
