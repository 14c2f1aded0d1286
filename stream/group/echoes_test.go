package group_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
)

func TestFailuresThatOnlyShareASentinelAreAllDelivered(t *testing.T) {
	wrapped := func(shard int, sentinel error) error { return fmt.Errorf("read shard %d: %w", shard, sentinel) }
	for name, errs := range map[string][2]error{
		"both wrap it":   {wrapped(0, io.EOF), wrapped(1, io.EOF)},
		"one is bare":    {io.EOF, wrapped(1, io.EOF)},
		"a plain value":  {syscall.EIO, wrapped(1, syscall.EIO)},
		"one of our own": {wrapped(0, cuda.ErrNoGPU), wrapped(1, cuda.ErrNoGPU)},
	} {
		delivered := func(t *testing.T, err error) {
			assert.ErrorIs(t, err, errs[0])
			assert.ErrorIs(t, err, errs[1])
		}
		t.Run(name+"/steps", func(t *testing.T) {
			r := newRig(t, []int{0, 1})
			delivered(t, r.g.Step(r.ctx, 0, func(ctx context.Context, rank int, _ *cuda.Stream) error {
				if rank == 1 {
					<-ctx.Done()
				}
				return errs[rank]
			}))
		})
		t.Run(name+"/callbacks", func(t *testing.T) {
			r, queued := newRig(t, []int{0}), make(chan struct{})
			for _, err := range errs {
				r.ranks[0].s.Callback(func(context.Context, error) error { <-queued; return err })
			}
			close(queued)
			delivered(t, errors.Join(r.g.Sync(r.ctx), r.g.Reset(r.ctx)))
		})
	}
}

func TestAFailureThatJoinsOneOfOursToTheUsersIsDeliveredOnce(t *testing.T) {
	joined := func(r *rig) error {
		_, ours := cuda.Alloc[byte](r.ctx, r.ranks[0].s.Device(), -1)
		return errors.Join(ours, errCause)
	}
	for name, fail := range map[string]func(*rig) error{
		"step": func(r *rig) error { return r.step(0, func(int) error { return joined(r) }) },
		"callback": func(r *rig) error {
			r.ranks[0].s.Callback(func(context.Context, error) error { return joined(r) })
			return r.g.Sync(r.ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, []int{0})
			err := fail(r)
			assert.Equal(t, 1, strings.Count(err.Error(), errCause.Error()), err)
			assert.NoError(t, r.g.Reset(r.ctx))
		})
	}
}

type several []error

func (several) Error() string { return "several" }

// incomparable passes for comparable until two of them are compared.
type incomparable struct{ error }

func TestAStepsErrorThatCannotBeComparedIsDeliveredOnce(t *testing.T) {
	r := newRig(t, []int{0})
	err := r.step(0, func(int) error { return incomparable{several{io.EOF}} })
	assert.Equal(t, 1, strings.Count(err.Error(), "several"), err)
}

func TestARefusedSyncDoesNotFailTheGroup(t *testing.T) {
	r := newRig(t, []int{0})
	refused := sync.OnceValue(func() error { return r.g.Sync(r.ctx) })
	stop := must(r.ranks[0].s.Watch(stream.Source{Poll: func() error { _ = refused(); return nil }}))(t)
	require.NoError(t, r.ranks[0].s.Sync(r.ctx))
	stop()
	assert.ErrorAs(t, refused(), new(*stream.MisuseError))
	assert.NoError(t, r.g.Sync(r.ctx))
}
