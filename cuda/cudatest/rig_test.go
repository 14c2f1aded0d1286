package cudatest_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

func TestConfigShapesTheDevices(t *testing.T) {
	var handled error
	r := cudatest.New(t, cudatest.Config{Devices: 3, Memory: 8 << 20,
		Options: []cuda.DeviceOption{cuda.Handler(func(err error) { handled = err })}})
	require.Len(t, r.Devices, 3)
	assert.Same(t, r.Device, r.Devices[0])
	last := r.Devices[2]
	assert.Equal(t, 2, last.Ordinal())

	_, err := cuda.Alloc[byte](t.Context(), last, 9<<20)
	var oom *cuda.OutOfMemoryError
	require.ErrorAs(t, err, &oom)
	assert.EqualValues(t, 8<<20, oom.Total)

	last.Record(os.ErrClosed)
	require.NoError(t, last.Sync(t.Context()))
	assert.Equal(t, os.ErrClosed, handled)
}

func TestNoGPUSkipsOrFails(t *testing.T) {
	if os.Getenv("CUDATEST_CHILD") != "" {
		cudatest.New(t, cudatest.Config{GPU: true})
		return
	}
	for required, verdict := range map[string]string{"": "--- SKIP", "1": "--- FAIL"} {
		out, _ := isolate.Command(t, "CUDATEST_CHILD=1", "GPUSINK_REQUIRE_GPU="+required, // the output has the verdict
			"GPUSINK_LIBCUDA="+filepath.Join(t.TempDir(), "absent")).CombinedOutput()
		assert.Contains(t, string(out), verdict)
		assert.Contains(t, string(out), "no GPU: ")
	}
}

func TestMistakesEndTheTest(t *testing.T) {
	other := cudatest.New(t, cudatest.Config{})
	rig := func(t testing.TB) *cudatest.Rig { return cudatest.New(t, cudatest.Config{}) }
	for _, c := range []struct {
		want string
		test func(testing.TB)
	}{
		{"negative", func(t testing.TB) { cudatest.New(t, cudatest.Config{Devices: -1}) }},
		{"RecoveryTime", func(t testing.TB) {
			cudatest.New(t, cudatest.Config{Options: []cuda.DeviceOption{cuda.RecoveryTime(-1)}})
		}},
		{"bad fault", func(t testing.TB) { rig(t).Inject(cudatest.Fault{Op: "explode"}) }},
		{"bad fault", func(t testing.TB) { rig(t).Inject(cudatest.Fault{Chance: 2}) }},
		{"Hold was given nil", func(t testing.TB) { rig(t).Hold(nil) }},
		{"another Rig", func(t testing.TB) { _ = rig(t).AwaitFault(other.Device) }},
	} {
		got := failures(t, c.test)
		require.Len(t, got, 1, c.want)
		assert.Contains(t, got[0], c.want)
	}
}

func TestUndeliveredErrorsFailTheTest(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		var at string
		got := failures(t, func(t testing.TB) {
			s := newStream(t, cudatest.New(t, c).Device)
			at = line(1)
			s.Callback(func(context.Context, error) error { return errors.New("unheard") })
		})
		require.Len(t, got, 1)
		assert.Regexp(t, "undelivered: callback.*"+at+": unheard", got[0])
	})
}

func TestLeaksFailTheTestWhetherOrNotTheyWereCollected(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		var kept *cuda.Stream
		var at []string
		got := failures(t, func(t testing.TB) {
			r := cudatest.New(t, c)
			at = []string{line(1), line(3)}
			kept, _ = r.Device.NewStream(cuda.Label("kept"))
			for range 2 {
				cuda.AllocOn[byte](kept, 10, cuda.Label("dropped"))
			}
			assert.NoError(t, errors.Join(finalizer.Collect(t.Context()), r.Device.Sync(t.Context())))
		})
		assert.Equal(t, []string{
			`cudatest: leaked: buffer "dropped" (10 bytes, made at ` + at[1] + ") (2 times)",
			`cudatest: leaked: stream "kept" (made at ` + at[0] + ")",
		}, got)
		runtime.KeepAlive(kept)
	})
}

func TestCollectExcusesOnlyWhatItFound(t *testing.T) {
	got := failures(t, func(t testing.TB) {
		r := cudatest.New(t, cudatest.Config{})
		s := newStream(t, r.Device)
		cuda.Upload(s, []int32{1}, cuda.Label("before"))
		after := cuda.Upload(s, []int32{1}, cuda.Label("after"))
		r.Collect()
		assert.EqualValues(t, 4, r.Device.Stats().DeviceBytes)
		runtime.KeepAlive(after)
	})
	require.Len(t, got, 1)
	assert.Contains(t, got[0], `leaked: buffer "after"`)
}

func TestShutdownByTheTestLeavesNoLeaks(t *testing.T) {
	assert.Empty(t, failures(t, func(t testing.TB) {
		r := cudatest.New(t, cudatest.Config{})
		_, err := r.Device.NewStream()
		assert.NoError(t, errors.Join(err, finalizer.Collect(t.Context()), r.Device.Close()))
	}))
}

func TestHoldStopsOneStream(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		r := cudatest.New(t, c)
		held, free := newStream(t, r.Device), newStream(t, r.Device)
		x := cuda.Upload(free, []int32{7})
		closeAtEnd(t, x)
		got := make([]int32, 1)
		require.NoError(t, x.Download(t.Context(), free, got)) // so that staging memory exists
		r.Inject(cudatest.Fault{Op: cudatest.OpLaunch})        // a hold is none of the test's launches

		release := r.Hold(held)
		x.Upload(free, []int32{8})
		require.NoError(t, x.Download(t.Context(), free, got))
		assert.Equal(t, []int32{8}, got)
		idle, err := held.Poll()
		require.NoError(t, err)
		assert.False(t, idle)

		release()
		release()
		require.NoError(t, held.Sync(t.Context()))
		r.Hold(held) // until the test ends
	})
}

func TestCollectDuringAHoldReleasesWhatIsNotInUse(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		r := cudatest.New(t, c)
		s, store := newStream(t, r.Device), kernel(t, r.Device, "store")
		used, unused := cuda.AllocOn[int32](s, 1), cuda.AllocOn[int32](s, 100)
		s.Launch(store, one, used.Out()) // the first launch may load code, and so wait
		require.NoError(t, s.Sync(t.Context()))

		release := r.Hold(s)
		s.Launch(store, one, used.Out())
		runtime.KeepAlive(unused)
		r.Collect()
		assert.EqualValues(t, 4, r.Device.Stats().DeviceBytes)

		release()
		r.Collect()
		assert.Zero(t, r.Device.Stats().DeviceBytes)
	})
}

func TestAnUnexpectedFaultFailsTheTest(t *testing.T) {
	unguarded(t)
	got := failures(t, func(t testing.TB) {
		dev := cudatest.New(t, cudatest.Config{Kernels: standIns}).Device
		newStream(t, dev).Launch(kernel(t, dev, "store"), one, cuda.Value(uint64(16)))
	})
	require.Len(t, got, 1)
	assert.Contains(t, got[0], "did not expect")
	assert.Contains(t, got[0], `kernel "store"`)
}

func TestAwaitFaultInItsOwnProcess(t *testing.T) {
	unguarded(t)
	hardware.TakeTurn(t)
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		cudatest.Isolate(t, func() {
			r := cudatest.New(t, c)
			s, err := r.Device.NewStream()
			require.NoError(t, err)
			s.Launch(kernel(t, r.Device, "store"), one, cuda.Value(uint64(16)))
			poisoned := r.AwaitFault(r.Device)
			require.ErrorIs(t, poisoned, code(700))
			assert.Equal(t, line(-3), poisoned.Suspects[0].Site)
		})
	})
}

func TestAGPURefusesADeclaredKernel(t *testing.T) {
	hardware.Driver(t)
	_, err := cudatest.New(t, cudatest.Config{GPU: true}).Device.LoadModule(t.Context(), cudatest.Declare(map[string][]int{"k": {8}}))
	require.ErrorIs(t, err, cuda.ErrPTXSyntax)
}

func TestABorrowedStreamIsAPendingReleaseOnlyOnceItIsClosed(t *testing.T) {
	r := cudatest.New(t, cudatest.Config{})
	s, err := r.Device.BorrowStream(0, nil)
	require.NoError(t, err)
	require.Zero(t, r.Device.Stats().PendingReleases)
	r.Collect()
	running := make(chan struct{})
	defer close(running)
	s.Callback(func(context.Context, error) error { <-running; return nil })
	assert.NoError(t, s.Close())
	assert.Equal(t, 1, r.Device.Stats().PendingReleases)
}
