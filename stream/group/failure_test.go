package group_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
	"github.com/gpusink/gpusink/stream/group"
)

// A way to fail. queue runs in the rank's step. If there is a strike, it runs once
// every step is queued and the rank has got as far as the one that fails.
type way struct {
	text   string
	queue  func(r *rig, rank int, struck <-chan struct{}) error
	strike func(r *rig, k *rank)
	fatal  bool
}

func stalls(r *rig, rank int, _ <-chan struct{}) error {
	r.stall(rank)
	return nil
}

var ways = map[string]way{
	"returned": {text: "the cause", queue: func(*rig, int, <-chan struct{}) error { return errCause }},
	"panic":    {text: "panic: oops", queue: func(*rig, int, <-chan struct{}) error { panic("oops") }},
	"goexit": {text: "runtime.Goexit", queue: func(*rig, int, <-chan struct{}) error {
		runtime.Goexit()
		return nil
	}},
	"refused": {text: "the cause", queue: func(r *rig, rank int, _ <-chan struct{}) error {
		r.ranks[rank].s.Run("attention", func(cuda.Native) error { return errCause })
		return nil
	}},
	"swallowed": {text: "out of memory", queue: func(r *rig, rank int, _ <-chan struct{}) error {
		cuda.AllocOn[byte](r.ranks[rank].s, 1<<40)
		_ = r.ranks[rank].s.Sync(r.ctx)
		return nil
	}},
	"source":   {text: `source "the link": the cause`, queue: stalls, strike: func(_ *rig, k *rank) { k.broken.Store(true) }},
	"declared": {text: "the cause", queue: stalls, strike: func(_ *rig, k *rank) { k.s.Fail(errCause) }},
	"drained": {text: "the cause", queue: stalls, strike: func(r *rig, k *rank) {
		k.s.Fail(errCause)
		assert.ErrorIs(r, k.s.Sync(r.ctx), errCause)
	}},
	"callback": {text: "the cause", strike: func(*rig, *rank) {}, queue: func(r *rig, rank int, struck <-chan struct{}) error {
		r.ranks[rank].s.Callback(func(context.Context, error) error { <-struck; return errCause })
		return nil
	}},
	"fault": {text: "illegal address", fatal: true, strike: func(*rig, *rank) {}, queue: func(r *rig, rank int, struck <-chan struct{}) error {
		r.launch(rank, func(c *testgpu.Call) { block(struck)(c); c.Fail(driver.IllegalAddress) })
		return nil
	}},
}

func TestEveryFailureAtEveryRankAndStep(t *testing.T) {
	const size, steps = 3, 3
	for name, way := range ways {
		for blame, options := range map[string][]cuda.DeviceOption{"blame": nil, "noblame": {cuda.NoBlame()}} {
			for at := range size * steps {
				t.Run(fmt.Sprintf("%s/%s/rank%d/step%d", name, blame, at%size, at/size), func(t *testing.T) {
					fails(newRig(t, []int{0, 1, 2}, options...), way, at%size, at/size, steps)
				})
			}
		}
	}
}

func fails(r *rig, way way, failing, at, steps int) {
	k, struck := r.ranks[failing], make(chan struct{})
	var before uint64
	for step := range steps {
		if step == at {
			before, _, _ = k.s.Progress().Read()
		}
		err := r.step(step, func(rank int) error {
			switch {
			case step == at && rank == failing:
				return way.queue(r, rank, struck)
			case step == at:
				r.stall(rank)
			default:
				r.launch(rank, nil)
				r.ranks[rank].s.Callback(func(context.Context, error) error { return nil })
			}
			return nil
		})
		assert.Equal(r, way.strike == nil && step >= at, err != nil, "step %d: %v", step, err)
	}
	if way.strike != nil {
		r.until("the earlier steps end", func() bool { _, ended, _ := k.s.Progress().Read(); return ended >= before })
		way.strike(r, k)
		close(struck)
	}
	for rank, other := range r.ranks { // with nobody calling the group
		if rank != failing {
			r.await("the other ranks are aborted", other.aborted)
		}
	}

	failure := failedAt(r.T, r.g.Sync(r.ctx), failing, at)
	assert.ErrorContains(r, failure.Err, way.text)
	refusal := r.step(steps, func(int) error { panic("a refused step ran") })
	assert.ErrorIs(r, refusal, failure)
	assert.Same(r, failure, r.g.Err())
	var poisoned *cuda.PoisonedError
	assert.Equal(r, way.fatal, errors.As(refusal, &poisoned))
	_, err := r.read((failing + 1) % len(r.ranks))
	assert.ErrorIs(r, as[*cuda.MarkedError](r.T, err), failure)

	if way.fatal {
		assert.Equal(r, []int{failing}, failure.Suspects)
		assert.ErrorContains(r, r.g.Reset(r.ctx), fmt.Sprint("a fatal device error cannot be reset, and rank ", failing))
		assert.Same(r, failure, r.g.Err())
		return
	}
	r.recovers()
}

func TestAFaultOnASharedDeviceClaimsNoMoreThanIsKnown(t *testing.T) {
	for want, busy := range map[string][]int{
		"rank 2 failed, most likely at step 4":                        {2},
		"ranks 1 and 2 share a device that failed at step 4 or later": {1, 2},
		"lost its device at step 4, to work that is not the group's":  nil,
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, []int{0, 1, 1})
			require.NoError(t, r.step(4, func(rank int) error {
				if rank == 0 || len(busy) > 0 && rank >= busy[0] {
					r.stall(rank)
				}
				return nil
			}))
			r.sim.Fault(1, driver.IllegalAddress)
			_ = r.ranks[1].s.Device().Probe(r.ctx)
			r.await("rank 0 is aborted", r.ranks[0].aborted)
			failure := as[*group.Error](t, r.g.Sync(r.ctx))
			assert.Equal(t, busy, failure.Suspects)
			assert.ErrorContains(t, failure, want)
			assert.NoError(t, r.ranks[0].s.Device().Err())
		})
	}
}

func TestAnIdleRanksSourceFreesTheOthers(t *testing.T) {
	r := newRig(t, []int{0, 1})
	require.NoError(t, r.step(2, func(rank int) error {
		if rank == 0 {
			r.stall(rank)
		}
		return nil
	}))
	r.ranks[1].broken.Store(true)
	assert.ErrorIs(t, failedAt(t, r.g.Sync(r.ctx), 1, 2), errCause)
}

// The kernel that fills the stream is one that no abort ends.
func TestAFailureFreesACallerWaitingOnAFullStream(t *testing.T) {
	r, release := newRig(t, []int{0, 1}), make(chan struct{})
	err := r.g.Step(r.ctx, 0, func(ctx context.Context, rank int, _ *cuda.Stream) error {
		if rank == 1 {
			r.until("rank 0 is full", func() bool { return r.ranks[0].s.Device().Stats().Unfinished >= 256 })
			return errCause
		}
		for range 300 {
			r.launch(0, block(release))
		}
		<-ctx.Done()
		return ctx.Err()
	})
	assert.Same(t, failedAt(t, err, 1, 0), err)

	err = r.g.Reset(r.soon())
	assert.Equal(t, []int{0}, as[*group.TimeoutError](t, err).Busy, "Reset waits for the stale work")
	assert.Error(t, r.g.Err())
	close(release)
	r.recovers()
}

func TestAFailureEndsTheContextOfARunningCallback(t *testing.T) {
	r, running := newRig(t, []int{0, 1}), make(chan struct{})
	err := r.step(0, func(rank int) error {
		if rank == 1 {
			<-running
			return errCause
		}
		r.ranks[0].s.Callback(func(ctx context.Context, _ error) error {
			close(running)
			<-ctx.Done()
			return context.Cause(ctx)
		})
		return nil
	})
	_ = failedAt(t, err, 1, 0)
	r.recovers()
}

func TestUnrelatedFailuresAreNotLost(t *testing.T) {
	r := newRig(t, []int{0, 1})
	ownerless, second, loading := errors.New("ownerless"), errors.New("second"), errors.New("loading")
	r.ranks[1].s.Device().Record(ownerless)
	err := r.g.Sync(r.ctx)
	assert.ErrorIs(t, err, ownerless)
	assert.True(t, cuda.ResultOK(err))
	require.NoError(t, r.g.Err())

	err = r.g.Step(r.ctx, 0, func(ctx context.Context, rank int, _ *cuda.Stream) error {
		if rank == 0 {
			return errCause
		}
		<-ctx.Done()
		return second
	})
	assert.ErrorIs(t, failedAt(t, err, 0, 0), errCause)
	assert.ErrorIs(t, err, second)

	r.ranks[0].s.Device().Record(ownerless)
	r.ranks[1].s.Run("load", func(cuda.Native) error { return loading })
	others := as[*cuda.SyncError](t, r.g.Reset(r.ctx))
	assert.True(t, cuda.ResultOK(others))
	require.Len(t, others.Deferred, 2)
	assert.ErrorIs(t, others, loading)
	assert.ErrorIs(t, others, ownerless)
	assert.NoError(t, r.g.Sync(r.ctx))
}

func TestStateThatWasNotLoadedAgainFailsTheNextStep(t *testing.T) {
	r := newRig(t, []int{0})
	require.Error(t, r.step(3, func(rank int) error { r.stall(rank); return errCause }))
	require.NoError(t, r.g.Reset(r.ctx))
	assert.ErrorIs(t, failedAt(t, r.step(4, func(rank int) error { r.launch(rank, nil); return nil }), 0, 4), errCause)
}

func TestAFaultAfterTheFailureStopsTheReset(t *testing.T) {
	r := newRig(t, []int{0, 1})
	require.Error(t, r.step(0, func(int) error { return errCause }))
	r.sim.Fault(1, driver.IllegalAddress)
	err := r.g.Reset(r.ctx)
	assert.ErrorContains(t, err, "cannot be reset, and rank 1")
	assert.False(t, cuda.ResultOK(err))
	assert.Same(t, r.ranks[1].s.Device().Err(), as[*cuda.PoisonedError](t, err))
}

func TestARealFaultIsFoundAtItsRankAndStep(t *testing.T) {
	hardware.Driver(t)
	hardware.TakeTurn(t)
	t.Setenv("GPUSINK_GUARD", "off") // Under -race the guard would stop the fault.
	isolate.Run(t, func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		dev := must(cuda.Place([]int{0, 0}))(t)[0]
		store := must(must(dev.LoadModule(ctx, kernels.PTX))(t).Kernel("store"))(t)
		good := must(cuda.Alloc[int32](ctx, dev, 1))(t)
		g := must(group.New(must(dev.NewStream())(t), must(dev.NewStream())(t)))(t)
		for step := range 6 {
			err := g.Step(ctx, step, func(_ context.Context, rank int, s *cuda.Stream) error {
				switch {
				case rank == 1 && step == 3:
					s.Launch(store, one, cuda.Value(uint64(16)))
				case rank == 1:
					s.Launch(store, one, good.Out())
				}
				return nil
			})
			if step < 3 {
				require.NoError(t, errors.Join(err, g.Sync(ctx)))
			}
		}
		failure := failedAt(t, g.Sync(ctx), 1, 3)
		t.Log(failure)
		assert.ErrorContains(t, g.Reset(ctx), "cannot be reset")
	})
}

func TestResetInventsNoCancellationWhenARankFailsAsAStepBegins(t *testing.T) {
	r := newRig(t, []int{0, 1})
	for range 3000 {
		var failing sync.WaitGroup
		failing.Go(func() { r.ranks[0].s.Fail(errCause) })
		var err error
		for err == nil {
			err = r.step(0, func(rank int) error {
				r.ranks[rank].s.Run("nothing", func(cuda.Native) error { return nil })
				return nil
			})
		}
		failing.Wait()
		require.ErrorIs(t, err, errCause)
		require.NoError(t, r.g.Reset(r.ctx))
	}
}
