package cuda

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// allocator hands out device memory without ever waiting for the GPU. It uses a
// pool of its own, since the default one is shared with every library in the
// process. A device with no pools gets a cache of plain allocations instead.
type allocator struct {
	service driver.Stream // carries the allocations and frees that have no stream
	pool    driver.Pool   // 0 on a device with no pools

	freedInOrder atomic.Bool // a free may be queued behind unfinished work

	mu     sync.Mutex
	live   int64                  // bytes handed out
	idle   int64                  // bytes kept for reuse; for a pool, an estimate
	cached map[int64][]driver.Ptr // with no pool, by rounded size
	freers map[*queue]struct{}    // the open queues that have had a free
}

// rounded lets similar requests share cached allocations.
func rounded(bytes int64) int64 { return (bytes + 511) &^ 511 }

func (d *device) startMemory() error {
	a := &d.memory
	service, r := d.drv.StreamCreate()
	if r != driver.Success {
		return d.check("cuStreamCreate", r)
	}
	a.service, a.cached, a.freers = service, map[int64][]driver.Ptr{}, map[*queue]struct{}{}
	if !d.drv.Supports(driver.Pools) {
		return nil
	}
	if has, r := d.drv.DeviceGetAttribute(d.handle, driver.MemoryPoolsSupported); has == 0 || r != driver.Success {
		return d.check("cuDeviceGetAttribute", r)
	}
	pool, r := d.drv.MemPoolCreate(d.handle)
	if r != driver.Success {
		return d.check("cuMemPoolCreate", r)
	}
	a.pool = pool
	// The driver's threshold counts memory in use too, so we do the trimming.
	return d.check("cuMemPoolSetAttribute", d.drv.MemPoolSetThreshold(pool, math.MaxInt64))
}

func (d *device) stopMemory() error {
	a := &d.memory
	if a.service == 0 {
		return nil
	}
	errs := []error{d.trimMemory(0)}
	if a.pool != 0 {
		errs = append(errs, d.check("cuMemPoolDestroy", d.drv.MemPoolDestroy(a.pool)))
	}
	if r := d.drv.StreamDestroy(a.service); r != driver.Success {
		errs = append(errs, d.check("cuStreamDestroy", r))
	}
	return errors.Join(errs...)
}

// allocate gives memory that is valid in the order of stream s.
func (d *device) allocate(bytes int64, s driver.Stream) (driver.Ptr, error) {
	a := &d.memory
	if bytes > d.totalMemory {
		return 0, &OutOfMemoryError{Device: d.ordinal}
	}
	var p driver.Ptr
	var err error
	if a.pool != 0 {
		err = d.relaxed(func() error {
			return d.onStream(s, "cuMemAllocFromPoolAsync", func() (r driver.Result) { p, r = d.drv.MemAllocAsync(a.pool, bytes, s); return r })
		})
	} else if p = a.reuse(rounded(bytes)); p == 0 {
		err = d.inContext("cuMemAlloc", func() (r driver.Result) { p, r = d.drv.MemAlloc(rounded(bytes)); return r })
	}
	if err != nil {
		return 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.live += bytes
	if a.pool != 0 {
		a.idle = max(0, a.idle-bytes)
	}
	return p, nil
}

func (a *allocator) reuse(size int64) driver.Ptr {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.takeCached(size)
}

func (a *allocator) takeCached(size int64) driver.Ptr {
	list := a.cached[size]
	if len(list) == 0 {
		return 0
	}
	if a.cached[size] = list[:len(list)-1]; len(list) == 1 {
		delete(a.cached, size)
	}
	a.idle -= size
	return list[len(list)-1]
}

// free takes back memory whose last use is on stream s, or has ended. Without a
// pool, it must have ended. It runs on a relaxed thread.
func (d *device) free(p driver.Ptr, bytes int64, s driver.Stream) error {
	a := &d.memory
	var err error
	if a.pool != 0 {
		err = d.anyContext("cuMemFreeAsync", func() driver.Result { return d.drv.MemFreeAsync(p, s) })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.live -= bytes
	if a.pool == 0 {
		bytes = rounded(bytes)
		a.cached[bytes] = append(a.cached[bytes], p)
	}
	if err == nil {
		a.idle += bytes
	}
	return err
}

// overLimit reports whether too much would be idle with more bytes freed.
func (a *allocator) overLimit(d *device, more int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.idle+more > d.config.KeepDevice
}

func (a *allocator) liveBytes() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.live
}

// trimMemory gives back all but keep bytes of the idle memory. It can wait, and runs
// with the context bound.
func (d *device) trimMemory(keep int64) error {
	a := &d.memory
	if a.pool == 0 {
		return d.trimCache(keep)
	}
	all, err := d.observeIdle()
	if err != nil {
		return err
	}
	left := keep
	if !all { // what a busy stream has freed stays, and still counts towards the limit
		left = d.config.KeepDevice
	}
	a.mu.Lock()
	a.idle = min(a.idle, left)
	a.mu.Unlock()
	// This observes the frees that had no stream.
	if r := d.drv.StreamSynchronize(a.service); r != driver.Success {
		return d.check("cuStreamSynchronize", r)
	}
	return d.check("cuMemPoolTrimTo", d.drv.MemPoolTrimTo(a.pool, a.liveBytes()+min(keep, d.totalMemory)))
}

func (d *device) trimCache(keep int64) error {
	a := &d.memory
	var surplus []driver.Ptr
	a.mu.Lock()
	for size := range a.cached {
		for a.idle > keep && len(a.cached[size]) > 0 {
			surplus = append(surplus, a.takeCached(size))
		}
	}
	a.mu.Unlock()
	return freeEach(d, surplus, "cuMemFree", d.drv.MemFree)
}

// freeEach makes every free, whatever became of the others.
func freeEach[H any](d *device, handles []H, call string, free func(H) driver.Result) error {
	var errs []error
	for _, h := range handles {
		if err := d.check(call, free(h)); err != nil {
			d.leaked.Add(1)
			errs = append(errs, err)
		}
	}
	return report.Join(errs)
}
