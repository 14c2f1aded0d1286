package nvrtc

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCandidates(t *testing.T) {
	clearEnvironment(t)
	home := t.TempDir()
	t.Setenv("CUDA_PATH", home)

	linux := candidates("linux")
	assert.Equal(t, filepath.Join(home, "lib64", "libnvrtc.so.13"), linux[0])
	assert.Subset(t, linux, []string{"libnvrtc.so.12", filepath.FromSlash("/usr/local/cuda/lib64/libnvrtc.so.11.2")})
	assert.Subset(t, candidates("windows"), []string{
		filepath.Join(home, "bin", "x64", "nvrtc64_130_0.dll"),
		filepath.Join(home, "bin", "nvrtc64_120_0.dll"),
		"nvrtc64_112_0.dll",
	})
}

func TestPinnedLibraryIsTheOnlyOneTried(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libnvrtc.so")
	t.Setenv(libraryVariable, path)
	err := mustFail[*LibraryError](t, ampere, Program{Source: saxpy}, "nvrtc-library-not-found")
	assert.Equal(t, []string{path}, err.Tried)
	assert.ErrorContains(t, err, "tried "+path+": ")
	assert.ErrorContains(t, err, "GPUSINK_LIBNVRTC is set")
	assert.ErrorContains(t, err, "precompiled PTX needs none")
	assert.Len(t, logged(t, err)["attempts"], 1)
}
