package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda/nvrtc"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

func checkOutput(t *testing.T, out string) {
	const good = "[0 7 14] -> [5 12 3]\n"
	t.Log(out)
	assert.True(t, strings.HasPrefix(out, good+"[0 99 14] -> "))
	assert.Contains(t, out, `kernel "embed"`)
	assert.Contains(t, out, "there is no token 99")
	assert.True(t, strings.HasSuffix(out, "\n"+good))
}

// The twins run here too, but each launch is checked against the parameters of the real kernel.
func TestTheKernelsCompileAndTakeWhatTheModelPasses(t *testing.T) {
	r := newRig(t)
	image, err := nvrtc.Compile(t.Context(), r.Device, nvrtc.Program{Name: "model.cu", Source: source})
	if (errors.As(err, new(*nvrtc.LibraryError)) || errors.As(err, new(*nvrtc.TargetError))) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, show(t.Context(), &out, simulated(t, r, image)))
	checkOutput(t, out.String())
}

func TestOnGPU(t *testing.T) {
	hardware.Driver(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	err := run(ctx, &out)
	if errors.Is(err, errNoBLAS) || errors.As(err, new(*nvrtc.LibraryError)) {
		hardware.Missing(t, err.Error())
	}
	require.NoError(t, err)
	checkOutput(t, out.String())
}
