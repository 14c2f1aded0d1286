//go:build linux && (amd64 || arm64)

package dl_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

func write(t *testing.T, dir, name string, contents []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, contents, 0o600))
	return path
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	contents, err := os.ReadFile(path)
	require.NoError(t, err)
	return contents
}

func TestOpenFollowsLinks(t *testing.T) {
	path, err := filepath.EvalSymlinks(fakecuda.Library(t, "libreal.so", "int answer;"))
	require.NoError(t, err)
	link := filepath.Join(t.TempDir(), "liblink.so")
	require.NoError(t, os.Symlink(path, link))
	lib, err := dl.Open(link)
	require.NoError(t, err)
	assert.Equal(t, path, lib.Path())
	assert.NotZero(t, lib.Symbol("answer"))
	for _, name := range []string{"", "question", "answer\x00x"} {
		assert.Zero(t, lib.Symbol(name), name)
	}
	lib.Close()
	lib.Close()
	assert.Zero(t, lib.Symbol("answer"))
}

func TestAbsentAndBrokenFiles(t *testing.T) {
	dir := t.TempDir()
	good := read(t, fakecuda.Library(t, "libgood.so", "int answer = 42;"))
	foreign := append([]byte(nil), good...)
	foreign[18] = 243 // e_machine: RISC-V
	gone := fakecuda.Library(t, "libgpusink-gone.so", "int gone;")
	orphan := fakecuda.Library(t, "liborphan.so", "extern int gone; int *p = &gone;", "-L"+filepath.Dir(gone), "-lgpusink-gone")
	broken := map[string][]byte{
		"libempty.so":   nil,
		"libtext.so":    []byte("This text is long enough to be taken for the header of a library, which it is not."),
		"libforeign.so": foreign,
		"liborphan.so":  read(t, orphan),
	}
	for name, contents := range broken {
		write(t, dir, name, contents)
	}
	write(t, dir, "libgood.so", good)

	// The loader reads its search path when the process starts.
	isolate.Run(t, func() {
		dir := os.Getenv("LD_LIBRARY_PATH")
		for name := range broken {
			for _, asked := range []string{name, filepath.Join(dir, name)} {
				_, err := dl.Open(asked)
				assert.ErrorIs(t, err, dl.ErrNotLibrary, asked)
				assert.ErrorContains(t, err, "load "+filepath.Join(dir, name)+": ")
			}
		}
		_, err := dl.Open("liborphan.so")
		assert.ErrorContains(t, err, "libgpusink-gone.so")
		for _, asked := range []string{"libgpusink-absent.so", filepath.Join(dir, "absent"), "", "libgood.so\x00x"} {
			_, err := dl.Open(asked)
			assert.ErrorIs(t, err, dl.ErrNotFound, asked)
		}
		lib, err := dl.Open("libgood.so")
		require.NoError(t, err)
		assert.Equal(t, read(t, filepath.Join(dir, "libgood.so")), read(t, lib.Path()))
	}, "LD_LIBRARY_PATH="+dir)
}

func TestFilesThatWouldStopTheLoader(t *testing.T) {
	dir := t.TempDir()
	good := read(t, fakecuda.Library(t, "libgood.so", "char table[1 << 20] = {1};"))
	pipe := filepath.Join(dir, "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	for path, reason := range map[string]string{
		write(t, dir, "libhalf.so", good[:len(good)/2]): "truncated",
		pipe: "not a regular file",
		dir:  "is a directory",
	} {
		_, err := dl.Open(path)
		assert.ErrorIs(t, err, dl.ErrNotLibrary)
		assert.ErrorContains(t, err, reason)
	}
}

func TestOpenFirst(t *testing.T) {
	absent, text := filepath.Join(t.TempDir(), "absent"), write(t, t.TempDir(), "text", []byte("text"))
	old, current := fakecuda.Library(t, "libold.so", "int old;"), fakecuda.Library(t, "libnew.so", "int current;")
	errOld := errors.New("too old")
	accept := func(l *dl.Library) error {
		if l.Symbol("current") == 0 {
			return errOld
		}
		return nil
	}
	lib, attempts, err := dl.OpenFirst([]string{absent, old, current, text}, accept)
	require.NoError(t, err)
	assert.NotZero(t, lib.Symbol("current"))
	require.Len(t, attempts, 2)
	assert.Contains(t, attempts[0].Reason, "No such file")
	assert.Equal(t, dl.Attempt{Path: old, Reason: "too old"}, attempts[1])

	lib, _, err = dl.OpenFirst([]string{old, current}, nil)
	require.NoError(t, err)
	assert.NotZero(t, lib.Symbol("old"))

	candidates := []string{absent, text, old}
	for n, want := range []error{dl.ErrNotFound, dl.ErrNotFound, dl.ErrNotLibrary, errOld} {
		_, attempts, err = dl.OpenFirst(candidates[:n], accept)
		assert.ErrorIs(t, err, want)
		assert.Len(t, attempts, n)
	}
}
