package main

import (
	_ "embed"
	"errors"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/cuda/nvrtc"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

// output is what the README shows.
//
//go:embed output.txt
var output string

// full is what -race gives with no option.
var full = []cuda.DeviceOption{cuda.Guard(cuda.GuardFull)}

func caught(t *testing.T, dev *cuda.Device, image []byte) string {
	err := launch(t.Context(), dev, image)
	require.ErrorIs(t, err, cuda.ErrOutOfBounds)
	require.NoError(t, dev.Close(), "the device lives")
	return err.Error() + "\n"
}

func TestOnGPU(t *testing.T) {
	r := cudatest.New(t, cudatest.Config{GPU: true, Options: full})
	image, err := nvrtc.Compile(t.Context(), r.Device, nvrtc.Program{Name: "fill.cu", Source: source})
	if errors.As(err, new(*nvrtc.LibraryError)) {
		hardware.Missing(t, err.Error())
	}
	require.NoError(t, err)
	assert.Equal(t, output, caught(t, r.Device, image))
}

// A twin has its own line, and no threads.
func TestOnTheSimulatedDevice(t *testing.T) {
	twin := func(l *cudatest.Launch) {
		for i := range int(cudatest.Arg[int32](l, 2)) + 1 {
			cudatest.Slice[float32](l, 0, i+1)[i] = cudatest.Arg[float32](l, 1)
		}
	}
	r := cudatest.New(t, cudatest.Config{Kernels: map[string]func(*cudatest.Launch){"fill": twin}, Options: full})
	got := caught(t, r.Device, cudatest.Declare(map[string][]int{"fill": {8, 4, 4}}))
	place := regexp.MustCompile(`\S+, block \d+, thread \d+ \w+`)
	assert.Equal(t, place.ReplaceAllString(output, ""), place.ReplaceAllString(got, ""))
	t.Log(got)
}
