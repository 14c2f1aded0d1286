package main

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

func namedPipe(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	return path
}

func TestDoctorDoesNotWaitOnAPipeWithNoWriter(t *testing.T) {
	driver := fakecuda.Build(t, fakecuda.Options{})
	path := filepath.Dir(namedPipe(t, "libcuda.so.1")) + ":" + filepath.Dir(namedPipe(t, "libnvrtc.so.13")) + ":" + filepath.Dir(driver)
	env := []string{"GPUSINK_LIBCUDA=", "GPUSINK_LIBNVRTC=", "LD_LIBRARY_PATH=" + path}
	d := decode(t, gpusink(t, env, "doctor", "--json", namedPipe(t, "k.ptx")).exits(t, 1))
	assert.Equal(t, driver, d.Driver.Library)
	require.Len(t, d.Files, 1)
	assert.Contains(t, d.Files[0].Problem, "nothing has it open for writing")
}

func TestAPipeIsReadToItsEndOrGivenUp(t *testing.T) {
	path := namedPipe(t, "k.ptx")
	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	_, err = readImage(path, time.Millisecond)
	assert.ErrorContains(t, err, "its writer did not finish within 1ms")

	// It is more than a pipe holds, so the writer cannot end before the reader starts.
	sent := make([]byte, 4<<20)
	go func() {
		_, err := writer.Write(sent)
		assert.NoError(t, err)
		assert.NoError(t, writer.Close())
	}()
	got, err := readImage(path, pipeTime)
	require.NoError(t, err)
	assert.Len(t, got, len(sent))
}

func TestEndlessInputIsRefusedWithinTheLimit(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := readImage("/dev/zero", pipeTime)
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, cuda.ErrImageTooLarge)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(modimage.MaxSize+16<<20))

	assert.Contains(t, gpusink(t, noDriver(t), "explain", "/dev/zero").exits(t, 1).stderr, "save the dump to a file first")
}
