package cuda_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestEveryWaiterLearnsOfAFailureWhileTheKernelRuns(t *testing.T) {
	inBothModes(t, func(r *rig) {
		other, x := r.stream(), cuda.Upload(r.s, ramp(4))
		r.sync(r.s)
		release := r.holdUsing(r.s, cuda.Indirect(x.Out()))
		waits := []func(context.Context) error{
			r.s.Sync, r.s.Sync, r.dev.Sync, r.s.RecordEvent().Wait,
			func(ctx context.Context) error { return x.Download(ctx, other, make([]float32, 4)) },
		}
		results := make(chan error, len(waits))
		for _, wait := range waits {
			ctx := &watchedContext{Context: r.ctx}
			go func() { results <- wait(ctx) }()
			r.until("it waits", ctx.asked.Load)
		}
		r.s.Fail(errPeerGone)
		for range waits {
			err := <-results
			assert.ErrorIs(r, err, errPeerGone)
			assert.False(r, cuda.ResultOK(err))
		}
		release()
		assert.NoError(r, r.dev.Sync(r.ctx), "it was delivered once")
	})
}

// watchedContext tells when a call has begun to wait on it.
type watchedContext struct {
	context.Context
	asked atomic.Bool
}

func (c *watchedContext) Done() <-chan struct{} {
	c.asked.Store(true)
	return c.Context.Done()
}

// waiting starts a wait, and returns once it is waiting.
func (r *rig) waiting(wait func(context.Context) error) <-chan error {
	ctx, result := &watchedContext{Context: r.ctx}, make(chan error, 1)
	go func() { result <- wait(ctx) }()
	r.until("it waits", ctx.asked.Load)
	return result
}

func TestEveryWaiterHearsOfEachFailureBeforeIt(t *testing.T) {
	inBothModes(t, func(r *rig) {
		e := r.embedder()
		bad, release := e.ids(r.s, -1, 5), r.hold(r.s)
		e.embed(r.s, e.plain, bad, outputs(r.s).Out())
		r.s.Callback(func(context.Context, error) error { return errPeerGone })
		results := []<-chan error{r.waiting(r.s.Sync), r.waiting(r.s.Sync), r.waiting(r.dev.Sync)}
		release()
		for _, result := range results {
			err := <-result
			is[*cuda.CheckError](r, err)
			assert.ErrorIs(r, err, errPeerGone)
		}
		r.sync(r.s)
	})
}

func TestASyncForSpoiledWorkFailsThoughItsReportIsGone(t *testing.T) {
	inBothModes(t, func(r *rig) {
		e, other := r.embedder(), r.stream()
		bad, x, early, late := e.ids(r.s, -1, 5), outputs(r.s), outputs(other), outputs(other)
		release := r.hold(r.s)
		e.embed(r.s, e.plain, bad, x.Out())
		r.scale(other, x, early, 2)
		first := r.waiting(other.Sync)
		releaseLate := r.hold(other)
		r.scale(other, x, late, 2)
		release()
		is[*cuda.CheckError](r, <-first)
		second := r.waiting(other.Sync)
		releaseLate()
		is[*cuda.CheckError](r, <-second)
		r.sync(other)
		is[*cuda.CheckError](r, r.s.Sync(r.ctx))
	})
}

func TestOneCancellationIsOneFailureHoweverManyHandlesHaveIt(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	for i := range 100 {
		child, done := context.WithCancel(ctx)
		r.s.WithContext([]context.Context{ctx, child}[i%2]).Launch(r.kernel("noop"), one)
		done()
	}
	r.s.Launch(nil, one)
	err := r.s.Sync(r.ctx)
	assert.Len(r, as[*cuda.SyncError](r, err).Work, 2)
	assert.ErrorIs(r, err, context.Canceled)
	assert.ErrorContains(r, err, "the kernel is nil")
}

func TestWhatIsOverAndDeliveredDoesNotComeBack(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	begun := make(chan struct{})
	r.s.Callback(func(context.Context, error) error {
		<-begun
		r.s.Launch(nil, one)
		return nil
	})
	first := r.waiting(r.s.Sync)
	close(begun)
	assert.ErrorContains(r, <-first, "the kernel is nil")
	r.sync(r.s)
}
