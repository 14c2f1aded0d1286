package project

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bugFile is the form that scripts/plant-bugs reads.
var bugFile = regexp.MustCompile(`\A.+\nfile: (.+)\ntest: .+\n--- replace\n((?s).+?)\n--- with\n`)

func plantedBugs(t *testing.T) []string {
	bugs, err := filepath.Glob(filepath.Join(root(t), "scripts", "bugs", "*.bug"))
	require.NoError(t, err)
	require.NotEmpty(t, bugs)
	return bugs
}

// Planting them all takes too long for CI, where they would otherwise go stale unseen.
func TestEveryPlantedBugStillApplies(t *testing.T) {
	for _, bug := range plantedBugs(t) {
		t.Run(filepath.Base(bug), func(t *testing.T) {
			m := bugFile.FindStringSubmatch(read(t, bug))
			require.NotNil(t, m, "it is not in the form that scripts/plant-bugs describes")
			source, err := os.ReadFile(filepath.Join(root(t), m[1]))
			require.NoError(t, err)
			assert.Equal(t, 1, strings.Count(string(source), m[2]), "%s must have %q exactly once", m[1], m[2])
		})
	}
}
