package group_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/stream"
)

func TestEveryMisdeedOfAStepFailsTheGroup(t *testing.T) {
	for name, misdeed := range expect.Misdeeds {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, []int{0, 1})
			err := r.step(3, func(rank int) error {
				if rank == 1 {
					return misdeed.Do()
				}
				r.stall(rank)
				return nil
			})
			assert.ErrorContains(t, failedAt(t, err, 1, 3), misdeed.Text)
			expect.Bounded(t, err)
			r.recovers()
		})
	}
}

func TestTheMethodsOfAStepsErrorMayCallBackIn(t *testing.T) {
	r := newRig(t, []int{0, 0})
	meddler := &expect.Meddler{Call: func() { _, _ = r.g.Err(), r.ranks[0].s.Device().Stats() }}
	err := r.step(0, func(int) error { return meddler })
	assert.ErrorIs(t, err, meddler)
	assert.ErrorContains(t, err, "meddled")
	r.recovers()
}

func TestAUsersErrorJoinedToTheGroupsFailureIsDelivered(t *testing.T) {
	errOwn := errors.New("the user's own")
	for name, echo := range map[string]func(context.Context, *rig) error{
		"the context's error": func(ctx context.Context, _ *rig) error { return ctx.Err() },
		"the context's cause": func(ctx context.Context, _ *rig) error { return context.Cause(ctx) },
		"the group's error":   func(_ context.Context, r *rig) error { return r.g.Err() },
		"its stream's error":  func(_ context.Context, r *rig) error { _ = r.g.Err(); return r.ranks[1].s.Sync(r.ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, []int{0, 1})
			err := r.g.Step(r.ctx, 0, func(ctx context.Context, rank int, _ *cuda.Stream) error {
				if rank == 0 {
					return errCause
				}
				<-ctx.Done()
				return errors.Join(echo(ctx, r), errOwn)
			})
			assert.ErrorIs(t, failedAt(t, err, 0, 0), errCause)
			assert.ErrorIs(t, err, errOwn)
			assert.Equal(t, 1, strings.Count(err.Error(), errCause.Error()), "the echo is dropped from: %v", err)
		})
	}
}

func TestAStepMayUseAnotherGroupButNotWaitForItself(t *testing.T) {
	outer, inner := newRig(t, []int{0}), newRig(t, []int{0})
	var refusal error
	require.NoError(t, outer.step(0, func(int) error {
		return inner.step(0, func(rank int) error {
			inner.launch(rank, nil)
			refusal = outer.g.Sync(outer.ctx)
			return nil
		})
	}))
	assert.ErrorAs(t, refusal, new(*stream.MisuseError))
	assert.NoError(t, errors.Join(outer.g.Sync(outer.ctx), inner.g.Sync(inner.ctx)), "the refusal changed nothing")
	assert.EqualValues(t, 1, must(inner.read(0))(t))
}
