package concurrent_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

const quickSeeds = 100

var (
	firstSeed = flag.Uint64("seed", 1, "the first program's seed")
	seeds     = flag.Uint64("seeds", quickSeeds, "how many programs to run")
	survey    = flag.Bool("survey", false, "go on after a failure, and count the seeds that find each kind")
	patience  = flag.Duration("patience", 30*time.Second, "how long a program may take before it counts as hung")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConcurrentProgramsObeyTheRules(t *testing.T) {
	t.Setenv("GPUSINK_BLAME", "on") // Each device chooses for itself.
	reached, found := map[string]int{}, map[offence][]uint64{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		findings, account := runProgram(t, seed, reached)
		if len(findings) > 0 && !*survey {
			t.Log(account)
			require.Empty(t, findings, "seed %d: %s: %s", seed, findings[0].offence, findings[0].detail)
		}
		for _, f := range findings {
			if !slices.Contains(found[f.offence], seed) {
				found[f.offence] = append(found[f.offence], seed)
			}
		}
	}
	for _, what := range slices.Sorted(maps.Keys(found)) {
		t.Errorf("%d of %d seeds, first %d: %s", len(found[what]), *seeds, found[what][0], what)
	}
	for _, name := range slices.Sorted(maps.Keys(situations)) {
		t.Logf("%5d programs  %s", reached[name], name)
		if *seeds >= quickSeeds { // Fewer are asked for when a failure is replayed.
			assert.Positive(t, reached[name], "never reached: %s", name)
		}
	}
}

// runProgram gives what was wrong with a program, if anything, and then an account of it.
func runProgram(t *testing.T, seed uint64, reached map[string]int) (findings []finding, account string) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dice := rand.New(rand.NewPCG(seed, 0))
	w, err := newWorld(ctx, dice)
	require.NoError(t, err)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		w.run(dice)
	}()
	var b strings.Builder
	select {
	case <-ended:
	case <-time.After(*patience):
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&b, 1))
		findings = []finding{{hang, "the program did not end"}}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if findings == nil {
		j := w.judge()
		findings = j.findings
		for name, met := range situations {
			if j.any(func(o *op) bool { return met(j, o) }) {
				reached[name]++
			}
		}
	}
	for i := 0; len(findings) > 0 && i < len(w.history); i++ {
		fmt.Fprintln(&b, w.history[i])
	}
	return findings, b.String()
}
