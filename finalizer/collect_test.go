package finalizer_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

func eachCollector(t *testing.T, test func(*testing.T, func(context.Context) error)) {
	t.Run("default", func(t *testing.T) { test(t, finalizer.Collect) })
	t.Run("sentinels", func(t *testing.T) { test(t, finalizer.CollectWithSentinels) })
}

func TestCollectQueuesEverythingUnreachable(t *testing.T) {
	eachCollector(t, func(t *testing.T, collect func(context.Context) error) {
		f := plain(t)
		for range 1000 {
			f.attach("attached", nil, nil)
			f.adopt("adopted")
		}
		f.drop()
		require.NoError(t, collect(f.ctx))
		assert.Len(t, f.released(), 2000)
	})
}

func TestCollectGivesUpBehindABlockedFinalizer(t *testing.T) {
	eachCollector(t, func(t *testing.T, collect func(context.Context) error) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		g := newGate()
		runtime.SetFinalizer(new(owner), func(*owner) { _ = g.pass() })
		runtime.GC()
		<-g.entered
		go func() { runtime.GC(); runtime.GC(); cancel() }()
		assert.ErrorIs(t, collect(ctx), context.Canceled)
		g.open()
		assert.NoError(t, collect(t.Context()))
	})
}

// The runtime then crashes if a cleanup or finalizer can reach its own object.
func TestCleanUnderCheckFinalizers(t *testing.T) {
	isolate.Run(t, func() {
		f := plain(t)
		f.attach("child", f.attach("parent", nil, nil), nil)
		adopted := f.adopt("adopted")
		listed := f.adoptWith("listed", nil)
		runtime.GC()
		runtime.KeepAlive(adopted)
		runtime.KeepAlive(listed)
		assert.Len(t, f.collected(), 4)
	}, "GODEBUG=checkfinalizers=1")
}
