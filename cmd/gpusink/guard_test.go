package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/samples"
)

func TestGuardNeedsNoGPU(t *testing.T) {
	guard := func(data []byte, args ...string) outcome {
		path := filepath.Join(t.TempDir(), "module")
		require.NoError(t, os.WriteFile(path, data, 0o600))
		return gpusink(t, noDriver(t), append([]string{"guard", path}, args...)...)
	}
	o := guard(samples.CompressedFatbin).exits(t, exitOK)
	assert.Contains(t, o.stdout, ".entry saxpy$$guarded(")
	assert.Contains(t, o.stderr, "saxpy: wholly guarded\n")

	assert.Contains(t, guard(samples.GuardedPTX).exits(t, exitOK).stderr, "arrival: partly guarded: mbarrier is not checked\n")
	assert.Contains(t, guard(samples.GuardedPTX, "--level", "on").exits(t, exitOK).stderr, "arrival: wholly guarded\n")

	o = guard(samples.CubinSM90).exits(t, exitProblem)
	assert.Empty(t, o.stdout)
	assert.Contains(t, o.stderr, "holds no PTX")
	assert.Contains(t, guard(nil).exits(t, exitProblem).stderr, "empty")
	assert.Contains(t, guard(samples.PTX, "--level", "off").exits(t, exitUsage).stderr, "on or full")
}
