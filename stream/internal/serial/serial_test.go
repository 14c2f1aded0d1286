package serial

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// locked gives a queue whose lock is held for the rest of the test.
func locked(t *testing.T, turn func(*Queue)) *Queue {
	q, mu := new(Queue), new(sync.Mutex)
	q.Init(mu, func() { turn(q) })
	mu.Lock()
	t.Cleanup(mu.Unlock)
	return q
}

func TestTurnsRunInOrderAndOutliveGoexit(t *testing.T) {
	var ran []uint64
	q := locked(t, func(q *Queue) {
		assert.True(t, q.Inside())
		ran = append(ran, q.Begun())
		if len(ran) == 2 {
			runtime.Goexit()
		}
	})
	for range 3 {
		q.Add()
	}
	require.NoError(t, q.Await(t.Context(), 3, nil))
	assert.Equal(t, []uint64{1, 2, 2, 3}, ran)
	assert.False(t, q.Busy() || q.Inside())
}

func TestAgainAddsATurnOnlyIfNoneHasYetToBegin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := locked(t, func(q *Queue) {
			q.mu.Unlock()
			defer q.mu.Lock()
			time.Sleep(2 * time.Hour)
		})
		assert.True(t, q.Again())
		assert.False(t, q.Again())
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(t, q.Await(ctx, 1, nil), context.DeadlineExceeded)
		assert.True(t, q.Again())
		require.NoError(t, q.Await(t.Context(), 2, nil))
		assert.EqualValues(t, 2, q.Done())
	})
}

func TestATurnDoesNotWaitForItself(t *testing.T) {
	q := locked(t, func(q *Queue) { assert.NoError(t, q.Await(t.Context(), q.Added(), nil)) })
	q.Add()
	require.NoError(t, q.Await(t.Context(), 1, nil))
}
