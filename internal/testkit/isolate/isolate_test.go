package isolate_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

func TestOnlyTheChildRunsTheBody(t *testing.T) {
	for _, name := range []string{"a (b)+", "a"} { // neither may match the other
		t.Run(name, func(t *testing.T) {
			isolate.Run(t, func() { assert.Equal(t, name, os.Getenv("ISOLATE_TEST_NAME")) }, "ISOLATE_TEST_NAME="+name)
		})
	}
}

// The call of Run is itself in a child, so that its failure is not this test's.
func TestVerdictsArePassedOn(t *testing.T) {
	for name, c := range map[string]struct {
		body func(*testing.T)
		want string
	}{
		"pass":  {func(t *testing.T) { t.Log("hello") }, `(?s)\|.*hello.*\n *--- PASS`},
		"fail":  {func(t *testing.T) { t.Error("wrong") }, `(?s)\|.*wrong.*\n *--- FAIL`},
		"skip":  {func(t *testing.T) { t.Skip("no GPU") }, `(?s)\|.*no GPU.*\n *--- SKIP`},
		"crash": {func(*testing.T) { panic("fault") }, `(?s)\| panic: fault.*\n *--- FAIL`},
		"exit":  {func(*testing.T) { os.Exit(0) }, `(?s)did not run the test.*\n *--- FAIL`},
	} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv("ISOLATE_TEST_INNER") != "" {
				isolate.Run(t, func() { c.body(t) })
				return
			}
			out, _ := isolate.Command(t, "ISOLATE_TEST_INNER=1").CombinedOutput()
			assert.Regexp(t, c.want, string(out))
		})
	}
}
