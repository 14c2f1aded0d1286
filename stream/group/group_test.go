package group_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

func plain(t *testing.T) *stream.Stream {
	return must(must(stream.NewDevice(stream.Config{}))(t).NewStream(instant{}, stream.Options{Exclusive: true}))(t)
}

func nothing() error { return nil }

func TestAPlacementNamesTheRankAndTheDevices(t *testing.T) {
	sim := testgpu.New(testgpu.Config{Devices: 2})
	defer sim.Close()
	for rank, ordinals := range [][]int{nil, {0, -1}, {1, 0, 7}} {
		_, err := cuda.Place(ordinals, using(sim))
		placement := as[*group.PlacementError](t, err)
		assert.Equal(t, rank, placement.Rank)
		assert.Len(t, placement.Devices, 2)
		assert.Regexp(t, `(?s)^group: place rank \d: .+device 0 is \w.+device 1 is \w.+troubleshooting.md#placement$`, err.Error())
		assert.Zero(t, sim.Live().Contexts, "nothing is left open")
	}
	devices := must(cuda.Place([]int{1, 0, 1}, using(sim)))(t)
	assert.Same(t, devices[0], devices[2])
	assert.Equal(t, []int{1, 0}, []int{devices[0].Ordinal(), devices[1].Ordinal()})
}

func TestNewRefusesMembersThatCannotBeUsed(t *testing.T) {
	s, closed := plain(t), plain(t)
	require.NoError(t, closed.Close())
	for want, members := range map[string][]group.Member{
		"rank 0: the list of streams is empty":  nil,
		"rank 1: the stream is nil":             {s, (*cuda.Stream)(nil)},
		"rank 1: panic":                         {s, nil},
		`rank 1: stream "#1" is closed`:         {s, closed},
		`rank 1: stream "#1" is already a rank`: {s, s},
	} {
		_, err := group.New(members...)
		assert.ErrorContains(t, as[*group.PlacementError](t, err), want)
	}
}

func TestMisuseIsAnError(t *testing.T) {
	ctx, g := t.Context(), must(group.New(plain(t)))(t)
	fn := func(context.Context, int, *stream.Stream) error { return nil }
	assert.ErrorContains(t, g.Step(ctx, 0, nil), "function is nil")
	assert.ErrorContains(t, g.Step(ctx, -1, fn), "negative")
	assert.ErrorContains(t, g.Sync(nil), "context is nil") //nolint:staticcheck // the mistake under test
	assert.NoError(t, g.Reset(ctx))
	require.NoError(t, g.Close())
	for want, g := range map[string]*group.Group[*stream.Stream]{"is closed": g, "is nil": nil, "not made by New": {}} {
		for _, err := range []error{g.Step(ctx, 0, fn), g.Sync(ctx), g.Reset(ctx), g.Err()} {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestAClosedMemberFailsTheGroupForGood(t *testing.T) {
	r := newRig(t, []int{0, 1})
	require.NoError(t, r.step(5, func(int) error { return nil }))
	require.NoError(t, r.ranks[1].s.Close())
	_ = as[*cuda.ClosedError](t, failedAt(t, r.g.Sync(r.ctx), 1, 5))
	assert.ErrorContains(t, r.g.Reset(r.ctx), "reset refused: rank 1")
	assert.Error(t, r.g.Err())
}

func TestADeviceShutsDownCleanlyUnderAGroup(t *testing.T) {
	r := newRig(t, []int{0, 0})
	require.NoError(t, r.step(0, func(rank int) error { r.launch(rank, nil); return nil }))
	assert.NoError(t, r.ranks[0].s.Device().Shutdown(r.ctx))
	assert.Error(t, r.g.Sync(r.ctx))
}

func TestAGroupKeepsItsMembersAliveAndThenLetsThemGo(t *testing.T) {
	r := newRig(t, []int{0})
	dev := r.ranks[0].s.Device()
	require.NoError(t, finalizer.Collect(r.ctx))
	live := dev.Stats().Live
	g := must(group.New(must(dev.NewStream())(t)))(t)
	require.NoError(t, finalizer.Collect(r.ctx))
	assert.Equal(t, live+1, dev.Stats().Live)
	assert.NoError(t, g.Sync(r.ctx))
	r.until("it is collected", func() bool { return finalizer.Collect(r.ctx) == nil && dev.Stats().Live == live })
	runtime.KeepAlive(r)
}

func TestAStreamLeavesAClosedGroupAsItCame(t *testing.T) {
	a, b := plain(t), plain(t)
	require.NoError(t, must(group.New(a, b))(t).Close())
	a.Record(errCause)
	assert.ErrorIs(t, a.Sync(t.Context()), errCause)
	assert.NoError(t, b.Sync(t.Context()))
	assert.NoError(t, must(group.New(b, a))(t).Sync(t.Context()))
}

func TestMemoryIsBoundedWithNoSync(t *testing.T) {
	steps := 1_000_000
	if testing.Short() || raceEnabled {
		steps = 50_000
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*patience)
	defer cancel()
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	g, before := must(group.New(plain(t), plain(t)))(t), heap()
	for step := range steps {
		if err := g.Step(ctx, step, func(_ context.Context, rank int, s *stream.Stream) error {
			if rank == 0 { // the other rank's steps are empty
				s.Submit(&stream.Work{Kind: stream.Kernel}, nothing)
			}
			return nil
		}); err != nil {
			require.NoError(t, err)
		}
	}
	assert.Less(t, heap()-before, int64(512<<10))
	assert.NoError(t, g.Sync(ctx))
}
