package stream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

func TestWaitsFollowTheBubblesClock(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		s.block(x.Out())
		for name, wait := range map[string]func(context.Context) error{
			"Sync": s.Sync, "device Sync": r.Sync, "Wait": s.Point(nil, nil).Wait,
			"Access": func(ctx context.Context) error { return x.Access(ctx, 0, 8, succeeds) },
		} {
			began := time.Now()
			ctx, cancel := context.WithTimeout(r.ctx, 10*time.Millisecond)
			assert.ErrorIs(t, wait(ctx), context.DeadlineExceeded, name)
			assert.Equal(t, 10*time.Millisecond, time.Since(began), name)
			cancel()
		}
	})
}

func TestAStreamIsCollectedInItsBubble(t *testing.T) {
	inBubbles(t, ordered, func(t *testing.T, r *rig) {
		closed := make(chan struct{}) // Closing this from outside the bubble would end the process.
		r.on(func() error { close(closed); return nil }, "Close")
		func() {
			s := r.lane("dropped")
			s.launch("k", nothing)
			s.refused()
		}()
		require.NoError(t, finalizer.Collect(r.ctx))
		receive(r, closed)
		assert.Len(t, as[*stream.SyncError](t, r.Sync(r.ctx)).Deferred, 1)
	})
}
