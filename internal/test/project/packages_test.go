package project

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/expect"
)

const module = "github.com/gpusink/gpusink/"

func root(t *testing.T) string {
	dir, found := expect.Root(t)
	if _, err := exec.LookPath("go"); err != nil || !found {
		t.Skip("this needs the checkout and the go command")
	}
	return dir
}

func goCommand(t *testing.T, dir string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "go %v\n%s%s", args, out, &stderr)
	return out
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

type pkg struct {
	ImportPath, Name, Doc, Dir, Export    string
	Standard                              bool
	Deps, Imports, CgoFiles, XTestGoFiles []string
}

func list(t *testing.T, args ...string) (all []pkg) {
	out := goCommand(t, root(t), append([]string{"list", "-json"}, args...)...)
	for d := json.NewDecoder(bytes.NewReader(out)); d.More(); {
		var p pkg
		require.NoError(t, d.Decode(&p))
		all = append(all, p)
	}
	return all
}

func public(all []pkg) []pkg {
	return slices.DeleteFunc(slices.Clone(all), func(p pkg) bool {
		return !strings.HasPrefix(p.ImportPath, module) || p.Name == "main" || strings.Contains(p.ImportPath, "/internal/")
	})
}

// allowed is all that each public package may depend on, directly or not, beyond the
// standard library. A name that ends in a slash covers what is beneath it.
func allowed() map[string][]string {
	sink := []string{"go.uber.org/atomic", "internal/report"}
	generic := slices.Concat(sink, []string{"sink", "golang.org/x/sys/", "internal/door", "internal/rt", "internal/wait"})
	stream := slices.Concat(generic, []string{"stream/internal/"})
	kit := []string{"internal/testkit", "internal/testkit/"}
	loader := []string{"github.com/ebitengine/purego", "github.com/ebitengine/purego/", "golang.org/x/sys/", "internal/cu/dl", "internal/report"}
	cuda := slices.Concat(stream, loader, []string{"finalizer", "stream", "stream/group", "internal/cu/", "github.com/klauspost/compress", "github.com/klauspost/compress/", "github.com/pierrec/lz4/"})
	return map[string][]string{
		"sink":              sink,
		"finalizer":         generic,
		"stream":            stream,
		"stream/group":      slices.Concat(stream, []string{"stream"}),
		"stream/streamtest": slices.Concat(stream, kit, []string{"finalizer", "stream"}),
		"cuda":              cuda,
		"cuda/nvrtc":        slices.Concat(loader, []string{"internal/cu/check", "internal/cu/ptx", "internal/cu/raw"}),
		"cuda/nccl":         slices.Concat(cuda, []string{"cuda"}),
		"cuda/cudatest":     slices.Concat(cuda, kit, []string{"cuda", "internal/testgpu"}),
	}
}

func TestImportGraph(t *testing.T) {
	rules := allowed()
	for _, p := range public(list(t, "./...")) {
		name := strings.TrimPrefix(p.ImportPath, module)
		may, known := rules[name]
		assert.True(t, known, "%s is a new public package", name)
		delete(rules, name)
		for _, dep := range p.Deps {
			first, _, _ := strings.Cut(dep, "/")
			if dep = strings.TrimPrefix(dep, module); !strings.Contains(first, ".") {
				assert.False(t, dep == "testing" && !strings.HasSuffix(name, "test"), "%s depends on testing", name)
				continue
			}
			assert.True(t, slices.ContainsFunc(may, func(rule string) bool {
				return dep == rule || strings.HasSuffix(rule, "/") && strings.HasPrefix(dep, rule)
			}), "%s depends on %s", name, dep)
		}
	}
	assert.Empty(t, rules, "packages that are gone")
}

func TestTheOpenCLExampleNeedsOnlyThePackagesForAnyVendor(t *testing.T) {
	imports := slices.DeleteFunc(list(t, "./examples/opencl")[0].Imports, func(path string) bool { return !strings.Contains(path, ".") })
	assert.ElementsMatch(t, []string{module + "sink", module + "finalizer", module + "stream", "github.com/ebitengine/purego"},
		slices.DeleteFunc(imports, func(path string) bool { return strings.HasPrefix(path, "golang.org/x/sys/") }))
}

func TestTheModuleCanBeInstalledAnywhere(t *testing.T) {
	assert.NotContains(t, read(t, root(t), "go.mod"), "replace")
	for _, p := range list(t, "./...") {
		assert.Empty(t, p.CgoFiles, p.ImportPath)
	}
}

func TestPublicPackagesHaveDocsAndExamples(t *testing.T) {
	for _, p := range public(list(t, "./...")) {
		assert.NotEmpty(t, p.Doc, p.ImportPath)
		assert.True(t, slices.ContainsFunc(p.XTestGoFiles, func(file string) bool {
			return strings.Contains(read(t, p.Dir, file), "\nfunc Example")
		}), "%s has no example", p.ImportPath)
	}
}

func TestOnlyTestsImportTheTestSupport(t *testing.T) {
	const support = module + "internal/test/"
	for _, p := range list(t, "./...") {
		for _, dep := range p.Imports {
			assert.False(t, strings.HasPrefix(dep, support) && !strings.HasPrefix(p.ImportPath, support), "%s imports %s", p.ImportPath, dep)
		}
	}
}
