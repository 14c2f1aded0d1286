package stream_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

func TestASlowHandlerHoldsUpOnlyTheDevicesSync(t *testing.T) {
	var handled []error
	var pass, open func()
	entered := make(chan struct{})
	r := newRig(t, basic, stream.Config{Handler: func(err error) {
		if handled = append(handled, err); len(handled) == 1 {
			close(entered)
			pass()
		}
	}})
	pass, open = r.gate()
	closed := r.lane("closed")
	closed.Record(errOther)
	require.NoError(t, closed.Close())
	receive(r, entered)
	for range 300 {
		r.Record(errBoom)
	}
	assert.NoError(t, r.lane("s").sync())
	assert.ErrorIs(t, r.Sync(brief(t)), context.DeadlineExceeded)
	open()
	require.NoError(t, r.Sync(r.ctx))
	require.Len(t, handled, 1+256+1)
	assert.Same(t, errOther, handled[0])
	assert.Equal(t, &sink.OverflowError{Dropped: 44}, handled[257])
}

func TestAHandlersPanicAndGoexitComeBackWithTheFailure(t *testing.T) {
	for want, end := range map[string]func(){"panic: oops": func() { panic("oops") }, "Goexit": runtime.Goexit} {
		r := newRig(t, basic, stream.Config{Handler: func(error) { end() }})
		r.Record(errBoom)
		r.Record(errOther)
		err := r.Sync(r.ctx)
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorIs(t, err, errOther)
		assert.NoError(t, r.Sync(r.ctx))
	}
}

func TestAHandlerMaySyncButNotShutDown(t *testing.T) {
	var r *rig
	var synced, shut error
	r = newRig(t, basic, stream.Config{Handler: func(error) { synced, shut = r.Sync(r.ctx), r.Shutdown(r.ctx) }})
	r.Record(errBoom)
	require.NoError(t, r.Sync(r.ctx))
	assert.NoError(t, synced)
	assert.ErrorContains(t, shut, "would wait for itself")
}

func TestAHandlerAndACallbackMayBothSyncTheDevice(t *testing.T) {
	var r *rig
	synced := make(chan error, 2)
	r = newRig(t, basic, stream.Config{Handler: func(error) { synced <- r.Sync(r.ctx) }})
	r.lane("s").then(func(context.Context, error) error {
		r.Record(errBoom)
		synced <- r.Sync(r.ctx)
		return nil
	})
	assert.NoError(t, <-synced)
	assert.NoError(t, <-synced)
}
