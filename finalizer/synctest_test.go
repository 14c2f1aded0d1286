package finalizer_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
)

func TestCollectedResourcesAreReleasedInTheirBubble(t *testing.T) {
	eachCollector(t, func(t *testing.T, collect func(context.Context) error) {
		synctest.Test(t, func(t *testing.T) {
			f := plain(t)
			// A send from outside the bubble would end the process.
			sent := make(chan string, 3)
			f.attach("attached", nil, func() error { sent <- "attached"; return nil })
			finalizer.SetFinalizer(f.Queue, new(owner), func(*owner) { sent <- "plain" })
			_, err := finalizer.SetFinalizerWith(f.Queue, new(owner), func(*owner) { sent <- "with" }, finalizer.Options{})
			require.NoError(t, err)
			f.drop()
			require.NoError(t, collect(f.ctx))
			require.NoError(t, f.Flush(f.ctx))
			require.Len(t, sent, 3)
			assert.ElementsMatch(t, []string{"attached", "plain", "with"}, []string{<-sent, <-sent, <-sent})
		})
	})
}

func TestShutdownInABubbleWaitsForUnreachableObjects(t *testing.T) {
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			f := plain(t)
			for range 50 {
				f.adoptWith("unreachable", nil)
				cancelInRuntime(f.adoptWith("cancelled", nil))
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			require.NoError(t, f.Shutdown(ctx))
			assert.Len(t, f.released(), 50)
		})
	}
}
