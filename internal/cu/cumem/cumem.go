// Package cumem keeps a CUDA context's memory, events and closed modules for reuse, so
// that taking one or giving it back never waits for the GPU. It knows no buffers or journals.
package cumem

import (
	"errors"

	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Owner is the device that the caches belong to.
type Owner interface {
	// Retain keeps the device from being released, or reports false if that has begun.
	Retain() bool
	Release()
	// Usable fails once the device is dead or is shutting down.
	Usable() error
	// Record takes a failure that has no caller.
	Record(error)
	// WhenIdle calls free if no work is unfinished, and starts none meanwhile.
	WhenIdle(free func()) (called bool)
}

// Limits are in bytes.
type Limits struct {
	Total                  int64 // Total is the device's memory.
	KeepDevice, KeepPinned int64 // The trimmer gives back idle memory beyond these.
	Margin                 int64 // Device memory has so many bytes more on each side, which are not counted.
}

// Caches is all that is kept for one context.
type Caches struct {
	Device  Allocator
	Pinned  PinnedCache
	Events  EventPool
	Modules ClosedModules
	Graphs  GraphMemory
	Trimmer Trimmer

	cu     *cucall.Context
	owner  Owner
	limits Limits
}

// New gives empty caches. Start must be called before they are used.
func New(cu *cucall.Context, owner Owner) *Caches {
	c := &Caches{cu: cu, owner: owner}
	c.Device.caches, c.Pinned.caches, c.Events.caches, c.Modules.caches, c.Trimmer.caches = c, c, c, c, c
	return c
}

// Start makes the service stream and the pool. It needs the context bound.
func (c *Caches) Start(device driver.Device, limits Limits) error {
	c.limits, c.Graphs.caches, c.Graphs.device = limits, c, device
	service, r := c.cu.Driver.StreamCreate()
	if r != driver.Success {
		return c.cu.Check("cuStreamCreate", r)
	}
	c.cu.Service = service
	return c.Device.start(device)
}

// TrimAll gives back all that is idle. It waits for running kernels, and stalls other
// threads' launches meanwhile. It needs the context bound.
func (c *Caches) TrimAll() error {
	return errors.Join(c.Device.trimAll(), c.Graphs.trim(0), c.Pinned.trimAll(), c.Modules.unloadAll())
}

// Stop frees everything, also after a Start that failed. It needs the context bound.
func (c *Caches) Stop() error {
	cu := c.cu
	if cu.Service == 0 {
		return nil
	}
	errs := []error{c.TrimAll(), c.Events.destroy()}
	if c.Device.Pooled() {
		errs = append(errs, cu.Check("cuMemPoolDestroy", cu.Driver.MemPoolDestroy(c.Device.pool)))
	}
	return errors.Join(append(errs, cu.Check("cuStreamDestroy", cu.Driver.StreamDestroy(cu.Service)))...)
}
