package cuda

import (
	"cmp"
	"context"

	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// Trim gives back the device memory and pinned memory that are kept for reuse, also for
// libraries' allocations inside graphs, and unloads closed modules. The driver makes that wait for running
// kernels, and stalls other threads' launches meanwhile. If ctx ends first, the trim goes on.
// Memory that a busy stream has freed may stay, within the limit, until a later trim.
func (dev *Device) Trim(ctx context.Context) error {
	c := dev.call("trim", settings{})
	if ctx == nil {
		return c.fail(isNil("context"))
	}
	return dev.holding(c, func(d *device) error { return d.trimAll(ctx) })
}

func (d *device) trimAll(ctx context.Context) error {
	if err := cmp.Or(d.graphs.Flush(ctx), d.frees.Flush(ctx)); err != nil {
		return &TimeoutError{For: "releases", Err: err}
	}
	return d.stalling(ctx, d.caches.TrimAll, func(err error) {
		if err != nil {
			d.inner.Record(report.Errorf("trim: %w", err))
		}
	})
}

// cacheOwner is a device as its caches see it.
type cacheOwner struct{ d *device }

func (o cacheOwner) Retain() bool              { return o.d.root.Retain() }
func (o cacheOwner) Release()                  { o.d.root.Release() }
func (o cacheOwner) Usable() error             { return o.d.inner.Usable() }
func (o cacheOwner) Record(err error)          { o.d.inner.Record(err) }
func (o cacheOwner) WhenIdle(free func()) bool { return o.d.peers.whenIdle(free) }

// allocate gives device memory that is valid in the order of stream s.
func (d *device) allocate(bytes int64, s driver.Stream) (driver.Ptr, error) {
	if bytes > d.totalMemory {
		return 0, &OutOfMemoryError{Device: d.ordinal}
	}
	return d.caches.Device.Allocate(bytes, s)
}

// pinned gives at least so many bytes of pinned memory.
func (d *device) pinned(bytes int64) (*cumem.Block, error) {
	b, err := d.caches.Pinned.Get(bytes)
	if oom := outOfMemory(err); oom != nil {
		oom.Pinned, oom.Bytes = true, bytes
	}
	return b, err
}
