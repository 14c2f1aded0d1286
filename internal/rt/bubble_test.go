package rt_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/rt"
)

// outside gives a way to run a function outside every bubble, as the runtime runs cleanups.
func outside(t *testing.T) func(func()) {
	calls, done := make(chan func()), make(chan struct{})
	go func() {
		for call := range calls {
			call()
			done <- struct{}{}
		}
	}()
	t.Cleanup(func() { close(calls) })
	return func(call func()) { calls <- call; <-done }
}

func TestOutsideABubbleACleanupRunsAtOnce(t *testing.T) {
	assert.False(t, rt.InBubble())
	got := 0
	rt.Cleanup(func(n int) { got = n })(7)
	assert.Equal(t, 7, got)
}

func TestOnlyItsOwnBubbleMakesACall(t *testing.T) {
	run := outside(t)
	synctest.Test(t, func(own *testing.T) {
		assert.True(own, rt.InBubble())
		runtime.LockOSThread() // This lengthens the line that names the bubble.
		defer runtime.UnlockOSThread()
		got := make(chan int, 3)
		cleanup := rt.Cleanup(func(n int) { got <- n })
		run(func() {
			cleanup(1)
			cleanup(2)
			rt.RunCleanups()
			synctest.Test(t, func(*testing.T) {
				rt.Cleanup(func(int) {})
				rt.RunCleanups()
			})
		})
		assert.Empty(own, got)
		rt.RunCleanups()
		rt.RunCleanups()
		assert.Equal(own, []int{1, 2}, []int{<-got, <-got})
		assert.Empty(own, got)
	})
}

func TestABlockedBubbleFindsItsCalls(t *testing.T) {
	run := outside(t)
	synctest.Test(t, func(t *testing.T) {
		got := make(chan int, 1)
		cleanup := rt.Cleanup(func(n int) { got <- n })
		time.Sleep(time.Hour)
		run(func() { cleanup(1) })
		assert.Equal(t, 1, <-got)
	})
}

func TestABubbleThatIsStuckIsStillReported(t *testing.T) {
	defer func() { assert.Regexp(t, "deadlock", recover()) }()
	synctest.Test(t, func(*testing.T) {
		rt.Cleanup(func(int) {})
		select {}
	})
}

func TestDeliverWaitsForAnotherGoroutinesCallsButNotItsOwn(t *testing.T) {
	run := outside(t)
	synctest.Test(t, func(t *testing.T) {
		var finished atomic.Bool
		started := make(chan struct{})
		cleanup := rt.Cleanup(func(int) {
			close(started)
			rt.RunCleanups()
			for range 1000 {
				runtime.Gosched()
			}
			finished.Store(true)
		})
		run(func() { cleanup(0) })
		<-started
		rt.RunCleanups()
		assert.True(t, finished.Load())
	})
}
