package nvrtc

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/modimage"
)

const saxpy = `extern "C" __global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}
`

func (d device) ComputeCapability() (major, minor int) { return d.capability.major, d.capability.minor }
func (d device) DriverVersion() (major, minor int)     { return d.driver.major, d.driver.minor }

// ampere is known to every NVRTC, and its driver is newer than all of them.
var ampere = device{capability: version{8, 0}, driver: version{99, 0}}

// lacking skips a test for want of something that CI has to provide.
func lacking(t *testing.T, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// realLibraryPath finds the real NVRTC without loading it.
func realLibraryPath(t *testing.T) string {
	t.Helper()
	path := os.Getenv(libraryVariable)
	if path == "" {
		lacking(t, "needs the real NVRTC: set GPUSINK_LIBNVRTC to its path")
	}
	path, err := filepath.EvalSymlinks(path)
	require.NoError(t, err)
	return path
}

func realLibrary(t *testing.T) *library {
	t.Helper()
	lib, err := load(realLibraryPath(t))
	require.NoError(t, err)
	return lib
}

// toolkit returns a toolkit's directory, and the one within it that has the headers.
func toolkit(t *testing.T) (home, include string) {
	t.Helper()
	home = os.Getenv("GPUSINK_CUDA_HOME")
	if home == "" {
		lacking(t, "needs the CUDA toolkit's headers: set GPUSINK_CUDA_HOME to its directory")
	}
	found, err := filepath.Glob(filepath.Join(home, "targets", "*", "include", float16Header))
	require.NoError(t, err)
	if len(found) == 0 {
		return home, filepath.Join(home, "include")
	}
	return home, filepath.Dir(found[0])
}

func clearEnvironment(t *testing.T) {
	for _, name := range []string{libraryVariable, "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"} {
		t.Setenv(name, "")
	}
}

// installBare copies files to where no headers are near, as installing NVRTC
// alone leaves them, and returns the first one's new path.
func installBare(t *testing.T, files ...string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "nvrtc", "lib")
	require.NoError(t, os.MkdirAll(dir, 0o755))
	for _, file := range files {
		from, err := os.Open(file)
		require.NoError(t, err)
		to, err := os.Create(filepath.Join(dir, filepath.Base(file)))
		require.NoError(t, err)
		_, err = io.Copy(to, from)
		require.NoError(t, err)
		require.NoError(t, to.Close())
		require.NoError(t, from.Close())
	}
	return filepath.Join(dir, filepath.Base(files[0]))
}

func mustCompile(t *testing.T, target Target, p Program) *modimage.Image {
	t.Helper()
	data, err := Compile(t.Context(), target, p)
	require.NoError(t, err)
	img, err := modimage.Parse(data)
	require.NoError(t, err)
	require.True(t, img.Listed)
	return img
}

// mustFail returns the error of type E, having checked where its message points.
func mustFail[E error](t *testing.T, target Target, p Program, anchor string) E {
	t.Helper()
	data, err := Compile(t.Context(), target, p)
	require.Nil(t, data)
	var typed E
	require.ErrorAs(t, err, &typed)
	require.True(t, strings.HasSuffix(err.Error(), "see gpusink/docs/troubleshooting.md#"+anchor), "%v", err)
	return typed
}

// logged returns the fields that a structured log gets for err.
func logged(t *testing.T, err error) map[string]any {
	t.Helper()
	var line bytes.Buffer
	slog.New(slog.NewJSONHandler(&line, nil)).Error("failed", "err", err)
	var record struct{ Err map[string]any }
	require.NoError(t, json.Unmarshal(line.Bytes(), &record))
	return record.Err
}
