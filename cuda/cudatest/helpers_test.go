package cudatest_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

var one = cuda.Grid1D(1, 1)

// standIns are for some of the kernels in kernels.PTX.
var standIns = map[string]func(*cudatest.Launch){
	"noop":  func(*cudatest.Launch) {},
	"store": func(l *cudatest.Launch) { cudatest.Slice[int32](l, 0, 1)[0] = 1 },
	"scale": func(l *cudatest.Launch) {
		a, n := cudatest.Arg[float32](l, 2), int(cudatest.Arg[int32](l, 3))
		x, y := cudatest.Slice[float32](l, 0, n), cudatest.Slice[float32](l, 1, n)
		for i := range y {
			y[i] = a * x[i]
		}
	},
	"bump": func(l *cudatest.Launch) {
		counter := cudatest.Global[int32](l, "counter")
		for i := range counter {
			counter[i] += cudatest.Arg[int32](l, 0)
		}
	},
}

// everywhere runs a test on the simulated device and on a real GPU.
func everywhere(t *testing.T, test func(*testing.T, cudatest.Config)) {
	t.Run("simulated", func(t *testing.T) { test(t, cudatest.Config{Kernels: standIns}) })
	t.Run("gpu", func(t *testing.T) {
		hardware.Driver(t)
		test(t, cudatest.Config{GPU: true})
	})
}

var failures = expect.Failures

func closeAtEnd(t testing.TB, resource interface{ Close() error }) {
	t.Cleanup(func() {
		if err := resource.Close(); !errors.As(err, new(*cuda.PoisonedError)) { // the rig judges a fault
			require.NoError(t, err)
		}
	})
}

func newStream(t testing.TB, dev *cuda.Device) *cuda.Stream {
	s, err := dev.NewStream()
	require.NoError(t, err)
	closeAtEnd(t, s)
	return s
}

func kernelIn(t testing.TB, dev *cuda.Device, image []byte, name string) *cuda.Kernel {
	mod, err := dev.LoadModule(t.Context(), image)
	require.NoError(t, err)
	closeAtEnd(t, mod)
	k, err := mod.Kernel(name)
	require.NoError(t, err)
	return k
}

func kernel(t testing.TB, dev *cuda.Device, name string) *cuda.Kernel {
	return kernelIn(t, dev, kernels.PTX, name)
}

func code(n int) error { return &cuda.DriverError{Code: n} }

// line gives the caller's line plus delta, as errors print it.
func line(delta int) string {
	_, file, n, _ := runtime.Caller(1)
	return fmt.Sprintf("cudatest/%s:%d", file[strings.LastIndexByte(file, '/')+1:], n+delta)
}
