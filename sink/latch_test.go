package sink_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/sink"
)

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func TestLatchKeepsTheFirstError(t *testing.T) {
	var l sink.Latch
	early := l.Done()
	assert.False(t, l.Set(nil))
	assert.NoError(t, l.Err())
	assert.False(t, isClosed(early))

	assert.True(t, l.Set(errA))
	assert.False(t, l.Set(errB))
	assert.Same(t, errA, l.Err())
	assert.Same(t, errA, l.Err())
	assert.True(t, isClosed(early))
	assert.True(t, isClosed(l.Done()))
	assert.Zero(t, testing.AllocsPerRun(100, func() { l.Set(errB) }))
}

func TestLatchHasOneWinnerAndWakesEveryWaiter(t *testing.T) {
	for range 500 {
		var l sink.Latch
		var winners atomic.Int32
		var wg sync.WaitGroup
		for _, err := range []error{errA, errB, errC} {
			wg.Go(func() {
				<-l.Done()
				assert.Error(t, l.Err())
			})
			wg.Go(func() {
				if l.Set(err) {
					winners.Add(1)
					assert.Same(t, err, l.Err())
				}
			})
		}
		wg.Wait()
		require.EqualValues(t, 1, winners.Load())
	}
}
