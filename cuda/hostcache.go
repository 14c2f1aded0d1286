package cuda

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/gpusink/gpusink/internal/driver"
)

const (
	smallestBlock = 256
	smallestSlab  = 1 << 20 // pinning costs milliseconds, so small blocks share slabs
	largestClass  = 4 << 20 // above this, sizes are multiples of hugeStep
	hugeStep      = 2 << 20
)

// hostCache hands out pinned memory. Freeing it would stall the device until the
// running kernels end, so it is kept for reuse.
type hostCache struct {
	mu     sync.Mutex
	free   map[int64][]*block // by size
	inUse  int64
	cached int64 // the bytes of the slabs that have no block in use
}

type slab struct {
	ptr   driver.Ptr
	bytes int64
	inUse int
}

// block is pinned memory. It is the stream.Piece that transfers are staged in.
type block struct {
	dev   *device
	slab  *slab
	ptr   driver.Ptr
	bytes []byte
}

func blockSize(bytes int64) int64 {
	if bytes > largestClass {
		return (bytes + hugeStep - 1) &^ (hugeStep - 1)
	}
	return 1 << bits.Len64(uint64(max(bytes, smallestBlock)-1))
}

// get gives at least bytes, holding whatever their last user left.
func (h *hostCache) get(d *device, bytes int64) (*block, error) {
	size := blockSize(bytes)
	if b := h.take(size, nil); b != nil {
		return b, nil
	}
	s := &slab{bytes: max(size, smallestSlab)}
	var memory []byte
	err := d.bound(func() error {
		var r driver.Result
		s.ptr, memory, r = d.drv.MemHostAlloc(s.bytes)
		return d.check("cuMemHostAlloc", r)
	})
	if oom := outOfMemory(err); oom != nil {
		oom.Pinned, oom.Bytes = true, bytes
	}
	if err != nil {
		return nil, err
	}
	fresh := make([]block, s.bytes/size)
	for i := range fresh {
		at := int64(i) * size
		fresh[i] = block{dev: d, slab: s, ptr: s.ptr + driver.Ptr(at), bytes: memory[at : at+size : at+size]}
	}
	return h.take(size, fresh), nil
}

// take adds a new slab's blocks, if given, and takes a free one.
func (h *hostCache) take(size int64, fresh []block) *block {
	h.mu.Lock()
	defer h.mu.Unlock()
	list := h.free[size]
	if fresh != nil {
		h.cached += fresh[0].slab.bytes
		for i := range slices.Backward(fresh) {
			list = append(list, &fresh[i])
		}
	}
	if len(list) == 0 {
		return nil
	}
	if h.free == nil {
		h.free = map[int64][]*block{}
	}
	b := list[len(list)-1]
	h.free[size] = list[:len(list)-1]
	if b.slab.inUse++; b.slab.inUse == 1 {
		h.cached -= b.slab.bytes
	}
	h.inUse += size
	return b
}

// Release puts the block back. It never waits.
func (b *block) Release() {
	h, size := &b.dev.host, int64(len(b.bytes))
	h.mu.Lock()
	h.free[size] = append(h.free[size], b)
	h.inUse -= size
	if b.slab.inUse--; b.slab.inUse == 0 {
		h.cached += b.slab.bytes
	}
	over := h.cached > b.dev.config.KeepPinned
	h.mu.Unlock()
	if over {
		b.dev.janitor.summon()
	}
}

func (h *hostCache) usage() (inUse, cached int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.inUse, h.cached
}

// trim frees idle slabs until at most keep bytes are cached. It can wait, and runs
// with the context bound.
func (h *hostCache) trim(d *device, keep int64) error {
	var surplus []driver.Ptr
	doomed := map[*slab]bool{}
	h.mu.Lock()
	for size, list := range h.free {
		for _, b := range list {
			if s := b.slab; s.inUse == 0 && h.cached > keep && !doomed[s] {
				doomed[s], surplus = true, append(surplus, s.ptr)
				h.cached -= s.bytes
			}
		}
		h.free[size] = slices.DeleteFunc(list, func(b *block) bool { return doomed[b.slab] })
	}
	h.mu.Unlock()
	return freeEach(d, surplus, "cuMemFreeHost", d.drv.MemFreeHost)
}
