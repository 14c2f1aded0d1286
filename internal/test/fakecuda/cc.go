package fakecuda

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// CC runs the C compiler. Without one the test is skipped, except in CI.
func CC(t testing.TB, args ...string) {
	t.Helper()
	if runtime.GOOS != "linux" || (runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64") {
		t.Skip("C test libraries are built only on linux/amd64 and linux/arm64")
	}
	cc, err := exec.LookPath("cc")
	if err != nil {
		Unavailable(t, "no C compiler: "+err.Error())
	}
	out, err := exec.CommandContext(t.Context(), cc, args...).CombinedOutput()
	require.NoError(t, err, "cc said:\n%s", out)
}

// Library builds C source into a shared library with the given file name, alone
// in a new folder, and gives its path.
func Library(t testing.TB, name, source string, flags ...string) (path string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "source.c")
	require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	path = filepath.Join(t.TempDir(), name)
	CC(t, append([]string{"-shared", "-fPIC", "-o", path, file}, flags...)...)
	return path
}

// Unavailable skips a test that lacks a tool, or fails it in CI, which has them all.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("CI is set, but " + reason)
	}
	t.Skip(reason)
}
