package cumem

import (
	"math"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Allocator hands out device memory. It uses a pool of its own, since the default one is
// shared with every library in the process. A device with no pools gets a cache of plain
// allocations instead.
type Allocator struct {
	caches *Caches
	pool   driver.Pool // pool is 0 on a device with no pools.

	mu     sync.Mutex
	live   int64 // The live bytes are handed out.
	peak   int64
	idle   int64                  // The idle bytes are kept for reuse. For a pool it is an estimate.
	cached map[int64][]driver.Ptr // With no pool, these are idle, by rounded size.
	freers map[*Frees]struct{}    // The freers are open streams that have had a free.
}

// rounded lets similar requests share cached allocations.
func rounded(bytes int64) int64 { return (bytes + 511) &^ 511 }

func (a *Allocator) start(device driver.Device) error {
	cu := a.caches.cu
	a.cached, a.freers = map[int64][]driver.Ptr{}, map[*Frees]struct{}{}
	if !cu.Driver.Supports(driver.Pools) {
		return nil
	}
	if has, r := cu.Driver.DeviceGetAttribute(device, driver.MemoryPoolsSupported); has == 0 || r != driver.Success {
		return cu.Check("cuDeviceGetAttribute", r)
	}
	pool, r := cu.Driver.MemPoolCreate(device)
	if r != driver.Success {
		return cu.Check("cuMemPoolCreate", r)
	}
	a.pool = pool
	// The driver's threshold counts memory in use too, so the trimmer does that job.
	return cu.Check("cuMemPoolSetAttribute", cu.Driver.MemPoolSetThreshold(pool, math.MaxInt64))
}

// Pooled reports whether memory is allocated and freed in the order of a stream.
func (a *Allocator) Pooled() bool { return a.pool != 0 }

// Allocate gives memory that is valid in the order of stream s.
func (a *Allocator) Allocate(bytes int64, s driver.Stream) (p driver.Ptr, err error) {
	cu, margin := a.caches.cu, a.caches.limits.Margin
	whole := bytes + 2*margin
	if a.Pooled() {
		err = cu.Relaxed(func() error {
			return cu.OnStream(s, "cuMemAllocFromPoolAsync", func() (r driver.Result) { p, r = cu.Driver.MemAllocAsync(a.pool, whole, s); return r })
		})
	} else if p = a.reuse(rounded(whole)); p == 0 {
		err = cu.InContext("cuMemAlloc", func() (r driver.Result) { p, r = cu.Driver.MemAlloc(rounded(whole)); return r })
	}
	if err != nil {
		return 0, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.live += bytes
	a.peak = max(a.peak, a.live)
	if a.Pooled() {
		a.idle = max(0, a.idle-bytes)
	}
	return p + driver.Ptr(margin), nil
}

func (a *Allocator) reuse(size int64) driver.Ptr {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.takeLocked(size)
}

func (a *Allocator) takeLocked(size int64) driver.Ptr {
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

// Free takes back memory whose last use is on stream s, or has ended. Without a pool it
// must have ended. It needs a relaxed thread.
func (a *Allocator) Free(p driver.Ptr, bytes int64, s driver.Stream) (err error) {
	margin := a.caches.limits.Margin
	p -= driver.Ptr(margin)
	if cu := a.caches.cu; a.Pooled() {
		err = cu.OnStream(s, "cuMemFreeAsync", func() driver.Result { return cu.Driver.MemFreeAsync(p, s) })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.live -= bytes
	if !a.Pooled() {
		bytes = rounded(bytes + 2*margin)
		a.cached[bytes] = append(a.cached[bytes], p)
	}
	if err == nil {
		a.idle += bytes
	}
	return err
}

// OverLimit reports whether too much would be idle with more bytes freed.
func (a *Allocator) OverLimit(more int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.idle+more > a.caches.limits.KeepDevice
}

// Live gives the bytes that are handed out.
func (a *Allocator) Live() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.live
}

// Peak gives the most bytes that have been handed out at once.
func (a *Allocator) Peak() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.peak
}

func (a *Allocator) trimAll() error {
	if a.Pooled() {
		return a.trimPool(0)
	}
	var surplus []driver.Ptr
	for p := a.takeSurplus(0); p != 0; p = a.takeSurplus(0) {
		surplus = append(surplus, p)
	}
	return a.freePlain(surplus...)
}

// trimPool gives back all but keep bytes of the idle memory. It can wait, but stalls no
// other thread. It needs the context bound.
func (a *Allocator) trimPool(keep int64) error {
	cu, limits := a.caches.cu, a.caches.limits
	all, err := a.syncIdleStreams()
	if err != nil {
		return err
	}
	left := keep
	if !all { // What a busy stream has freed stays, and still counts towards the limit.
		left = limits.KeepDevice
	}
	a.mu.Lock()
	a.idle = min(a.idle, left)
	a.mu.Unlock()
	// This tells the pool of the frees that had no stream.
	if r := cu.Driver.StreamSynchronize(cu.Service); r != driver.Success {
		return cu.Check("cuStreamSynchronize", r)
	}
	return cu.Check("cuMemPoolTrimTo", cu.Driver.MemPoolTrimTo(a.pool, a.Live()+min(keep, limits.Total)))
}

// takeSurplus takes a plain allocation out of the cache if more than keep bytes are idle.
func (a *Allocator) takeSurplus(keep int64) driver.Ptr {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.idle > keep {
		for size := range a.cached {
			return a.takeLocked(size)
		}
	}
	return 0
}

func (a *Allocator) freePlain(ptrs ...driver.Ptr) error {
	return cucall.FreeEach(a.caches.cu, ptrs, "cuMemFree", a.caches.cu.Driver.MemFree)
}
