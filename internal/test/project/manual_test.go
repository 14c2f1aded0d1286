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
	goBlock       = regexp.MustCompile("(?s)```go\n(.*?)```")
	packageClause = regexp.MustCompile(`(?m)^package (\w+)`)
	link          = regexp.MustCompile(`\]\(([^)#:\s]*)(?:#([^)]+))?\)`)
	fenced        = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	pointer       = regexp.MustCompile(`report\.See\("([^"]+)"\)|troubleshooting\.md#([a-z0-9-]+)`)
)

// readmeTest runs beside the README's library. An owner with no pointers would fail it, since its neighbour keeps it alive.
const readmeTest = `package mylib

import (
	"errors"
	"runtime"
	"testing"

	"github.com/gpusink/gpusink/finalizer"
)

func TestEachDroppedBufferIsFreedAndItsErrorKept(t *testing.T) {
	failed, freed := errors.New("free failed"), 0
	driverFree = func(uintptr) error { freed++; return failed }
	var kept []*Buffer
	for i := range 1000 {
		if b := NewBuffer(uintptr(i)); i%2 == 0 {
			kept = append(kept, b)
		}
	}
	if err := errors.Join(finalizer.Collect(t.Context()), Synchronize(t.Context())); !errors.Is(err, failed) || freed != 500 {
		t.Fatalf("%d of 500 were freed, with %v", freed, err)
	}
	runtime.KeepAlive(kept)
}
`

// The whole files are built as a user would build them: in a module of their own.
func TestTheCodeInTheManualCompilesAndPassesItsTests(t *testing.T) {
	dir, blocks := t.TempDir(), 0
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	for _, page := range pages(t) {
		for _, m := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			clause := packageClause.FindStringSubmatch(m[1])
			if clause == nil {
				continue
			}
			// A page's blocks of one package, and its tests, go together.
			name, suffix := strings.TrimSuffix(clause[1], "_test"), ".go"
			if strings.Contains(m[1], `"testing"`) || strings.Contains(m[1], "// Output:") {
				suffix = "_test.go"
			}
			if blocks++; name == "main" {
				name += fmt.Sprint(blocks)
			}
			write(filepath.Join(strings.TrimSuffix(filepath.Base(page), ".md"), name, fmt.Sprint("block", blocks, suffix)), m[1])
		}
	}
	write(filepath.Join("README", "mylib", "mylib_test.go"), readmeTest)
	ours := strings.TrimSuffix(module, "/")
	mod := strings.Replace(read(t, root(t), "go.mod"), "module "+ours, "module manual", 1)
	write("go.mod", fmt.Sprintf("%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n", mod, ours, root(t)))
	write("go.sum", read(t, root(t), "go.sum"))
	goCommand(t, dir, "vet", "./...")
	goCommand(t, dir, "test", "-vet=off", "./...")
}

// The examples have tests of their own, so an excerpt from one needs none.
func TestOtherCodeInTheManualIsFromAnExample(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(root(t), "examples", "*", "*.go"))
	require.NoError(t, err)
	indent, all, excerpts := regexp.MustCompile(`(?m)^\t+`), "", 0
	for _, file := range files {
		all += indent.ReplaceAllString(read(t, file), "")
	}
	for _, page := range pages(t) {
		for _, m := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			if !packageClause.MatchString(m[1]) {
				excerpts++
				assert.True(t, strings.Contains(all, indent.ReplaceAllString(m[1], "")), "%s has code that is in no example:\n%s", page, m[1])
			}
		}
	}
	assert.NotZero(t, excerpts)
}

func TestTheTutorialShowsTheRealKernel(t *testing.T) {
	block := regexp.MustCompile("(?s)```cuda\n(.*?)```").FindStringSubmatch(read(t, root(t), "docs", "tutorial.md"))
	require.NotNil(t, block)
	assert.Contains(t, read(t, root(t), "examples", "tutorial", "model.cu"), block[1])
}

func TestTheManualCountsThePlantedBugs(t *testing.T) {
	want := fmt.Sprintf("Plants %d bugs", len(plantedBugs(t)))
	assert.True(t, strings.Contains(read(t, root(t), "docs", "contributing", "testing.md"), want), "docs/contributing/testing.md should say %q", want)
}

func TestTheReadmeShowsTheRealProgramsAndTheirOutput(t *testing.T) {
	readme := read(t, root(t), "README.md")
	for _, file := range []string{"quickstart/main.go", "quickstart/output.txt", "offbyone/fill.cu", "offbyone/output.txt"} {
		assert.Contains(t, readme, read(t, root(t), "examples", file))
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
