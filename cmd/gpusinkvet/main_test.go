package main

import (
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

var finding = regexp.MustCompile(`(\w+\.go:\d+):\d+: (\w+)`)

func TestBothWaysOfRunning(t *testing.T) {
	dir, tool := fixtures(t), filepath.Join(t.TempDir(), "gpusinkvet.exe")
	if out, status := run(t, filepath.Dir(dir), "go", "build", "-o", tool, "."); status != 0 {
		t.Fatal(out)
	}
	for name, command := range map[string][]string{"alone": {tool}, "through go vet": {"go", "vet", "-vettool=" + tool}} {
		t.Run(name, func(t *testing.T) {
			expect := func(want []string, args ...string) {
				t.Helper()
				out, status := run(t, dir, slices.Concat(command, args)...)
				var got []string
				for _, m := range finding.FindAllStringSubmatch(out, -1) {
					got = append(got, m[1]+" "+m[2])
				}
				slices.Sort(got)
				if !slices.Equal(got, want) || (status == 0) != (want == nil) {
					t.Errorf("%v: want %q, got status %d and:\n%s", args, want, status, out)
				}
			}
			expect(nil, "./clean")
			expect([]string{"faulty.go:10 finalizer", "faulty.go:11 stream", "faulty_test.go:10 error"}, "./faulty")
			expect([]string{"faulty.go:10 finalizer", "faulty_test.go:10 error"}, "-unsynced=false", "./faulty")
		})
	}
}
