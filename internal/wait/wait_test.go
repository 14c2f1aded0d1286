package wait_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/wait"
)

func TestBroadcastWakesEveryPresentWaiterAndNoLaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var c wait.Cond
		broadcast := func() {
			mu.Lock()
			c.Broadcast()
			mu.Unlock()
			synctest.Wait()
		}
		broadcast()
		for range 2 {
			woken := make(chan error, 3)
			for range cap(woken) {
				go func() {
					mu.Lock()
					defer mu.Unlock()
					woken <- c.Wait(t.Context(), &mu)
				}()
			}
			synctest.Wait()
			assert.Empty(t, woken)
			broadcast()
			assert.Len(t, woken, 3)
		}
	})
}

func TestWaitGivesOneMoreLookAfterItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var c wait.Cond
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		mu.Lock()
		assert.NoError(t, c.Wait(ctx, &mu))
		assert.ErrorIs(t, c.Wait(ctx, &mu), context.DeadlineExceeded)
		assert.False(t, mu.TryLock())
	})
}

func TestSleepEndsOnAWakeAndOtherwiseNeverEarly(t *testing.T) {
	var s wait.Sleeper
	s.Close()
	wake := make(chan struct{}, 1)
	for range 2 { // it works again after Close
		wake <- struct{}{}
		s.Sleep(time.Hour, wake)
		assert.Empty(t, wake)
		for _, d := range []time.Duration{0, 50 * time.Microsecond, 2 * time.Millisecond} {
			start := time.Now()
			s.Sleep(d, wake)
			assert.GreaterOrEqual(t, time.Since(start), d)
		}
		s.Close()
	}
}

func TestWaitersThatGiveUpLeaveTheRestWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c condition
		var cancels []func()
		woken := make(chan error, 5)
		for range cap(woken) {
			ctx, cancel := context.WithCancel(t.Context())
			cancels = append(cancels, cancel)
			go func() { woken <- c.wait(ctx) }()
			synctest.Wait()
		}
		for n, i := range []int{0, 4, 2} {
			cancels[i]()
			synctest.Wait()
			assert.Len(t, woken, n+1)
		}
		c.mu.Lock()
		c.cond.Broadcast()
		c.mu.Unlock()
		synctest.Wait()
		assert.Len(t, woken, 5)
	})
}

// Each wait ends by its context and by a Broadcast at once, which leaves a signal behind.
func TestOneCondServesInsideAndOutsideBubblesWithNoStaleWake(t *testing.T) {
	var c condition
	waits := func(t *testing.T) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for range 100 {
			ctx, cancel := context.WithCancel(t.Context())
			told := false
			go func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				told = true
				cancel()
				c.cond.Broadcast()
			}()
			assert.NoError(t, c.cond.Wait(ctx, &c.mu))
			assert.True(t, told)
		}
	}
	for range 2 {
		waits(t)
		synctest.Test(t, waits)
	}
}
