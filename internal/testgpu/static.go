package testgpu

import (
	"slices"
	"sync"
)

// staticArea is memory outside Go's heap that the race detector still watches. Under
// the detector, converting a heap address to a pointer kills the process, and memory
// from the system would hide both races and the order that atomics give.
var staticArea area

// staticBytes holds no pointers, which keeps it out of the runtime's pointer checks.
// Pages that are never touched cost nothing.
var staticBytes [staticSize]byte

type area struct {
	mu    sync.Mutex
	taken [][2]int // start and end, in order
}

// take gives nil if there is no room.
func (a *area) take(size int) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	start, i := 0, 0
	for ; i < len(a.taken) && a.taken[i][0]-start < size; i++ {
		start = a.taken[i][1]
	}
	if size > len(staticBytes)-start {
		return nil
	}
	a.taken = slices.Insert(a.taken, i, [2]int{start, start + size})
	return staticBytes[start : start+size]
}

func (a *area) give(b []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	start := len(staticBytes) - cap(b)
	a.taken = slices.DeleteFunc(a.taken, func(t [2]int) bool { return t[0] == start })
}
