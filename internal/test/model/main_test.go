package model_test

import (
	"flag"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

var long = flag.Bool("long", false, "run many more programs")

const quickPrograms, longPrograms = 200, 20000

func TestMain(m *testing.M) {
	flag.Parse()
	checks := quickPrograms
	if *long {
		checks = longPrograms
	}
	defaults := map[string]string{
		"rapid.checks": strconv.Itoa(checks), "rapid.steps": "70", "rapid.seed": "1", "rapid.nofailfile": "true",
	}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if os.Getenv(strings.ToUpper(strings.ReplaceAll(name, ".", "_"))) != "" {
			continue
		}
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

func TestRandomProgramsObeyTheRules(t *testing.T) {
	t.Setenv("GPUSINK_BLAME", "on") // each program chooses for itself
	reached, ran := tally{}, 0
	rapid.Check(t, func(t *rapid.T) {
		others := goleak.IgnoreCurrent()
		programs.Draw(t, "program").run(t, reached)
		require.NoError(t, goleak.Find(others))
		ran++
	})
	for _, o := range outcomes {
		t.Logf("%7d  %s", reached[o], o)
		if ran >= quickPrograms { // fewer were asked for, as when replaying a failure
			assert.Positive(t, reached[o], "never reached: %s", o)
		}
	}
}

// The runtime's check aborts the process if an owner is reachable from its own cleanup.
func TestCleanUnderCheckFinalizers(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.run=^TestRandomProgramsObeyTheRules$", "-test.v",
		"-rapid.checks=20", "-rapid.seed="+flag.Lookup("rapid.seed").Value.String())
	cmd.Env = append(os.Environ(), "GODEBUG=checkfinalizers=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "checkfinalizers: queue", "the check did not run")
	require.Regexp(t, `[1-9]\d*  do: collect`, string(out))
}
