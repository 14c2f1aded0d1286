package cuda_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

var launchRounds = flag.Int("launch-rounds", 5, "how many rounds TestGuardCostOfALaunch takes; a steady figure needs about 500")

// saxpyAt gives a function that launches saxpy on 256 elements, guarded at a level.
func saxpyAt(t testing.TB, s *cuda.Stream, level cuda.GuardLevel, x, y *cuda.Buffer[float32]) (*cuda.Kernel, func()) {
	mod, err := s.Device().LoadModule(t.Context(), kernels.PTX, cuda.GuardModule(level))
	require.NoError(t, err)
	k, err := mod.Kernel("saxpy")
	require.NoError(t, err)
	coverage, why := k.Coverage()
	require.Equal(t, level != cuda.GuardOff, coverage == cuda.WhollyGuarded, why)
	return k, func() {
		s.Launch(k, cuda.Grid1D(256, 256), cuda.Value(int32(256)), cuda.Value(float32(0)), x.In(), y.InOut())
	}
}

// TestGuardCostOfALaunch prints what each level adds to a launch. Each round times 1,000 launches of each
// kind, in a random order. A host's speed drifts, so the difference is taken within a round.
func TestGuardCostOfALaunch(t *testing.T) {
	const launches = 1000
	r := unhurried(t)
	x, y := cuda.Upload(r.s, ramp(256)), cuda.Upload(r.s, ramp(256))
	var kinds []func()
	bare := driver.Launch{Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{256, 1, 1}, Params: raw.Bytes([]uint64{256, uint64(x.Addr()), uint64(y.Addr())})}
	for _, level := range allLevels {
		k, launch := saxpyAt(t, r.s, level, x, y)
		bare.Function = driver.Function(k.Raw())
		kinds = append(kinds, func() {
			for range launches {
				launch()
			}
		})
	}
	kinds = append(kinds, func() {
		r.s.Run("bare launches", func(n cuda.Native) error {
			bare.Stream = driver.Stream(n.Stream)
			for range launches {
				if result := r.base.LaunchKernel(&bare); result != driver.Success {
					return code(result)
				}
			}
			return nil
		}, x.In(), y.InOut())
	})
	times, added := make([][]time.Duration, len(kinds)), make([][]time.Duration, len(kinds))
	for round := range *launchRounds {
		for _, i := range rand.Perm(len(kinds)) {
			start := time.Now()
			kinds[i]()
			r.sync(r.s)
			times[i] = append(times[i], time.Since(start)/launches)
		}
		for i := range kinds {
			added[i] = append(added[i], times[i][round]-times[0][round])
		}
	}
	quartile := func(all []time.Duration, n int) time.Duration { return slices.Sorted(slices.Values(all))[len(all)*n/4] }
	c := quartile(times[len(allLevels)], 2)
	fmt.Printf("a launch of saxpy: the driver alone %v, off %v\n", c, quartile(times[0], 2))
	for i := 1; i < len(allLevels); i++ {
		fmt.Printf("%v adds %v, or %.3f of the driver's; half of the rounds are from %v to %v\n",
			allLevels[i], quartile(added[i], 2), float64(quartile(added[i], 2))/float64(c), quartile(added[i], 1), quartile(added[i], 3))
	}
}

// BenchmarkGuardedLaunch times our own code over a stand-in driver, as BenchmarkOverhead does.
func BenchmarkGuardedLaunch(b *testing.B) {
	b.Setenv("GPUSINK_LIBCUDA", fakecuda.Build(b, fakecuda.Options{}))
	dev, err := cuda.Open(0, cuda.Guard(cuda.GuardOff))
	require.NoError(b, err)
	s, err := dev.NewStream()
	require.NoError(b, err)
	x, y := cuda.Upload(s, ramp(256)), cuda.Upload(s, ramp(256))
	for _, level := range allLevels {
		b.Run(level.String(), func(b *testing.B) {
			_, launch := saxpyAt(b, s, level, x, y)
			b.ReportAllocs()
			for b.Loop() {
				launch()
			}
			require.NoError(b, s.Sync(b.Context()))
		})
	}
	require.NoError(b, dev.Close())
}
