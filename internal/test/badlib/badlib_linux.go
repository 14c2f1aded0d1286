// Package badlib tests a search for a library with a bad file first on the loader's path.
package badlib

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// Each runs test once for each kind of bad file, in a process whose LD_LIBRARY_PATH
// is a folder with that file under name, and then the folder then. stub is the
// source of a library that loads but does nothing. test is given the bad file's path
// and that of name in the second folder.
func Each(t *testing.T, name, stub, then string, test func(t *testing.T, bad, next string), env ...string) {
	library := func(t *testing.T, source string) []byte {
		data, err := os.ReadFile(fakecuda.Library(t, name, source, "-Wl,-soname,"+name))
		require.NoError(t, err)
		return data
	}
	write := func(path string, data []byte) error { return os.WriteFile(path, data, 0o600) }
	for kind, create := range map[string]func(t *testing.T, path string) error{
		"empty":  func(_ *testing.T, path string) error { return write(path, nil) },
		"text":   func(_ *testing.T, path string) error { return write(path, []byte(stub+"\n"+stub)) },
		"stub":   func(t *testing.T, path string) error { return write(path, library(t, stub)) },
		"pipe":   func(_ *testing.T, path string) error { return syscall.Mkfifo(path, 0o600) },
		"folder": func(_ *testing.T, path string) error { return os.Mkdir(path, 0o700) },
		"truncated": func(t *testing.T, path string) error {
			whole := library(t, "char table[1 << 20] = {1};")
			return write(path, whole[:len(whole)/2])
		},
	} {
		t.Run(kind, func(t *testing.T) {
			isolate.Run(t, func() {
				dirs := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
				bad := filepath.Join(dirs[0], name)
				require.NoError(t, create(t, bad))
				test(t, bad, filepath.Join(dirs[1], name))
			}, append([]string{"LD_LIBRARY_PATH=" + t.TempDir() + ":" + then}, env...)...)
		})
	}
}

// Same fails the test unless the two paths lead to one file.
func Same(t *testing.T, want, got string) {
	t.Helper()
	a, err := os.Stat(want)
	require.NoError(t, err)
	b, err := os.Stat(got)
	require.NoError(t, err)
	require.True(t, os.SameFile(a, b), "%s is not %s", got, want)
}
