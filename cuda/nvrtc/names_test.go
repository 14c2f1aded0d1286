package nvrtc

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

var templates = Program{Source: `
template <int N> __global__ void k(int *x) { *x = N; }
namespace ops { template <class T, int N> __global__ void fill(T *x, T v) { x[N] = v; } }
template <int N> __device__ char table[N];
__global__ void plain() {}
__device__ int helper() { return 1; }
`}

func TestTemplatesAreInstantiatedAndNamed(t *testing.T) {
	lib := realLibrary(t)
	for _, target := range []device{ampere, {version{50, 0}, lib.release}} { // a cubin, and PTX
		data, names, err := Instantiate(t.Context(), target, templates, "k<4>", "k<2 + 2>", "k<4>", "k<8>", "ops::fill<double, 1>", "plain", "&table<24>")
		require.NoError(t, err)
		assert.Len(t, names, 6)
		assert.Equal(t, names["k<4>"], names["k<2 + 2>"])

		img, err := modimage.Parse(data)
		require.NoError(t, err)
		params := map[string]int{}
		for _, k := range img.Kernels {
			params[k.Name] = len(k.Params)
		}
		assert.Equal(t, map[string]int{names["k<4>"]: 1, names["k<8>"]: 1, names["ops::fill<double, 1>"]: 2, names["plain"]: 0}, params)
		assert.Contains(t, img.Globals, modimage.Global{Name: names["&table<24>"], Size: 24})
	}
}

func TestABadNameExpressionIsNamed(t *testing.T) {
	realLibrary(t)
	for expression, want := range map[string]string{
		"absent<4>": "absent<4>",
		"k<float>":  "k<float>",
		"k":         `template "k"`,
		"helper":    "non-__global__",
		"k<4":       "k<4",
		"":          "a name expression is empty",
		" ":         "a name expression is empty",
		"k<4>\x00":  "has a NUL byte",
		"k<\n4>":    "more than one line",
	} {
		image, names, err := Instantiate(t.Context(), ampere, templates, "k<8>", expression)
		assert.ErrorAs(t, err, new(*CompileError), expression)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, image)
		assert.Nil(t, names)
	}
}

func TestATemplateKernelRunsOnGPU(t *testing.T) {
	hardware.Driver(t)
	dev, err := cuda.Open(0)
	require.NoError(t, err)
	defer func() { assert.NoError(t, dev.Close()) }()
	image, names, err := Instantiate(t.Context(), dev, templates, "k<4>", "k<8>")
	if missing := (*LibraryError)(nil); errors.As(err, &missing) {
		hardware.Missing(t, err.Error())
	}
	require.NoError(t, err)
	mod, err := dev.LoadModule(t.Context(), image)
	require.NoError(t, err)
	s, err := dev.NewStream()
	require.NoError(t, err)
	for expression, want := range map[string]int32{"k<4>": 4, "k<8>": 8} {
		k, err := mod.Kernel(names[expression])
		require.NoError(t, err)
		out, got := cuda.AllocOn[int32](s, 1), make([]int32, 1)
		s.Launch(k, cuda.Grid1D(1, 1), out.Out())
		require.NoError(t, out.Download(t.Context(), s, got))
		assert.Equal(t, want, got[0])
	}
}
