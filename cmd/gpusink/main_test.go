package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

const asMain = "GPUSINK_TEST_AS_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asMain) != "" {
		main()
	}
	m.Run()
}

type outcome struct {
	stdout, stderr string
	status         int
}

func (o outcome) exits(t *testing.T, status int) outcome {
	t.Helper()
	require.Equal(t, status, o.status, "stdout:\n%s\nstderr:\n%s", o.stdout, o.stderr)
	return o
}

// gpusink runs the command in an empty folder, with env added to its environment.
func gpusink(t *testing.T, env []string, args ...string) outcome {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.TempDir(), &stdout, &stderr
	cmd.Env = append(os.Environ(), asMain+"=1", "GPUSINK_REQUIRE_GPU=", "GPUSINK_BLAME=", "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, env...)
	if err := cmd.Run(); err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func withLibrary(t *testing.T, path string, env ...string) []string {
	return append([]string{"GPUSINK_LIBCUDA=" + path, "GPUSINK_LIBNVRTC=" + filepath.Join(t.TempDir(), "absent")}, env...)
}

func noDriver(t *testing.T, env ...string) []string {
	return withLibrary(t, filepath.Join(t.TempDir(), "absent"), env...)
}

func fakeDriver(t *testing.T, o fakecuda.Options, env ...string) []string {
	return withLibrary(t, fakecuda.Build(t, o), env...)
}

func TestHelpExitsZero(t *testing.T) {
	for _, args := range [][]string{{"--help"}, {"help"}, {"demo", "-h"}, {"doctor", "--help"}, {"doctor", "a.ptx", "--help"}} {
		o := gpusink(t, noDriver(t), args...).exits(t, 0)
		assert.Contains(t, o.stdout, "gpusink doctor [--json] [FILE...]", args)
		assert.Empty(t, o.stderr, args)
	}
}

func TestBadUsageExitsTwo(t *testing.T) {
	for want, args := range map[string][]string{
		"no command":               nil,
		`unknown command "docter"`: {"docter"},
		"not defined: -yaml":       {"doctor", "a.ptx", "--yaml"},
		"not defined: -json":       {"demo", "--json"},
		`but got "now"`:            {"demo", "now"},
	} {
		o := gpusink(t, noDriver(t), args...).exits(t, 2)
		assert.Contains(t, o.stderr, want)
		assert.Contains(t, o.stderr, "Usage:")
		assert.Empty(t, o.stdout)
	}
}

func TestHeaderPrintsTheFile(t *testing.T) {
	assert.Equal(t, check.Header, gpusink(t, nil, "header").exits(t, 0).stdout)
	gpusink(t, nil, "header", "extra").exits(t, 2)
}
