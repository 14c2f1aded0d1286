package rt_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/rt"
)

func TestIdentitiesAreStableAndDistinct(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for name, identify := range map[string]func() uint64{"goroutine": rt.Goroutine, "thread": rt.Thread} {
		me, other := identify(), make(chan uint64)
		go func() { other <- identify() }()
		assert.NotContains(t, []uint64{0, me}, <-other, name)
		assert.NotZero(t, me, name)
		assert.Equal(t, me, identify(), name)
	}
}

// deep asks from the top of a stack that had to be moved to make room.
func deep(frames int) uint64 {
	var room [256]uint64
	if frames == 0 {
		return rt.Goroutine()
	}
	room[frames%len(room)] = deep(frames - 1)
	return slices.Max(room[:])
}

func TestLivingGoroutinesKeepTheirOwnIdentities(t *testing.T) {
	ids := make([]uint64, 100)
	var all, alive sync.WaitGroup
	alive.Add(len(ids))
	for i := range ids {
		all.Go(func() {
			ids[i] = rt.Goroutine()
			alive.Done()
			alive.Wait()
			assert.Equal(t, ids[i], deep(100))
		})
	}
	all.Wait()
	slices.Sort(ids)
	assert.Len(t, slices.Compact(ids), 100)
}
