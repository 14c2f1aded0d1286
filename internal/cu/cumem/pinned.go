package cumem

import (
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

const (
	smallestBlock = 256
	smallestSlab  = 1 << 20 // Pinning takes milliseconds, so small blocks share slabs.
	largestClass  = 4 << 20 // Above this, sizes are multiples of HugeStep.
	// HugeStep is the most that the size of a large block is rounded up by.
	HugeStep = 2 << 20
)

// PinnedCache hands out pinned memory. Freeing it would stall the device until the
// running kernels end, so it is kept for reuse.
type PinnedCache struct {
	caches *Caches

	mu     sync.Mutex
	free   map[int64][]*Block // The key is their size.
	inUse  int64
	cached int64 // cached counts the bytes of the slabs that have no block in use.
}

type slab struct {
	ptr   driver.Ptr
	bytes int64
	inUse int
}

// Block is pinned memory. It is the stream.Piece that transfers are staged in.
type Block struct {
	Ptr   driver.Ptr
	Bytes []byte

	cache *PinnedCache
	slab  *slab
}

func blockSize(bytes int64) int64 {
	if bytes > largestClass {
		return (bytes + HugeStep - 1) &^ (HugeStep - 1)
	}
	return 1 << bits.Len64(uint64(max(bytes, smallestBlock)-1))
}

// Get gives at least so many bytes, which hold whatever their last user left.
func (p *PinnedCache) Get(bytes int64) (*Block, error) {
	size := blockSize(bytes)
	if b := p.take(size, nil); b != nil {
		return b, nil
	}
	cu, s := p.caches.cu, &slab{bytes: max(size, smallestSlab)}
	var memory []byte
	err := cu.InContext("cuMemHostAlloc", func() (r driver.Result) { s.ptr, memory, r = cu.Driver.MemHostAlloc(s.bytes); return r })
	if err != nil {
		return nil, err
	}
	fresh := make([]Block, s.bytes/size)
	for i := range fresh {
		at := int64(i) * size
		fresh[i] = Block{cache: p, slab: s, Ptr: s.ptr + driver.Ptr(at), Bytes: memory[at : at+size : at+size]}
	}
	return p.take(size, fresh), nil
}

// take adds a new slab's blocks, if given, and takes a free one.
func (p *PinnedCache) take(size int64, fresh []Block) *Block {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := p.free[size]
	if fresh != nil {
		p.cached += fresh[0].slab.bytes
		for i := range slices.Backward(fresh) {
			list = append(list, &fresh[i])
		}
	}
	if len(list) == 0 {
		return nil
	}
	if p.free == nil {
		p.free = map[int64][]*Block{}
	}
	b := list[len(list)-1]
	p.free[size] = list[:len(list)-1]
	if b.slab.inUse++; b.slab.inUse == 1 {
		p.cached -= b.slab.bytes
	}
	p.inUse += size
	return b
}

// Release puts the block back. It never waits.
func (b *Block) Release() {
	p, size := b.cache, int64(len(b.Bytes))
	p.mu.Lock()
	p.free[size] = append(p.free[size], b)
	p.inUse -= size
	if b.slab.inUse--; b.slab.inUse == 0 {
		p.cached += b.slab.bytes
	}
	over := p.cached > p.caches.limits.KeepPinned
	p.mu.Unlock()
	if over {
		p.caches.Trimmer.Wake()
	}
}

// Usage gives the bytes that are handed out, and those that could be given back.
func (p *PinnedCache) Usage() (inUse, cached int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inUse, p.cached
}

func (p *PinnedCache) overLimit() bool {
	_, cached := p.Usage()
	return cached > p.caches.limits.KeepPinned
}

// takeSurplus takes idle slabs out of the cache, until it has most of them or at most keep
// bytes are left.
func (p *PinnedCache) takeSurplus(keep int64, most int) (surplus []driver.Ptr) {
	taken := map[*slab]bool{}
	p.mu.Lock()
	defer p.mu.Unlock()
	for size, list := range p.free {
		if len(surplus) == most || p.cached <= keep {
			break
		}
		before := len(surplus)
		for _, b := range list {
			if s := b.slab; s.inUse == 0 && p.cached > keep && len(surplus) != most && !taken[s] {
				taken[s], surplus = true, append(surplus, s.ptr)
				p.cached -= s.bytes
			}
		}
		if len(surplus) > before {
			p.free[size] = slices.DeleteFunc(list, func(b *Block) bool { return taken[b.slab] })
		}
	}
	return surplus
}

func (p *PinnedCache) trimAll() error { return p.freeSlabs(p.takeSurplus(0, math.MaxInt)) }

func (p *PinnedCache) freeSlabs(slabs []driver.Ptr) error {
	return cucall.FreeEach(p.caches.cu, slabs, "cuMemFreeHost", p.caches.cu.Driver.MemFreeHost)
}
