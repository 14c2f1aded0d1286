package cuda_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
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
		expect.Explains(t, err)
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
			expect.Explains(t, err)
		}
	})
}

func TestARealDriverWithItsDevicesHidden(t *testing.T) {
	if _, hidden := os.LookupEnv("GPUSINK_ISOLATED_TEST"); !hidden {
		hardware.Driver(t)
	}
	isolate.Run(t, func() { noGPU[*cuda.NoDeviceError](t, `CUDA_VISIBLE_DEVICES=""`) }, "CUDA_VISIBLE_DEVICES=")
}

func TestDriverErrorsPrintWithNoDriver(t *testing.T) {
	assert.EqualError(t, code(700), "illegal address (CUDA_ERROR_ILLEGAL_ADDRESS, 700)")
	assert.EqualError(t, code(4242), "unknown CUDA result (4242)")
	assert.Equal(t, "CUDA_ERROR_STREAM_DETACHED", (&cuda.DriverError{Code: 917}).Name())
	assert.False(t, errors.Is(code(700), code(701)))
}
