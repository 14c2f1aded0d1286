package main

import (
	"context"
	_ "embed"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

//go:embed testdata/cublas.c
var fakeSource string

func TestSGEMM(t *testing.T) {
	t.Run("fake", func(t *testing.T) {
		isolate.Run(t, func() {
			t.Setenv("GPUSINK_LIBCUDA", fakecuda.Build(t, fakecuda.Options{}))
			exercise(t, fakecuda.Library(t, "libcublas.so", fakeSource))
		})
	})
	t.Run("gpu", func(t *testing.T) {
		hardware.Driver(t)
		if _, err := load(libraryNames...); err != nil {
			hardware.Missing(t, err.Error())
		}
		exercise(t, libraryNames...)
	})
}

func exercise(t *testing.T, libraries ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	lib, err := load(libraries...)
	require.NoError(t, err)
	var destroyed []int32
	destroy := lib.destroy
	lib.destroy = func(handle uintptr) int32 {
		destroyed = append(destroyed, destroy(handle))
		return destroyed[len(destroyed)-1]
	}
	dev, err := cuda.Open(0)
	require.NoError(t, err)
	h, err := newBLAS(lib, dev)
	require.NoError(t, err)
	s, err := dev.NewStream()
	require.NoError(t, err)
	a, b, c, want := operands(s)
	got := make([]float32, len(want))

	bad := a
	bad.stride--
	h.multiply(s, bad, b, c)
	err = s.Sync(ctx)
	var refused *status
	require.ErrorAs(t, err, &refused)
	assert.Equal(t, &status{"cublasSgemm", 7, "CUBLAS_STATUS_INVALID_VALUE"}, refused)
	assert.ErrorContains(t, err, "cublas/cublas_test.go:")

	err = c.data.Download(ctx, s, got)
	var marked *cuda.MarkedError
	assert.ErrorAs(t, err, &marked)
	assert.ErrorIs(t, err, refused)
	assert.False(t, cuda.ResultOK(err))

	h.multiply(s, a, b, c)
	require.NoError(t, c.data.Download(ctx, s, got), "a good product clears the mark")
	assert.Equal(t, want, got)

	var out strings.Builder
	require.NoError(t, run(ctx, &out, libraries...))
	t.Log(out.String())
	assert.Contains(t, out.String(), "the same as on the CPU")
	assert.Equal(t, 2, strings.Count(out.String(), "CUBLAS_STATUS_INVALID_VALUE"))

	require.NoError(t, dev.Shutdown(ctx))
	assert.Equal(t, []int32{0}, destroyed, "destroyed once, and with success")
}

// The fake library multiplies on the host at once, so only the real one can be captured.
func TestACapturedSGEMMRunsAtEachReplay(t *testing.T) {
	hardware.Driver(t)
	lib, err := load(libraryNames...)
	if err != nil {
		hardware.Missing(t, err.Error())
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dev, err := cuda.Open(0)
	require.NoError(t, err)
	h, err := newBLAS(lib, dev)
	require.NoError(t, err)
	s, err := dev.NewStream()
	require.NoError(t, err)
	a, b, c, want := operands(s)
	g, err := dev.Capture(ctx, func(s *cuda.Stream) error { h.multiply(s, a, b, c); return nil })
	require.NoError(t, err)

	got := make([]float32, len(want))
	s.Replay(g)
	require.NoError(t, c.data.Download(ctx, s, got))
	assert.Equal(t, want, got)
	a.data.Fill(s, 0)
	s.Replay(g)
	require.NoError(t, c.data.Download(ctx, s, got))
	assert.Equal(t, make([]float32, len(want)), got)
	require.NoError(t, dev.Shutdown(ctx))
}

func TestMissingLibraryIsNamed(t *testing.T) {
	_, err := load(filepath.Join(t.TempDir(), "absent"))
	assert.ErrorContains(t, err, "absent")
}
