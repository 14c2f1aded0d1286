package testgpu

import (
	"reflect"
	"slices"
	"sort"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// hostAlign aligns pinned memory, and is the least gap after it.
const hostAlign = 256

func addressOf(b []byte) driver.Ptr { return driver.Ptr(reflect.ValueOf(b).Pointer()) }

// placeOnHost gives pinned memory its bytes, whose address the device shares.
func (a *allocation) placeOnHost(static bool) {
	size := int(a.size) + 2*hostAlign
	if static {
		a.static = staticArea.take(size)
	}
	room := a.static
	if room == nil {
		room = make([]byte, size)
	}
	a.data = room[-addressOf(room)%hostAlign:][:a.size:a.size]
	a.base = addressOf(a.data)
}

func (a *allocation) returnStatic() {
	if a.static != nil {
		staticArea.give(a.static)
		a.static = nil
	}
}

// hostRanges is where pinned memory is and has been, in order. A freed range stays
// until its addresses are used again.
type hostRanges []hostRange

type hostRange struct {
	start, end driver.Ptr
	live       *allocation // nil once freed
}

// search gives the index of the first range that ends after p.
func (h hostRanges) search(p driver.Ptr) int {
	return sort.Search(len(h), func(i int) bool { return h[i].end > p })
}

func (h *hostRanges) add(a *allocation) {
	added := hostRange{a.base, a.base + driver.Ptr(a.size), a}
	from := h.search(added.start)
	to := from
	for to < len(*h) && (*h)[to].start < added.end {
		to++
	}
	*h = slices.Replace(*h, from, to, added)
}

func (h hostRanges) find(p driver.Ptr) (a *allocation, freed bool) {
	i := h.search(p)
	if i == len(h) || p < h[i].start {
		return nil, false
	}
	return h[i].live, h[i].live == nil
}
