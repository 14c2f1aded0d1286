package cuda

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

func TestTheIndexOfAllocationsGivesItsRoomBack(t *testing.T) {
	const n = 100_000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	nth := func(i int, indexed bool) *allocation {
		a := &allocation{ptr: driver.Ptr(1<<40 + 256*i), bytes: 256, ours: true}
		a.indexed.Store(indexed)
		return a
	}
	all, before := new(allocations), heap()
	for i := range n {
		all.add(nth(i, false), kindBuffer, "")
	}
	full := heap() - before
	for i := 1; i < n; i++ {
		all.remove(nth(i, true))
	}
	assert.Less(t, heap()-before, full/10)
	_, _, found := all.holding(1<<40 + 44)
	assert.True(t, found)
}
