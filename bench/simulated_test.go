package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// simulated lets our side of a case, and its check of the result, run with no GPU.
func simulated(t *testing.T) (*rig, *clockedDriver) {
	sim := testgpu.New(testgpu.Config{})
	kernels.Register(sim)
	sim.Register("noop2", func(*testgpu.Call) {})
	t.Cleanup(sim.Close)
	clock := &clockedDriver{Driver: sim}
	r, err := openRig(t.Context(), cuda.DeviceOption(setup.WithDriver(clock)))
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := r.dev.Close(); r.dev.Err() == nil {
			assert.NoError(t, err)
		}
	})
	return r, clock
}

func TestLookupsAreChecked(t *testing.T) {
	r, _ := simulated(t)
	l, err := r.lookup(100, 300)
	require.NoError(t, err)
	_, err = race(2, 3, l.repeating(l.withCheck), l.repeating(l.withoutCheck), l.failing())
	require.NoError(t, err)
	_, err = race(1, 1, l.repeating(func() {}))
	assert.ErrorContains(t, err, "wrong rows")
}

func TestReplaysAreCheckedAndClocked(t *testing.T) {
	r, clock := simulated(t)
	m, err := r.sums(1)
	require.NoError(t, err)
	g, err := r.capture(20, func(s *cuda.Stream) { m.launch(s, 0) })
	require.NoError(t, err)
	calls := &replayCalls{rig: r, graph: g, clock: clock}
	f, err := race(1, replaysAtOnce, m.checkedReplays(calls.batch, 20))
	require.NoError(t, err)
	assert.Less(t, calls.share().time, f[0].time)
	_, err = race(1, replaysAtOnce, m.checkedReplays(calls.batch, 21))
	assert.ErrorContains(t, err, "saxpy gave")
}

func TestTheFatalTrialTakesOnlyTheGuiltyLaunch(t *testing.T) {
	assert.Len(t, fatalPlan(1), 50)
	assert.Equal(t, fatalPlan(1), fatalPlan(1))
	assert.NotEqual(t, fatalPlan(1), fatalPlan(2))

	r, _ := simulated(t)
	found, err := r.failFatally(task{Place: 3, Stream: 7, Token: 300})
	require.NoError(t, err)
	assert.True(t, found.names(task{Place: 3, Stream: 7, Token: 300}), found.Text)
	for _, other := range []task{{Place: 4, Stream: 7, Token: 300}, {Place: 3, Stream: 8, Token: 300}, {Place: 3, Stream: 7, Token: 301}} {
		assert.False(t, found.names(other), "%+v", other)
	}
}
