package main

import (
	"go/types"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/analysis/analysistest"
	"golang.org/x/tools/go/packages"
)

// fixtures gives a workspace that joins the fixtures to this checkout of gpusink.
func fixtures(t *testing.T) string {
	t.Helper()
	_, file, _, _ := runtime.Caller(0)
	dir := filepath.Join(filepath.Dir(file), "testdata")
	if _, err := os.Stat(dir); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("find the checkout: %v", err)
		}
		t.Skip("this needs the checkout")
	}
	t.Setenv("GOWORK", "auto")
	// This fetches gpusink's dependencies, which analysistest will not do.
	if out, status := run(t, dir, "go", "list", "-deps", "./..."); status != 0 {
		t.Fatal(out)
	}
	return dir
}

func run(t *testing.T, dir string, command ...string) (output string, status int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func TestCaptured(t *testing.T) { analysistest.Run(t, fixtures(t), captured, "./captured") }

func TestTiny(t *testing.T) { analysistest.Run(t, fixtures(t), tiny, "./tiny") }

func TestTwice(t *testing.T) { analysistest.Run(t, fixtures(t), twice, "./twice") }

func TestDropped(t *testing.T) { analysistest.Run(t, fixtures(t), dropped, "./dropped") }

func TestUnsynced(t *testing.T) { analysistest.Run(t, fixtures(t), unsynced, "./unsynced") }

// A name that is misspelt or gone would only make the checks quieter.
func TestTheTablesNameRealFunctions(t *testing.T) {
	loaded := load(t, fixtures(t))
	names := slices.Concat(slices.Collect(maps.Keys(roles)), slices.Collect(maps.Keys(attachments)), allocations, inputs, probes)
	for _, name := range append(names, deviceAttach) {
		if !exists(loaded, name) {
			t.Errorf("there is no %s", name)
		}
	}
}

func load(t *testing.T, dir string) map[string]*types.Package {
	t.Helper()
	all, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes, Dir: dir},
		"runtime", module+"cuda", module+"finalizer", module+"stream", module+"stream/group")
	if err != nil || packages.PrintErrors(all) > 0 {
		t.Fatalf("load gpusink: %v", err)
	}
	loaded := map[string]*types.Package{}
	for _, p := range all {
		loaded[strings.TrimPrefix(p.PkgPath, module)] = p.Types
	}
	return loaded
}

func exists(loaded map[string]*types.Package, name string) bool {
	parts := strings.Split(name, ".")
	found := loaded[parts[0]].Scope().Lookup(parts[1])
	if found != nil && len(parts) == 3 {
		found, _, _ = types.LookupFieldOrMethod(found.Type(), true, found.Pkg(), parts[2])
	}
	_, ok := found.(*types.Func)
	return ok
}
