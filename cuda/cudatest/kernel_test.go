package cudatest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

func TestAStandInAgreesWithItsPTX(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		dev := cudatest.New(t, c).Device
		s, values := newStream(t, dev), []float32{1, 2, 3}
		x := cuda.Upload(s, values)
		closeAtEnd(t, x)
		s.Launch(kernel(t, dev, "scale"), cuda.Grid1D(3, 32), x.In(), x.Out(), cuda.Value(float32(2)), cuda.Value(int32(3)))
		require.NoError(t, x.Download(t.Context(), s, values))
		assert.Equal(t, []float32{2, 4, 6}, values)
	})
}

func declared(t testing.TB, fn func(*cudatest.Launch), paramBytes ...int) (*cudatest.Rig, *cuda.Stream, *cuda.Kernel) {
	r := cudatest.New(t, cudatest.Config{Kernels: map[string]func(*cudatest.Launch){"k": fn}})
	return r, newStream(t, r.Device), kernelIn(t, r.Device, cudatest.Declare(map[string][]int{"k": paramBytes, "other": {4}}), "k")
}

func TestAKernelWithNoPTX(t *testing.T) {
	var ran cuda.Grid
	_, s, k := declared(t, func(l *cudatest.Launch) {
		ran = l.Grid
		out := cudatest.At[int32](l, cudatest.Arg[uintptr](l, 1), 1)
		out[0] = int32(cudatest.Arg[int8](l, 0)) + cudatest.Arg[[3]int32](l, 2)[2]
	}, 1, 8, 12)
	out := cuda.AllocOn[int32](s, 1)
	closeAtEnd(t, out)
	grid := cuda.Grid2D(64, 6, 32, 2)
	grid.SharedBytes = 128
	s.Launch(k, grid, cuda.Value(int8(2)), cuda.Value(out.Addr()), cuda.Value([3]int32{0, 0, 40}), cuda.Indirect(out.Out()))
	got := make([]int32, 1)
	require.NoError(t, out.Download(t.Context(), s, got))
	assert.Equal(t, []int32{42}, got)
	assert.Equal(t, grid, ran)
}

func TestAKernelCanFail(t *testing.T) {
	r, s, k := declared(t, func(l *cudatest.Launch) { l.Fail(710) })
	s.Launch(k, one)
	require.ErrorIs(t, r.AwaitFault(r.Device), code(710))
}

func TestViolationsFailTheTest(t *testing.T) {
	unguarded(t)
	for want, test := range map[string]func(testing.TB){
		"use after free": func(t testing.TB) {
			r, s, k := declared(t, standIns["store"], 8)
			gone := cuda.AllocOn[int32](s, 1)
			addr := gone.Addr()
			assert.NoError(t, gone.Close())
			assert.NoError(t, r.Device.Sync(t.Context()))
			s.Launch(k, one, cuda.Value(addr))
			assert.Error(t, r.AwaitFault(r.Device))
		},
		"which is not fatal": func(t testing.TB) {
			r, s, k := declared(t, func(l *cudatest.Launch) { l.Fail(1) })
			s.Launch(k, one)
			assert.Error(t, r.AwaitFault(r.Device))
		},
		"has no Go function": func(t testing.TB) {
			dev := cudatest.New(t, cudatest.Config{}).Device
			newStream(t, dev).Launch(kernel(t, dev, "noop"), one)
		},
	} {
		assert.Contains(t, strings.Join(failures(t, test), "\n"), want)
	}
}
