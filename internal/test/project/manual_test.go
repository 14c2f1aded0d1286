package project

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/expect"
)

func pages(t *testing.T) []string {
	var all []string
	for _, pattern := range []string{"README.md", "CHANGELOG.md", "docs/*.md", "docs/*/*.md", "examples/*/README.md"} {
		found, err := filepath.Glob(filepath.Join(root(t), filepath.FromSlash(pattern)))
		require.NoError(t, err)
		require.NotEmpty(t, found, pattern)
		all = append(all, found...)
	}
	return all
}

var (
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^)#:\s]*)(?:#([^)]+))?\)`)
	fenced  = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	pointer = regexp.MustCompile(`report\.See\("([^"]+)"\)|troubleshooting\.md#([a-z0-9-]+)`)
)

// The blocks are built as a user would build them: in a module of their own.
func TestTheCodeInTheManualCompiles(t *testing.T) {
	dir, blocks := t.TempDir(), 0
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	for _, page := range pages(t) {
		packages := map[string]int{}
		for _, m := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			clause := regexp.MustCompile(`(?m)^package (\w+)`).FindStringSubmatch(m[1])
			require.NotNil(t, clause, "%s has a Go block that is not a whole file:\n%s", page, m[1])
			// A page's blocks of one package, and its tests, go together.
			name, suffix := strings.TrimSuffix(clause[1], "_test"), ".go"
			if strings.Contains(m[1], `"testing"`) {
				suffix = "_test.go"
			}
			if packages[name]++; name == "main" {
				name += fmt.Sprint(packages[name])
			}
			blocks++
			write(filepath.Join(strings.TrimSuffix(filepath.Base(page), ".md"), name, fmt.Sprint("block", blocks, suffix)), m[1])
		}
	}
	require.NotZero(t, blocks)
	ours := strings.TrimSuffix(module, "/")
	mod := strings.Replace(read(t, root(t), "go.mod"), "module "+ours, "module manual", 1)
	write("go.mod", fmt.Sprintf("%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n", mod, ours, root(t)))
	write("go.sum", read(t, root(t), "go.sum"))
	goCommand(t, dir, "vet", "./...")
}

func TestTheReadmeShowsTheRealProgramAndItsOutput(t *testing.T) {
	readme := read(t, root(t), "README.md")
	for _, file := range []string{"main.go", "output.txt"} {
		assert.Contains(t, readme, read(t, root(t), "examples", "quickstart", file))
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, m := range link.FindAllStringSubmatch(fenced.ReplaceAllString(read(t, page), ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, page) && m[2] != "" {
				assert.Contains(t, expect.Anchors([]byte(read(t, target))), m[2], page)
			}
		}
	}
}

// Messages that build their anchors are checked where their errors are provoked.
func TestMessagesPointToHeadingsThatExist(t *testing.T) {
	anchors, found := expect.Anchors([]byte(read(t, root(t), "docs", "troubleshooting.md"))), 0
	require.NoError(t, filepath.WalkDir(root(t), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") {
			for _, m := range pointer.FindAllStringSubmatch(read(t, path), -1) {
				found++
				assert.Contains(t, anchors, m[1]+m[2], path)
			}
		}
		return err
	}))
	assert.NotZero(t, found)
}
