package bubble_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/bubble"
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
	assert.False(t, bubble.Inside())
	got := 0
	bubble.Cleanup(func(n int) { got = n })(7)
	assert.Equal(t, 7, got)
}

func TestOnlyItsOwnBubbleMakesACall(t *testing.T) {
	run := outside(t)
	synctest.Test(t, func(own *testing.T) {
		assert.True(own, bubble.Inside())
		runtime.LockOSThread() // This lengthens the line that names the bubble.
		defer runtime.UnlockOSThread()
		got := make(chan int, 3)
		cleanup := bubble.Cleanup(func(n int) { got <- n })
		run(func() {
			cleanup(1)
			cleanup(2)
			bubble.Deliver()
			synctest.Test(t, func(*testing.T) {
				bubble.Cleanup(func(int) {})
				bubble.Deliver()
			})
		})
		assert.Empty(own, got)
		bubble.Deliver()
		bubble.Deliver()
		assert.Equal(own, []int{1, 2}, []int{<-got, <-got})
		assert.Empty(own, got)
	})
}

func TestABlockedBubbleFindsItsCalls(t *testing.T) {
	run := outside(t)
	synctest.Test(t, func(t *testing.T) {
		got := make(chan int, 1)
		cleanup := bubble.Cleanup(func(n int) { got <- n })
		time.Sleep(time.Hour)
		run(func() { cleanup(1) })
		assert.Equal(t, 1, <-got)
	})
}

func TestABubbleThatIsStuckIsStillReported(t *testing.T) {
	defer func() { assert.Regexp(t, "deadlock", recover()) }()
	synctest.Test(t, func(*testing.T) {
		bubble.Cleanup(func(int) {})
		select {}
	})
}

func TestDeliverWaitsForAnotherGoroutinesCallsButNotItsOwn(t *testing.T) {
	run := outside(t)
	synctest.Test(t, func(t *testing.T) {
		var finished atomic.Bool
		started := make(chan struct{})
		cleanup := bubble.Cleanup(func(int) {
			close(started)
			bubble.Deliver()
			for range 1000 {
				runtime.Gosched()
			}
			finished.Store(true)
		})
		run(func() { cleanup(0) })
		<-started
		bubble.Deliver()
		assert.True(t, finished.Load())
	})
}
