package cuda

import (
	"maps"
	"math/bits"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/guard"
)

// allocations finds the allocation that holds an address which is passed by Value.
//
// One of class c has from 1<<c up to 2<<c bytes. So no two of a class start in the same 1<<c bytes,
// and an address can be held only by one that starts in three such cells.
type allocations struct {
	mu      sync.RWMutex
	cells   map[allocationCell]span
	most    int // The map has held so many since it was made.
	counts  [64]int
	classes uint64 // The classes that have any.
}

type allocationCell struct {
	class int
	index uint64
}

func cellOf(a *allocation) allocationCell {
	class := bits.Len64(uint64(a.bytes)) - 1
	return allocationCell{class, uint64(a.ptr) >> class}
}

// adopt hears of new memory that is ours to free. With the guard off, it is indexed only once its
// address is asked for, since a module that turns the guard on may then be passed that.
func (d *device) adopt(a *allocation, kind, label string) {
	if a.ours = a.bytes > 0; d.guard != guard.Off {
		d.allocations.add(a, kind, label)
	}
}

// index is for memory whose address a program has asked for.
func (m *memory) index() {
	if m.dev != nil {
		m.dev.d.allocations.add(m.held, m.kind, m.label)
	}
}

func (all *allocations) add(a *allocation, kind, label string) {
	if !a.ours || a.indexed.Load() {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if a.indexed.Swap(true) || a.freed.Load() { // A free that this does not see will see indexed.
		return
	}
	if all.cells == nil {
		all.cells = map[allocationCell]span{}
	}
	c := cellOf(a)
	all.cells[c] = span{Range: guard.Range{Start: uint64(a.ptr), End: uint64(a.ptr) + uint64(a.bytes), Writable: true}, kind: kind, label: label}
	all.counts[c.class]++
	all.classes |= 1 << c.class
}

// remove must come after freed is set, and before the memory is given back and its address used again.
func (all *allocations) remove(a *allocation) {
	if !a.indexed.Load() {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	c := cellOf(a)
	if _, added := all.cells[c]; !added {
		return
	}
	delete(all.cells, c)
	if all.counts[c.class]--; all.counts[c.class] == 0 {
		all.classes &^= 1 << c.class
	}
	all.most = max(all.most, len(all.cells))
	if all.most > 1024 && len(all.cells) < all.most/4 { // A map never gives its room back.
		all.cells, all.most = maps.Collect(maps.All(all.cells)), len(all.cells)
	}
}

// holding also gives what the address may reach. That includes an allocation that it is the end of.
func (all *allocations) holding(address uint64) (s span, reach guard.Range, found bool) {
	if address < guard.LowestAddress {
		return s, reach, false
	}
	all.mu.RLock()
	defer all.mu.RUnlock()
	var before span
	for classes := all.classes; classes != 0; classes &= classes - 1 {
		class := bits.TrailingZeros64(classes)
		for back := range uint64(3) {
			switch other := all.cells[allocationCell{class, address>>class - back}]; {
			case other.End == address:
				before = other
			case other.Start <= address && address < other.End:
				s = other
			}
		}
	}
	if s.End == 0 {
		s = before
	}
	if reach = s.Range; before.End != 0 {
		reach.Start = before.Start
	}
	return s, reach, s.End != 0
}
