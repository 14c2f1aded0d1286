package cuda_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/fakecuda"
	"github.com/gpusink/gpusink/internal/hardware"
	"github.com/gpusink/gpusink/internal/isolate"
	"github.com/gpusink/gpusink/internal/kernels"
	"github.com/gpusink/gpusink/internal/manual"
	"github.com/gpusink/gpusink/stream"
)

// withLibrary runs a test in its own process, since a driver is loaded only once.
func withLibrary(t *testing.T, library func() string, test func(path string)) {
	if runtime.GOOS != "linux" {
		t.Skip("the stand-in library is built only on Linux")
	}
	isolate.Run(t, func() {
		path := library()
		t.Setenv("GPUSINK_LIBCUDA", path)
		test(path)
	})
}

func noGPU[E error](t *testing.T, says ...string) {
	_, err := cuda.Open(0)
	for _, err := range []error{err, second(cuda.Count())} {
		as[E](t, err)
		assert.ErrorIs(t, err, cuda.ErrNoGPU)
		for _, text := range says {
			assert.ErrorContains(t, err, text)
		}
		manual.Explains(t, err)
	}
}

func TestEachReasonForNoGPU(t *testing.T) {
	fake := func(name string, o fakecuda.Options, test func(t *testing.T, path string)) {
		t.Run(name, func(t *testing.T) {
			withLibrary(t, func() string { return fakecuda.Build(t, o) }, func(path string) { test(t, path) })
		})
	}
	t.Run("no library", func(t *testing.T) {
		withLibrary(t, func() string { return filepath.Join(t.TempDir(), "libcuda.so.1") }, func(path string) {
			noGPU[*cuda.LibraryNotFoundError](t, "tried "+path+": ", "No such file")
			assert.Equal(t, []string{path}, as[*cuda.LibraryNotFoundError](t, second(cuda.Count())).Tried)
		})
	})
	t.Run("not a library", func(t *testing.T) {
		withLibrary(t, func() string { return filepath.Join(t.TempDir(), "libcuda.so.1") }, func(path string) {
			require.NoError(t, os.WriteFile(path, nil, 0o600))
			noGPU[*cuda.NotLibraryError](t, path+" is not a CUDA driver library")
		})
	})
	fake("stub", fakecuda.Options{InitResult: driver.StubLibrary}, func(t *testing.T, path string) {
		noGPU[*cuda.StubError](t, "stub", path)
	})
	fake("803", fakecuda.Options{InitResult: driver.SystemDriverMismatch}, func(t *testing.T, _ string) {
		noGPU[*cuda.MismatchError](t, "803")
	})
	fake("804", fakecuda.Options{InitResult: driver.CompatNotSupported}, func(t *testing.T, _ string) {
		noGPU[*cuda.MismatchError](t, "804")
	})
	fake("too old", fakecuda.Options{Version: 10020, Omit: []string{"cuDevicePrimaryCtxRelease_v2"}}, func(t *testing.T, _ string) {
		noGPU[*cuda.SymbolError](t, "cuDevicePrimaryCtxRelease_v2", "CUDA 10.2", "CUDA 11.0 or later")
	})
	fake("no device", fakecuda.Options{InitResult: driver.NoDevice}, func(t *testing.T, _ string) {
		t.Setenv("CUDA_VISIBLE_DEVICES", "")
		noGPU[*cuda.NoDeviceError](t, `CUDA_VISIBLE_DEVICES=""`)
		require.NoError(t, os.Unsetenv("CUDA_VISIBLE_DEVICES"))
		assert.NotContains(t, second(cuda.Open(0)).Error(), "CUDA_VISIBLE_DEVICES")
	})
	fake("none counted", fakecuda.Options{Devices: -1}, func(t *testing.T, _ string) { noGPU[*cuda.NoDeviceError](t) })
	fake("will not start", fakecuda.Options{InitResult: driver.Unknown}, func(t *testing.T, _ string) {
		noGPU[*cuda.DriverError](t, "did not start", "999")
	})
	fake("ordinal", fakecuda.Options{Devices: 2}, func(t *testing.T, _ string) {
		for _, ordinal := range []int{2, -1} {
			_, err := cuda.Open(ordinal)
			assert.Equal(t, &cuda.OrdinalError{Ordinal: ordinal, Count: 2}, as[*cuda.OrdinalError](t, err))
			assert.NotErrorIs(t, err, cuda.ErrNoGPU)
			manual.Explains(t, err)
		}
	})
}

func TestARealDriverWithItsDevicesHidden(t *testing.T) {
	if _, hidden := os.LookupEnv("GPUSINK_ISOLATED_TEST"); !hidden {
		hardware.Driver(t)
	}
	isolate.Run(t, func() { noGPU[*cuda.NoDeviceError](t, `CUDA_VISIBLE_DEVICES=""`) }, "CUDA_VISIBLE_DEVICES=")
}

func TestThroughTheRealBinding(t *testing.T) {
	for name, o := range map[string]fakecuda.Options{
		"new driver": {},
		"old driver": {Version: 11000, Omit: []string{"cuMemPoolCreate", "cuStreamWriteValue32_v2", "cuFuncGetParamInfo"}},
	} {
		t.Run(name, func(t *testing.T) {
			withLibrary(t, func() string { return fakecuda.Build(t, o) }, func(string) {
				r := &rig{T: t, ctx: t.Context()}
				r.dev = must(cuda.Open(0))(r)
				r.mod, r.s = must(r.dev.LoadModule(r.ctx, kernels.PTX))(r), r.stream()
				saxpy(r)
				guilty := r.fault(r.s)
				assert.ErrorContains(t, r.s.Sync(r.ctx), guilty)
				manual.Explains(t, as[*cuda.PoisonedError](t, r.dev.Close()))
			})
		})
	}
}

// The binding queues a launch's stamp and event by itself, where other drivers leave that to package stream.
func TestTheRealBindingBoundsTheSuspects(t *testing.T) {
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		r := &rig{T: t, ctx: t.Context()}
		r.dev = must(cuda.Open(0))(r)
		r.mod, r.s = must(r.dev.LoadModule(r.ctx, kernels.PTX))(r), r.stream()
		noop := r.kernel("noop")
		noops := func(n int) {
			for range n {
				r.s.Launch(noop, one)
			}
		}
		noops(1000) // grows the journal and the markers
		require.NoError(t, r.s.Sync(r.ctx))
		noops(100)
		r.s.Launch(r.kernel("trap"), one)
		noops(100)
		suspects := as[*cuda.PoisonedError](t, r.s.Sync(r.ctx)).Suspects
		assert.LessOrEqual(t, len(suspects), 16)
		assert.True(t, slices.ContainsFunc(suspects, func(e stream.Entry) bool { return e.Name == "trap" && e.Launch == 1101 }), suspects)
	})
}

func TestALaunchDoesNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates, and empties pools at random")
	}
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		for _, options := range [][]cuda.DeviceOption{nil, {cuda.NoBlame()}} {
			r := &rig{T: t, ctx: t.Context()}
			r.dev = must(cuda.Open(0, options...))(r)
			r.mod, r.s = must(r.dev.LoadModule(r.ctx, kernels.PTX))(r), r.stream()
			k, x, y := r.kernel("saxpy"), cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
			affine := r.kernel("affine")
			launch := func() {
				if testing.CoverMode() == "" { // the counters keep Value from being inlined
					r.s.Launch(affine, one, cuda.Value([3]float64{1, 2, 3}), x.In(), y.Out(), cuda.Value(int32(0)))
				}
				r.s.Launch(k, cuda.Grid1D(4, 4), cuda.Value(int32(4)), cuda.Value(float32(2)), x.In(), y.InOut())
			}
			for range 1000 { // grows the journal and the markers
				launch()
			}
			assert.Zero(t, testing.AllocsPerRun(5000, launch))
			require.NoError(t, r.dev.Close())
		}
	})
}

func TestDriverErrorsPrintWithNoDriver(t *testing.T) {
	assert.EqualError(t, code(700), "illegal address (CUDA_ERROR_ILLEGAL_ADDRESS, 700)")
	assert.EqualError(t, code(4242), "unknown CUDA result (4242)")
	assert.Equal(t, "CUDA_ERROR_STREAM_DETACHED", (&cuda.DriverError{Code: 917}).Name())
	assert.False(t, errors.Is(code(700), code(701)))
}
