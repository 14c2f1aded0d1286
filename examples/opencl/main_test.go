package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

func TestTheDemoNamesEachFailuresLine(t *testing.T) {
	needOpenCL(t)
	var out strings.Builder
	err := run(t.Context(), &out)
	t.Log(out.String())
	require.NoError(t, err)
	for _, want := range []string{
		`is \[2 4 6 8\]`,
		`enqueue:\n  kernel "scale", launch 2 on stream "compute", from opencl/main.go:\d+: .*CL_INVALID_WORK_GROUP_SIZE`,
		`callback:\n  callback on stream "compute", from opencl/main.go:\d+: nobody is listening`,
		`release:\n  deferred: release buffer "theirs" \(4 KiB, made at opencl/main.go:\d+\): .*CL_INVALID_MEM_OBJECT`,
		`still running: kernel "scale", launch 3 on stream "compute", from opencl/main.go:\d+`,
		`queued:\n  kernel "scale", launch 4 on stream "compute", from opencl/main.go:\d+: the command ended with status -`,
		`buffer "y" holds no good data`,
	} {
		assert.Regexp(t, want, out.String())
	}
}

func TestWithNoLoaderItSaysHowToGetOne(t *testing.T) {
	isolate.Run(t, func() {
		_, err := Open()
		require.ErrorAs(t, err, new(*AbsentError))
		assert.ErrorContains(t, err, "absent-loader")
		assert.ErrorContains(t, err, "pocl-cpu")
	}, "OPENCL_LIBRARY="+filepath.Join(t.TempDir(), "absent-loader"))
}

func TestAnUnknownPlatformIsNotReplacedByAnother(t *testing.T) {
	needOpenCL(t)
	t.Setenv("OPENCL_PLATFORM", "abacus")
	_, err := Open()
	require.ErrorAs(t, err, new(*AbsentError))
	assert.ErrorContains(t, err, "abacus")
}
