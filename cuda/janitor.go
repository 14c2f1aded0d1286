package cuda

import (
	"context"
	"errors"
	"sync"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
)

// janitor gives memory back when a cache is over its limit. Those frees can wait
// for the GPU, so they get a goroutine that nothing else depends on.
type janitor struct {
	dev *device

	mu           sync.Mutex
	running, due bool
	idle         wait.Cond
}

// summon never waits, and may be called with any lock held.
func (j *janitor) summon() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.due = true
	if !j.running && j.dev.root.Retain() { // otherwise the device's release frees it all
		j.running = true
		go j.run()
	}
}

func (j *janitor) run() {
	d := j.dev
	defer d.root.Release()
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.due && d.core.Err() == nil {
		j.due = false
		j.mu.Unlock()
		if err := d.bound(d.shed); err != nil {
			d.core.Record(report.Errorf("give cached memory back: %w", err))
		}
		j.mu.Lock()
	}
	j.running = false
	j.idle.Broadcast()
}

func (d *device) shed() error {
	var errs []error
	if d.memory.overLimit(d, 0) {
		errs = append(errs, d.trimMemory(d.config.KeepDevice))
	}
	if _, cached := d.host.usage(); cached > d.config.KeepPinned {
		// Each free stalls the device, so make room for many before the next.
		errs = append(errs, d.host.trim(d, d.config.KeepPinned/2))
	}
	if d.parked.overLimit() {
		errs = append(errs, d.unloadParked())
	}
	return errors.Join(errs...)
}

// Flush implements stream.Releaser.
func (j *janitor) Flush(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.running {
		if err := j.idle.Wait(ctx, &j.mu); err != nil {
			return report.Errorf("cached memory is still being given back: %w", err)
		}
	}
	return nil
}

// Shutdown implements stream.Releaser.
func (j *janitor) Shutdown(ctx context.Context) error { return j.Flush(ctx) }

// Trim gives back the device memory and pinned memory that are kept for reuse, and
// unloads closed modules. The driver makes that wait for running kernels, and
// stalls other threads' launches meanwhile. If ctx ends first, the trim goes on.
// Memory that a busy stream has freed may stay, within the limit, until a later trim.
func (dev *Device) Trim(ctx context.Context) error {
	c := dev.call("trim", settings{})
	if ctx == nil {
		return c.fail(isNil("context"))
	}
	return dev.holding(c, func(d *device) error { return d.trimAll(ctx) })
}

func (d *device) trimAll(ctx context.Context) error {
	if err := d.frees.Flush(ctx); err != nil {
		return &TimeoutError{For: "releases", Err: err}
	}
	return d.blocking(ctx, func() error {
		return errors.Join(d.trimMemory(0), d.host.trim(d, 0), d.unloadParked())
	}, func(err error) {
		if err != nil {
			d.core.Record(report.Errorf("trim: %w", err))
		}
	})
}
