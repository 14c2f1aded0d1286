package wait_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/wait"
)

func TestATurnGoesInOrderToThoseWhoStillWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu    sync.Mutex
			turn  wait.Turn
			order []int
		)
		locked := func(fn func()) {
			mu.Lock()
			defer mu.Unlock()
			fn()
		}
		impatient, giveUp := context.WithCancel(t.Context())
		require.True(t, turn.TryTake())
		for i, ctx := range []context.Context{t.Context(), impatient, t.Context(), t.Context()} {
			go locked(func() {
				if turn.Take(ctx, &mu) == nil {
					order = append(order, i)
					assert.ErrorIs(t, turn.Take(ctx, &mu), wait.ErrCycle, "it has the turn already")
					turn.Leave()
				}
			})
			synctest.Wait()
		}
		giveUp()
		synctest.Wait()
		locked(func() {
			turn.Leave()
			assert.False(t, turn.TryTake(), "nobody overtakes the line")
		})
		synctest.Wait()
		assert.Equal(t, []int{0, 2, 3}, order)
		assert.False(t, turn.Taken())
	})
}
