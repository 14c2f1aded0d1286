package cudatest_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

func TestExactBlameWorksOnTheSimulatedDevice(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("exact blame works only on Linux")
	}
	trial := func(t *testing.T, options ...cuda.DeviceOption) {
		r := cudatest.New(t, cudatest.Config{Devices: 2, Options: options, Kernels: map[string]func(*cudatest.Launch){
			"k": func(l *cudatest.Launch) {
				if cudatest.Arg[int32](l, 0) == 1 {
					l.Fail(700)
				}
			},
		}})
		require.NoError(t, r.Devices[1].Exact())
		k, s := kernelIn(t, r.Device, cudatest.Declare(map[string][]int{"k": {4}}), "k"), newStream(t, r.Device)
		for i := range int32(3) {
			s.Launch(k, one, cuda.Value(i))
		}
		dead := r.AwaitFault(r.Device)
		assert.True(t, dead.Exact, dead)
		assert.EqualValues(t, 2, dead.Suspects[0].Launch)
	}
	exact := cuda.ExactBlame(cuda.ExactOptions{})
	t.Run("option", func(t *testing.T) { trial(t, exact) })
	t.Run("variable", func(t *testing.T) {
		t.Setenv("GPUSINK_BLAME", "exact")
		trial(t)
	})
	t.Run("sweep", func(t *testing.T) {
		cudatest.Sweep(t, cudatest.Config{Kernels: standIns, Options: []cuda.DeviceOption{exact}}, func(r *cudatest.Rig) error {
			s, err := r.Device.NewStream()
			if err != nil {
				return err
			}
			s.Run("library", func(cuda.Native) error { return nil })
			return errors.Join(s.Sync(t.Context()), s.Close())
		})
	})
}
