package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

// runSuite runs scripts/gpu-run in a suite whose programs are these shell commands.
func runSuite(t *testing.T, programs map[string]string, args ...string) (dir, out string, err error) {
	if runtime.GOOS != "linux" {
		t.Skip("the hardware suite is for Linux")
	}
	dir = t.TempDir()
	programs["bin/nvidia-smi"] = "echo the state of the card"
	for name, command := range programs {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+command+"\n"), 0o700))
	}
	run := filepath.Join(dir, "run")
	require.NoError(t, os.WriteFile(run, []byte(read(t, root(t), "scripts", "gpu-run")), 0o700))
	cmd := exec.CommandContext(t.Context(), run, args...)
	cmd.Env = append(os.Environ(), "GPUSINK_LOGS="+dir, "PATH="+filepath.Join(dir, "bin")+":"+os.Getenv("PATH"))
	text, err := cmd.CombinedOutput()
	return dir, string(text), err
}

func TestTheSuiteGoesOnAfterAFailureWhileTheGPUWorks(t *testing.T) {
	_, out, err := runSuite(t, map[string]string{"tests/a.test": "exit 1", "tests/b.test": "true", "bin/gpusink": "true"}, "test")
	assert.Error(t, err)
	assert.Regexp(t, `(?s)^FAIL a .*\nok   b .*\nFAILED: a `, out)
}

func TestTheSuiteStopsOnceTheGPUDoesNotWork(t *testing.T) {
	dir, out, err := runSuite(t, map[string]string{"tests/a.test": "exit 1", "tests/b.test": "true", "bin/gpusink": "echo no device; exit 1"}, "test")
	assert.Error(t, err)
	assert.Regexp(t, `^FAIL a .*\nSTOPPED after a: .*\n$`, out)
	assert.Contains(t, read(t, dir, "broken.log"), "no device\nthe state of the card\n")
}

// A process that hung may still be on the GPU, though the doctor finds nothing wrong.
func TestTheSuiteStopsOnceATestHasHung(t *testing.T) {
	for _, said := range []string{"panic: test timed out after 4m0s", "    turn_linux.go:48: " + hardware.Hung} {
		_, out, err := runSuite(t, map[string]string{"tests/a.test": "echo '" + said + "'; exit 1", "tests/b.test": "true", "bin/gpusink": "true"}, "test")
		assert.Error(t, err)
		assert.Regexp(t, `(?s)^FAIL a .*\nSTOPPED after a: a test hung[^\n]*\n$`, out)
	}
}
