package group_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream/group"
)

// inABubble runs a test on two devices, and shuts them down before the bubble ends.
func inABubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, []int{0, 1})
		test(t, r)
		for _, k := range r.ranks {
			assert.NoError(t, k.s.Device().Shutdown(r.ctx))
		}
	})
}

func TestAGroupsDeadlineFollowsTheBubblesClock(t *testing.T) {
	t.Setenv("GPUSINK_TIMEOUT", "200ms")
	inABubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.step(4, func(rank int) error { r.stall(rank); return nil }))
		began := time.Now()
		err := r.g.Sync(t.Context())
		assert.Equal(t, 200*time.Millisecond, time.Since(began))
		assert.ErrorIs(t, failedAt(t, err, 0, 4), context.DeadlineExceeded)
		r.recovers()
	})
}

func TestAGroupIsCollectedInItsBubble(t *testing.T) {
	inABubble(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.step(0, func(rank int) error { r.launch(rank, nil); return nil }))
		r.g = nil
		require.NoError(t, finalizer.Collect(r.ctx))
		r.g = must(group.New(r.ranks[0].s, r.ranks[1].s))(t) // A stream is in one group at a time.
		assert.NoError(t, r.g.Sync(r.ctx))
	})
}
