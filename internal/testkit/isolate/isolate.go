// Package isolate runs a test in a process of its own. A device fault outlives
// its context, so a test that causes one ruins every later test in its process.
package isolate

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const childVariable = "GPUSINK_ISOLATED_TEST"

// Run runs body in a new process that runs only the calling test, with env
// added to its environment, and passes on its failure or skip. The code before
// Run runs in both processes.
func Run(t *testing.T, body func(), env ...string) {
	t.Helper()
	if os.Getenv(childVariable) == t.Name() {
		body()
		return
	}
	out, err := Command(t, append(env, childVariable+"="+t.Name())...).CombinedOutput()
	said := func(verdict string) bool { return bytes.Contains(out, []byte("--- "+verdict+": "+t.Name()+" (")) }
	switch {
	case err != nil:
		t.Fatalf("in its own process: %v\n%s", err, indent(out))
	case said("SKIP"):
		t.Skipf("in its own process:\n%s", indent(out))
	case !said("PASS"):
		t.Fatalf("its own process did not run the test:\n%s", indent(out))
	}
	t.Logf("in its own process:\n%s", indent(out))
}

// IsChild reports whether Run started this process, or one of its ancestors.
func IsChild() bool { return os.Getenv(childVariable) != "" }

// Command prepares a process that runs only the calling test. It is killed
// when the test ends.
func Command(t *testing.T, env ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatalf("find the test binary: %v", err)
	}
	levels := strings.Split(t.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/")}
	if deadline, ok := t.Deadline(); ok {
		// The child times out first, so that its stacks are the ones shown.
		args = append(args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	cmd := exec.CommandContext(t.Context(), self, args...)
	// The race detector sleeps for a second at exit, which adds up over hundreds of processes.
	cmd.Env = slices.Concat([]string{"GORACE=atexit_sleep_ms=0"}, os.Environ(), env)
	return cmd
}

// indent keeps tools that read test output from taking the child's lines as ours.
func indent(out []byte) string {
	return "| " + strings.ReplaceAll(strings.TrimSpace(string(out)), "\n", "\n| ")
}
