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
