package wait_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/wait"
)

func TestAGateShutsOnlyOnceEveryCallHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g wait.Gate
		require.True(t, g.TryEnter())
		began, end := make(chan struct{}, 1), make(chan struct{})
		go g.Shut(func() { began <- struct{}{}; <-end })
		synctest.Wait()
		assert.Empty(t, began)
		assert.False(t, g.TryEnter(), "new calls must not starve it")
		g.Leave()
		<-began

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(t, g.Enter(ctx), context.DeadlineExceeded)
		close(end)
		assert.NoError(t, g.Enter(t.Context()))
	})
}
