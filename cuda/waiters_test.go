package cuda_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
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
