package stream_test

import (
	"context"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func TestCallbacksRunInOrderThroughErrorsPanicsAndGoexit(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		open := s.block()
		var order []int
		var failed []bool
		for i, fn := range []func() error{succeeds, fails, panics, func() error { runtime.Goexit(); return nil }, succeeds} {
			s.then(func(_ context.Context, status error) error {
				order, failed = append(order, i), append(failed, status != nil)
				return fn()
			})
		}
		open()
		assert.Regexp(t, `^callback.*: boom\n.*panic: boom\n.*Goexit\)$`, s.sync())
		assert.Equal(t, []int{0, 1, 2, 3, 4}, order)
		assert.Equal(t, []bool{false, false, true, true, true}, failed)
		assert.NoError(t, s.status()())
	})
}

func TestASlowCallbackHoldsUpNoWorkAndNoOtherStream(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		pass, open := r.gate()
		entered := make(chan struct{})
		s.then(func(context.Context, error) error { close(entered); pass(); return nil }, x.In())
		receive(r, entered)
		s.launch("k", nothing)
		assert.NoError(t, s.Point(nil, nil).Wait(r.ctx))
		assert.NoError(t, r.lane("other").status()())
		assert.ErrorIs(t, s.Sync(brief(t)), context.DeadlineExceeded)
		assert.EqualValues(t, 1, x.n.Load())
		open()
		assert.NoError(t, s.sync())
		assert.Zero(t, x.n.Load())
	})
}

func TestACallbackFollowsTheWritersOfItsData(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b, x := r.lane("a"), r.lane("b"), r.cell("x")
		open := a.block()
		a.launch("set", func() { x.value = 5 }, x.Out())
		b.then(func(context.Context, error) error { assert.Equal(t, 5, x.value); return nil }, x.In())
		assert.ErrorIs(t, b.Sync(brief(t)), context.DeadlineExceeded)
		open()
		assert.NoError(t, b.sync())
	})
}

// The data is bad before the write and after it, so no order makes it good.
func TestACallbackIsToldOfAWriterThatFailsWhileBeingIssued(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	a, b, x := r.lane("a"), r.lane("b"), r.cell("x")
	a.refused(x.Out())
	pass, open := r.gate()
	entered := make(chan struct{})
	go a.Submit(nil, func() error { close(entered); pass(); return errBoom }, x.Out())
	receive(r, entered)
	told := b.status(x.In())
	open()
	assert.ErrorIs(t, told(), errBoom)
}

func TestCallbacksRunWhenTheStreamTakesNoWork(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(r.ctx)
		cancelled, closed, live := r.laneWith(stream.Options{Context: ctx}), r.lane("closed"), r.lane("live")
		cancel()
		assert.ErrorIs(t, cancelled.status()(), context.Canceled)
		require.NoError(t, closed.Close())
		assert.ErrorContains(t, closed.status()(), "is closed")
		live.block()
		behind := live.status()
		r.Record(errFault)
		assert.Same(t, r.Err(), behind())
		assert.Same(t, r.Err(), live.status()())
	})
}

func TestACallbackMaySyncButNotShutDown(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		s.then(func(ctx context.Context, _ error) error {
			s.launch("set", func() { x.value = 2 }, x.Out())
			value, err := s.read(x)
			assert.Equal(t, 2, value)
			assert.NoError(t, r.Sync(r.ctx))
			assert.NoError(t, <-background(func() error { return s.Sync(ctx) }))
			assert.ErrorContains(t, r.Shutdown(r.ctx), "would wait for itself")
			return err
		})
		assert.NoError(t, s.sync())
	})
}

func TestARingOfCallbacksMaySyncOnEachOther(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		ring := []lane{r.lane("a"), r.lane("b"), r.lane("c")}
		var running sync.WaitGroup
		running.Add(len(ring))
		for i, s := range ring {
			s.then(func(context.Context, error) error {
				running.Done()
				running.Wait()
				return ring[(i+1)%len(ring)].sync()
			})
		}
		assert.NoError(t, r.Sync(r.ctx))
	})
}

func TestCallbacksAreBoundedExceptFromACallback(t *testing.T) {
	const bound = 4096
	r := newRig(t, basic, stream.Config{})
	s, ran := r.lane("s"), 0
	count := func(context.Context, error) error { ran++; return nil }
	pass, open := r.gate()
	s.then(func(context.Context, error) error {
		pass()
		assert.Equal(t, bound, r.Stats().Callbacks)
		s.then(count)
		return nil
	})
	queued := background(func() error {
		for range bound + 100 {
			s.then(count)
		}
		return nil
	})
	r.until(func() bool { return r.Stats().Callbacks >= bound }, "at the bound")
	open()
	require.NoError(t, receive(r, queued))
	require.NoError(t, s.sync())
	assert.Equal(t, bound+101, ran)
}
