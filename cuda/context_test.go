package cuda_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

type requestKey struct{}

func request(r *rig, name string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithValue(r.ctx, requestKey{}, name))
	r.Cleanup(cancel)
	return ctx, cancel
}

func TestAHandlesContextSkipsOnlyItsOwnWork(t *testing.T) {
	inBothModes(t, func(r *rig) {
		store, y := r.kernel("store"), cuda.Upload(r.s, []int32{0})
		g := must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error { s.Launch(store, one, y.Out()); return nil }))(r)
		ctx, cancel := request(r, "gone")
		s := r.s.WithContext(ctx).With(cuda.Label("gone"))
		cancel()
		for i, queue := range []func(){
			func() { s.Launch(store, one, y.Out()) },
			func() { s.Replay(g) },
			func() { y.Fill(s, 3) },
			func() { y.Upload(s, []int32{3}) },
			func() { cuda.AllocOn[int32](s, 1) },
			func() { s.RecordEvent() },
			func() { s.Run("library", func(cuda.Native) error { return errors.New("it ran") }) },
		} {
			queue()
			err := r.s.Sync(r.ctx)
			assert.ErrorContains(r, err, "skipped after the handle's context ended: context canceled", i)
			assert.True(r, cuda.ContextEnded(ctx, err), i)
			assert.EqualValues(r, i+1, r.dev.Stats().Canceled)
		}
		s.WithContext(r.ctx).Launch(store, one, y.Out())
		assert.Equal(r, []int32{1}, download(r, r.s, y))
	})
}

func TestEitherContextEndsAWaitForRoom(t *testing.T) {
	for _, whose := range []string{"handle", "stream"} {
		t.Run(whose, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				r.skipIfSanitized(fillsQueue)
				contexts := map[string]context.Context{"handle": r.ctx, "stream": r.ctx}
				ctx, cancel := request(r, whose)
				contexts[whose] = ctx
				s, noop := r.stream(cuda.Context(contexts["stream"])).WithContext(contexts["handle"]), r.kernel("noop")
				release, queued := r.hold(s), make(chan struct{})
				go func() {
					defer close(queued)
					for range 300 {
						s.Launch(noop, one)
					}
				}()
				r.until("the stream is full", func() bool { return r.dev.Stats().Unfinished >= 256 })
				cancel()
				<-queued
				require.NoError(r, r.ctx.Err())
				release()
				assert.ErrorContains(r, s.Sync(r.ctx), "skipped after the "+whose+"'s context ended")
			})
		})
	}
}

func TestACallbackGetsItsHandlesContext(t *testing.T) {
	everywhere(t, func(r *rig) {
		for _, ends := range []int{0, 1} {
			ofHandle, cancelHandle := request(r, "handle")
			ofStream, cancelStream := request(r, "stream")
			s := r.stream(cuda.Context(ofStream))
			s.WithContext(ofHandle).Callback(func(ctx context.Context, status error) error {
				assert.Equal(r, "handle", ctx.Value(requestKey{}))
				assert.NoError(r, errors.Join(ctx.Err(), s.Sync(ctx)))
				[]func(){cancelHandle, cancelStream}[ends]()
				<-ctx.Done()
				return status
			})
			r.sync(s)
		}
	})
}

func TestAHandleWithAContextKeepsItsStreamOpen(t *testing.T) {
	everywhere(t, func(r *rig) {
		s := r.stream().WithContext(r.ctx)
		r.collect()
		assert.Equal(r, ramp(2), download(r, s, cuda.Upload(s, ramp(2))))
		require.NoError(r, s.Close())
		is[*cuda.ClosedError](r, s.Sync(r.ctx))
		runtime.KeepAlive(s)
	})
}

func TestAnotherRequestsCancellationIsNamed(t *testing.T) {
	everywhere(t, func(r *rig) {
		ctx, cancel := request(r, "first")
		cancel()
		for whose, first := range map[string]*cuda.Stream{
			`stream "first"`:              r.stream(cuda.Label("first"), cuda.Context(ctx)),
			`a handle on stream "pooled"`: r.stream(cuda.Label("pooled")).WithContext(ctx),
		} {
			pool := must(cuda.Alloc[int32](r.ctx, r.dev, 3, cuda.Label("kv pool")))(r)
			must(pool.Slice(0, 1))(r).Fill(first, 1)
			cuda.Copy(r.s, must(pool.Slice(1, 2))(r), must(pool.Slice(2, 3))(r))
			err := r.s.Sync(r.ctx)
			assert.ErrorContains(r, err, `skipped after buffer "kv pool" was left with no good data when the context of `+whose+" ended: context canceled")
			assert.ErrorIs(r, err, context.Canceled)
			assert.False(r, cuda.ContextEnded(r.ctx, err))
			assert.True(r, cuda.ContextEnded(ctx, first.Sync(r.ctx)))
		}
	})
}

func TestContextEndedHidesNoRealFailure(t *testing.T) {
	everywhere(t, func(r *rig) {
		ctx, cancel := request(r, "first")
		s, y := r.s.WithContext(ctx), cuda.AllocOn[float32](r.s, 1)
		r.spoil(s, y)
		cancel()
		y.Fill(s, 1)
		assert.True(r, cuda.ContextEnded(ctx, s.Sync(ctx)), "a wait that gave up")
		assert.False(r, cuda.ContextEnded(ctx, s.Sync(r.ctx)))
		assert.False(r, cuda.ContextEnded(ctx, nil))
		stats := r.dev.Stats()
		assert.Equal(r, []uint64{2, 1}, []uint64{stats.Recorded, stats.Canceled})
	})
}
