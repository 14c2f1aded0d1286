package project

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoTypeHasOverSixtyMethods(t *testing.T) {
	receiver := regexp.MustCompile(`(?m)^func \((?:\w+ )?\*?(\w+)`)
	for _, folder := range []string{"sink", "finalizer", "stream", "stream/group", "cuda", "cuda/nccl"} {
		paths, err := filepath.Glob(filepath.Join(root(t), folder, "*.go"))
		require.NoError(t, err)
		methods := map[string]int{}
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			for _, m := range receiver.FindAllStringSubmatch(read(t, path), -1) {
				methods[m[1]]++
			}
		}
		require.NotEmpty(t, methods, folder)
		for name, n := range methods {
			assert.LessOrEqual(t, n, 60, "%s.%s", folder, name)
		}
	}
}
