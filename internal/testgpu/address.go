package testgpu

import (
	"math/bits"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
)

// A device address is a size class in its top byte, then a slot of 1<<class bytes. So
// any address leads to its allocation in one step, and slots are never reused.
// A slot is over twice its allocation's size: an overrun lands in nothing.
const (
	classShift    = 56
	smallestClass = 9
	maxAllocation = 1 << 44
)

// freshByte fills new memory, so that code which counts on zeros fails. It makes a NaN of every kind of float.
const freshByte = 0xFF

type memoryKind int

const (
	deviceMemory memoryKind = iota
	pinnedMemory
	globalMemory
)

type allocation struct {
	owned
	kind memoryKind
	base driver.Ptr
	size int64
	pool *pool

	// early is true until a stream-ordered allocation's turn has come.
	early bool
	// freedAt is the serial of the call that freed it, which may not have run yet.
	freedAt uint64
	// users counts the references of unfinished work.
	users int

	once sync.Once
	data []byte
	// static is the part of the static area that pinned memory lies in, if any.
	static []byte
}

// bytes gives the contents. They are made on first use, so that memory which is
// only ever allocated and freed costs the host nothing.
func (a *allocation) bytes() []byte {
	a.once.Do(func() {
		if a.kind != pinnedMemory {
			// Words, so that it is aligned for any element.
			a.data = raw.Bytes(make([]uint64, (a.size+7)/8))[:a.size:a.size]
		}
		if a.kind != globalMemory {
			fill(a.data, []byte{freshByte})
		}
	})
	return a.data
}

func (a *allocation) holds(p driver.Ptr, bytes int64) bool {
	return bytes >= 0 && bytes <= a.size-int64(p-a.base)
}

func fill(b, pattern []byte) {
	for n := copy(b, pattern); n < len(b); {
		n += copy(b[n:], b[:n])
	}
}

type addressSpace struct {
	live  map[driver.Ptr]*allocation // by base
	slots [256]uint64                // how many each class has issued
	host  hostRanges
}

func (m *addressSpace) add(a *allocation) *allocation {
	if a.kind == pinnedMemory {
		m.host.add(a)
	} else {
		class := max(smallestClass, bits.Len64(uint64(a.size))+1)
		a.base = driver.Ptr(uint64(class)<<classShift | m.slots[class]<<class)
		m.slots[class]++
	}
	m.live[a.base] = a
	return a
}

func (m *addressSpace) remove(a *allocation) {
	delete(m.live, a.base)
	if a.kind == pinnedMemory {
		m.host[m.host.search(a.base)].live = nil
		a.returnStatic()
	}
}

// find gives the allocation that holds p, or else whether one used to.
func (m *addressSpace) find(p driver.Ptr) (a *allocation, freed bool) {
	class := p >> classShift
	if class == 0 {
		return m.host.find(p)
	}
	a = m.live[p>>class<<class]
	if a == nil {
		return nil, uint64(p&(1<<classShift-1))>>class < m.slots[class]
	}
	if !a.holds(p, 1) {
		return nil, false
	}
	return a, false
}
