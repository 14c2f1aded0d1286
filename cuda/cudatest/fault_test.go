package cudatest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

func TestEachOperationCanFail(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		for _, op := range []cudatest.Op{
			cudatest.OpAlloc, cudatest.OpFree, cudatest.OpUpload, cudatest.OpDownload, cudatest.OpCopy,
			cudatest.OpLaunch, cudatest.OpLoadModule, cudatest.OpNewStream, cudatest.OpCallback, "",
		} {
			t.Run(string(op), func(t *testing.T) {
				r := cudatest.New(t, c)
				r.Inject(cudatest.Fault{Op: op, Nth: 1, Code: 304})
				require.ErrorIs(t, errors.Join(useEverything(r), r.Device.Sync(t.Context())), code(304))
				require.NoError(t, useEverything(r))
			})
		}
	})
}

// failedLaunches makes 40 launches, and returns the numbers of those that failed.
func failedLaunches(t *testing.T, f cudatest.Fault) (failed []int) {
	r := cudatest.New(t, cudatest.Config{Kernels: standIns})
	s, noop := newStream(t, r.Device), kernel(t, r.Device, "noop")
	stop := r.Inject(f)
	for n := 1; n <= 40; n++ {
		s.Launch(noop, one)
		if err := s.Sync(t.Context()); err != nil {
			require.ErrorIs(t, err, code(1))
			failed = append(failed, n)
		}
	}
	stop()
	s.Launch(noop, one)
	require.NoError(t, s.Sync(t.Context()))
	return failed
}

func TestWhichCallsFail(t *testing.T) {
	assert.Len(t, failedLaunches(t, cudatest.Fault{Op: cudatest.OpLaunch}), 40)
	assert.Equal(t, []int{7}, failedLaunches(t, cudatest.Fault{Op: cudatest.OpLaunch, Nth: 7}))
	byChance := failedLaunches(t, cudatest.Fault{Chance: 0.5, Seed: 1})
	assert.InDelta(t, 20, len(byChance), 12)
	assert.Equal(t, byChance, failedLaunches(t, cudatest.Fault{Chance: 0.5, Seed: 1}))
	assert.NotEqual(t, byChance, failedLaunches(t, cudatest.Fault{Chance: 0.5, Seed: 2}))
}

func TestAFaultThatIsNeverReachedFailsTheTest(t *testing.T) {
	assert.Equal(t, []string{"cudatest: call 2 of launch was to fail, but there were only 0"}, failures(t, func(t testing.TB) {
		cudatest.New(t, cudatest.Config{}).Inject(cudatest.Fault{Op: cudatest.OpLaunch, Nth: 2})
	}))
}

func TestAFreeFailsAfterCollection(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		r := cudatest.New(t, c)
		r.Inject(cudatest.Fault{Op: cudatest.OpFree})
		s := newStream(t, r.Device)
		cuda.AllocOn[byte](s, 1, cuda.Label("cache"))
		r.Collect()
		assert.ErrorContains(t, s.Sync(t.Context()), `deferred: free buffer "cache" (1 byte, made at `+line(-2))
	})
}

func TestAFailedCallbackStillRuns(t *testing.T) {
	r := cudatest.New(t, cudatest.Config{})
	r.Inject(cudatest.Fault{Op: cudatest.OpCallback, Nth: 2})
	s, own := newStream(t, r.Device), errors.New("its own")
	var told error
	fn := func(_ context.Context, status error) error {
		if told = status; status != nil {
			return own
		}
		return nil
	}
	s.Callback(fn)
	require.NoError(t, s.Sync(t.Context()))
	s.Callback(fn)
	err := s.Sync(t.Context())
	assert.ErrorIs(t, told, code(1))
	assert.ErrorIs(t, err, code(1))
	assert.ErrorIs(t, err, own)
}

func TestAFatalCodePoisonsOnlyItsRig(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		for _, op := range []cudatest.Op{cudatest.OpLaunch, cudatest.OpCallback} {
			t.Run(string(op), func(t *testing.T) {
				r := cudatest.New(t, c)
				r.Inject(cudatest.Fault{Op: op, Nth: 1, Code: 700})
				var poisoned *cuda.PoisonedError
				require.ErrorAs(t, useEverything(r), &poisoned)
				assert.ErrorIs(t, r.Device.Err(), code(700))
			})
		}
		assert.NoError(t, useEverything(cudatest.New(t, c)))
	})
}

func TestAReplayFailsAsALaunchDoes(t *testing.T) {
	r, s, k := declared(t, func(*cudatest.Launch) {})
	g, err := r.Device.Capture(t.Context(), func(s *cuda.Stream) error { s.Launch(k, one); return nil })
	require.NoError(t, err)
	closeAtEnd(t, g)
	r.Inject(cudatest.Fault{Op: cudatest.OpLaunch, Nth: 1})
	s.Replay(g)
	assert.ErrorIs(t, s.Sync(t.Context()), code(1))
}
