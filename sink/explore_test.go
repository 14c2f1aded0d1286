package sink_test

import (
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var long = flag.Bool("long", false, "explore longer programs, which takes minutes")

// The shipped files are compiled unchanged, in a module where go.uber.org/atomic
// is the explorer's scheduler. So the shipped build has no hooks.
//
//go:embed sink.go stack.go overflow.go testdata/explorer
var sources embed.FS

// plant replaces some text in one of the shipped files.
type plant struct{ file, old, with string }

func explore(t *testing.T, cases []string, bug plant) (string, error) {
	t.Helper()
	goTool, err := exec.LookPath("go")
	if err != nil {
		t.Skip("the explorer is compiled by the test, and there is no go command here")
	}
	dir := t.TempDir()
	explorer, err := fs.Sub(sources, "testdata/explorer")
	require.NoError(t, err)
	require.NoError(t, os.CopyFS(dir, explorer))
	files := map[string]string{
		"go.mod": "module github.com/gpusink/gpusink\ngo 1.25\n" +
			"require go.uber.org/atomic v0.0.0\nreplace go.uber.org/atomic => ./atomic\n",
		"atomic/go.mod": "module go.uber.org/atomic\ngo 1.25\n",
	}
	for _, name := range []string{"sink.go", "stack.go", "overflow.go"} {
		content, err := sources.ReadFile(name)
		require.NoError(t, err)
		text := strings.ReplaceAll(string(content), "\r\n", "\n")
		if name == bug.file {
			require.Equal(t, 1, strings.Count(text, bug.old), "the place to plant the bug")
			text = strings.Replace(text, bug.old, bug.with, 1)
		}
		files["sink/"+name] = text
	}
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), goTool, "run", "-trimpath", ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off", "GOFLAGS=", "GOGC=400")
	cmd.Stdin = strings.NewReader(strings.Join(cases, "\n"))
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// starts are a capacity and earlier calls: slots unused, held, emptied, and overflowed.
var starts = []string{"1 -", "1 R", "1 RP", "1 RR", "2 -", "2 R", "2 RR", "2 RRP", "2 RRD", "2 RRR"}

// combine gives each start with each of the first programs beside each pair of single calls.
func combine(first ...string) (cases []string) {
	const calls = "DPR"
	for _, start := range starts {
		for _, a := range first {
			for i, b := range calls {
				for _, c := range calls[i:] {
					if len(a) > 1 || a <= string(b) { // the rest only rename the goroutines
						cases = append(cases, fmt.Sprintf("%s %s %c %c", start, a, b, c))
					}
				}
			}
		}
	}
	return cases
}

// reuses have a slot leave a stack and come back while another call is paused.
var reuses = []string{"2 RR P PR P", "2 RRD R RP R", "1 R PR P R", "2 RR DR P R"}

func TestEveryInterleaving(t *testing.T) {
	cases := append(combine("D", "P", "R"), reuses...)
	if *long {
		cases = append(cases, combine("RR", "RP", "RD", "PR", "PP", "PD", "DR", "DP", "DD")...)
		cases = append(cases, "1 - RP RP R", "1 R DR RD P", "1 - RP RP RP", "2 RR PR PR P")
	}
	out, err := explore(t, cases, plant{})
	require.NoError(t, err, out)
	require.Regexp(t, fmt.Sprintf(`^%d cases, \d+ states, [1-9]\d* with one goroutine stopped.*, [1-9]\d* drops`, len(cases)), out)
	t.Log(out)
}

func TestExplorerCatchesPlantedBugs(t *testing.T) {
	for name, c := range map[string]struct {
		plant
		want string
	}{
		"publish before the write": {
			plant{"sink.go", "slots[r-1].err = err\n", "defer func() { slots[r-1].err = err }()\n"},
			"published before it was written",
		},
		"no ABA tag": {
			plant{"stack.go", "(word>>refBits+1)<<refBits | uint64(r)", "uint64(r)"},
			"is in two places|changed the held errors|published before it was written",
		},
		"wait for a slot that another call owns": {
			plant{"sink.go", "r := s.claim(slots)\n", "r := s.claim(slots)\nfor r == none && s.held.empty() { r = s.claim(slots) }\n"},
			"waits for another goroutine",
		},
		"drop after a lost race": {
			plant{"sink.go", "return ref(n + 1)\n\t\t}\n", "return ref(n + 1)\n}\nbreak\n"},
			"dropped though a slot was free",
		},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := explore(t, []string{"2 - R R P", "1 - R R P", reuses[0]}, c.plant)
			require.Error(t, err, out)
			require.Regexp(t, c.want, out)
		})
	}
}
