//go:build linux && (amd64 || arm64)

package dl_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/test/badlib"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

const wanted = "libgpusink-wanted.so.1"

func working(t *testing.T, file string) string {
	return fakecuda.Library(t, file, "int works;", "-Wl,-soname,"+wanted)
}

func openWanted() (*dl.Library, []dl.Attempt, error) {
	return dl.OpenFirst([]string{wanted}, func(l *dl.Library) error {
		if l.Symbol("works") == 0 {
			return errors.New("a stub")
		}
		return nil
	})
}

func TestABadFileHidesNeitherTheNextNorALoadedCopy(t *testing.T) {
	badlib.Each(t, wanted, "int stub;", filepath.Dir(working(t, wanted)), func(t *testing.T, bad, good string) {
		require.NoError(t, os.Unsetenv("LD_LIBRARY_PATH")) // the loader has read it already
		lib, attempts, err := openWanted()
		require.NoError(t, err)
		badlib.Same(t, good, lib.Path())
		require.NotEmpty(t, attempts)
		assert.Equal(t, bad, attempts[len(attempts)-1].Path)
		lib.Close()

		loaded, err := dl.Open(working(t, "another-name.so"))
		require.NoError(t, err)
		lib, attempts, err = openWanted()
		require.NoError(t, err)
		assert.Equal(t, loaded.Path(), lib.Path())
		assert.Empty(t, attempts)
	})
}

func TestABadFileAloneIsNamed(t *testing.T) {
	badlib.Each(t, wanted, "int stub;", t.TempDir(), func(t *testing.T, bad, _ string) {
		_, attempts, err := openWanted()
		require.Error(t, err)
		assert.NotErrorIs(t, err, dl.ErrNotFound)
		require.NotEmpty(t, attempts)
		assert.Equal(t, bad, attempts[len(attempts)-1].Path)
	})
}

// The loader passes over a library for another processor, and goes on to the next file.
func TestABadFileBehindAForeignOne(t *testing.T) {
	good := working(t, wanted)
	foreign, first, second := read(t, good), t.TempDir(), t.TempDir()
	foreign[18] = 243 // e_machine: RISC-V
	write(t, first, wanted, foreign)
	require.NoError(t, syscall.Mkfifo(filepath.Join(second, wanted), 0o600))
	isolate.Run(t, func() {
		_, attempts, err := openWanted()
		require.NoError(t, err)
		assert.Len(t, attempts, 2)
	}, "LD_LIBRARY_PATH="+first+":"+second+":"+filepath.Dir(good))
}

func TestAFileCutShortAmongTheBuildsForNewerProcessors(t *testing.T) {
	good, first := working(t, wanted), t.TempDir()
	newer := filepath.Join(first, "glibc-hwcaps", "x86-64-v2")
	require.NoError(t, os.MkdirAll(newer, 0o700))
	write(t, newer, wanted, read(t, good)[:4096])
	isolate.Run(t, func() {
		_, attempts, err := openWanted()
		require.NoError(t, err)
		assert.Len(t, attempts, 1)
	}, "LD_LIBRARY_PATH="+first+":"+filepath.Dir(good))
}

func TestABadFileDoesNotHideTheSystemsLibrary(t *testing.T) {
	const name = "libresolv.so.2"
	if len(slices.Collect(dl.Search([]string{name}))) == 1 {
		t.Skip("this system has no " + name)
	}
	badlib.Each(t, name, "int stub;", t.TempDir(), func(t *testing.T, bad, _ string) {
		lib, _, err := dl.OpenFirst([]string{name}, func(l *dl.Library) error {
			if l.Symbol("stub") != 0 {
				return errors.New("a stub")
			}
			return nil
		})
		require.NoError(t, err)
		assert.NotEqual(t, bad, lib.Path())
	})
}
