// Package fakecuda builds a small C library that stands in for libcuda, so that
// tests can drive the real binding with no GPU.
//
// Work runs at once, but a fault is reported only by a later wait, query or
// callback. Callbacks come from a thread of the library's own, contexts are per
// thread, results have garbage in their upper half, and the old ABIs fail with 999.
// Each device has 1 GiB. A module is PTX, of which only the declarations count:
// it has its globals, and those of these kernels that it names.
//
//	noop()  spin(u64)  trap()  check_index(int i, int n)
//	saxpy(int n, float a, float *x, float *y)
//	store(int *p)  late_store(int *p, u64)
//	geometry(unsigned *p)  writes the grid, the block and the shared bytes
//	affine(char c[24], void *, void *, int)  does nothing
//	pick(int *p, struct { int v[16]; } w, int add)  stores w.v[15] + add; w is at 48
//
// From CUDA 13.2 it also loads whatever starts like Tile IR, as a module with noop.
package fakecuda

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

//go:embed c
var sources embed.FS

// Options says what kind of driver to be. The zero value is a working one.
type Options struct {
	InitResult driver.Result // what cuInit gives
	Version    int           // zero is 13000
	Devices    int           // zero is one, and below zero none; at most 8
	Omit       []string      // symbols to leave out, as exported: "cuMemAlloc_v2"

	// The number, from 1, of the one cuEventRecord or cuStreamWriteValue32 that is refused.
	RefusedRecord, RefusedWrite int
}

// Build gives the path of a new library. Each has its own state and its own
// folder, in which it is libcuda.so.1.
func Build(t testing.TB, o Options) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "libcuda.so.1")
	args := []string{
		"-shared", "-fPIC", "-O1", "-pthread", "-o", path, unpack(t),
		fmt.Sprintf("-DINIT_RESULT=%d", int32(o.InitResult)),
		fmt.Sprintf("-DREFUSED_RECORD=%d", o.RefusedRecord), fmt.Sprintf("-DREFUSED_WRITE=%d", o.RefusedWrite),
		fmt.Sprintf("-DVERSION=%d", cmp.Or(o.Version, 13000)),
		fmt.Sprintf("-DDEVICES=%d", max(cmp.Or(o.Devices, 1), 0)),
	}
	for _, name := range o.Omit {
		args = append(args, fmt.Sprintf("-D%s=omitted_%[1]s", name))
	}
	CC(t, args...)
	built, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, name := range o.Omit {
		found := bytes.Contains(built, []byte("omitted_"+name+"\x00"))
		require.True(t, found, "cannot omit %s: the fake library has no such symbol", name)
	}
	return path
}

// CheckSignatures fails unless each function takes what cuda.h, in the given
// folder, declares. A binding that works with the fake then fits the header too.
func CheckSignatures(t testing.TB, include string) {
	t.Helper()
	CC(t, "-fsyntax-only", "-Wall", "-Werror", "-DREAL_HEADER", "-isystem", include,
		"-DINIT_RESULT=0", "-DVERSION=0", "-DDEVICES=1", "-DREFUSED_RECORD=0", "-DREFUSED_WRITE=0", unpack(t))
}

func unpack(t testing.TB) (main string) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, sources))
	return filepath.Join(dir, "c", "libcuda.c")
}
