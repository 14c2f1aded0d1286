package group_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream/group"
)

func TestTheTimeoutVariable(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"": 5 * time.Minute, "90s": 90 * time.Second, "2m": 2 * time.Minute, " 45 ": 45 * time.Second, "0.5": time.Second / 2,
	} {
		t.Setenv("GPUSINK_TIMEOUT", value)
		assert.Equal(t, want, must(group.Timeout())(t), value)
	}
	for _, value := range []string{"soon", "0", "-3", "-1s", "1e3", ".", "NaN", "99999999999999999999"} {
		t.Setenv("GPUSINK_TIMEOUT", value)
		_, err := group.New[*cuda.Stream]()
		assert.ErrorContains(t, err, `GPUSINK_TIMEOUT is "`+value+`"`)
	}
}

func TestATimeoutNamesTheBusyRanksAndAbortsThem(t *testing.T) {
	for want, ctx := range map[string]func(*rig) context.Context{
		"ranks 0 and 2 still busy (the context's deadline, which overrides GPUSINK_TIMEOUT)": (*rig).soon,
		"ranks 0 and 2 still busy (after 30ms; set GPUSINK_TIMEOUT":                          func(*rig) context.Context { return context.Background() },
	} {
		t.Run(want, func(t *testing.T) {
			t.Setenv("GPUSINK_TIMEOUT", "30ms")
			r := newRig(t, []int{0, 1, 2})
			for step, stalled := range []int{2, 0} {
				require.NoError(t, r.step(step, func(rank int) error {
					if rank == stalled {
						r.stall(rank)
					}
					return nil
				}))
			}
			err := r.g.Sync(ctx(r))
			_ = failedAt(t, err, 2, 0)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, []int{0, 2}, as[*group.TimeoutError](t, err).Busy)
			assert.ErrorContains(t, err, want)
			assert.Regexp(t, "troubleshooting.md#group-timeout$", err.Error())
			r.await("the source is aborted", r.ranks[0].aborted)
			r.recovers()
		})
	}
}

func TestTheDeadlineEndsAStepThatWaitsForRoom(t *testing.T) {
	r := newRig(t, []int{0})
	var err error
	for step := 0; r.g.Err() == nil; step++ { // a deadline that has passed at the start only refuses
		err = r.g.Step(r.soon(), step, func(context.Context, int, *cuda.Stream) error {
			for range 300 {
				r.stall(0)
			}
			return nil
		})
	}
	assert.Equal(t, []int{0}, as[*group.TimeoutError](t, err).Busy)
	r.recovers()
}

func TestCancellingASyncLeavesTheGroupSound(t *testing.T) {
	r, release := newRig(t, []int{0}), make(chan struct{})
	require.NoError(t, r.step(0, func(rank int) error { r.launch(rank, block(release)); return nil }))
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	assert.ErrorIs(t, r.g.Sync(ctx), context.Canceled)
	assert.ErrorIs(t, r.g.Step(ctx, 1, func(context.Context, int, *cuda.Stream) error { return errCause }), context.Canceled)
	close(release)
	assert.NoError(t, r.g.Sync(r.ctx))
}

func TestACallFromInsideAStepIsRefused(t *testing.T) {
	r := newRig(t, []int{0})
	var misuse *cuda.MisuseError
	require.NoError(t, r.step(0, func(int) error {
		assert.ErrorAs(t, r.g.Sync(r.ctx), &misuse)
		assert.ErrorAs(t, r.g.Reset(r.ctx), &misuse)
		assert.ErrorAs(t, r.step(1, func(int) error { return errCause }), &misuse)
		return nil
	}))
	assert.NoError(t, r.g.Sync(r.ctx), "a refused call changes nothing")
}
