package cudatest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const outsideTest = `package outside

import (
	"errors"
	"testing"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

var config = cudatest.Config{
	Options: []cuda.DeviceOption{cuda.RecoveryTime(0)},
	Kernels: map[string]func(*cudatest.Launch){"set": func(l *cudatest.Launch) { cudatest.Slice[byte](l, 0, 1)[0] = 1 }},
}

func TestSweep(t *testing.T) {
	cudatest.Sweep(t, config, func(r *cudatest.Rig) error {
		b, err := cuda.Alloc[byte](t.Context(), r.Device, 1)
		if err != nil {
			return err
		}
		return b.Close()
	})
}

func TestInject(t *testing.T) {
	cudatest.Isolate(t, func() {
		r := cudatest.New(t, config)
		r.Inject(cudatest.Fault{Op: cudatest.OpLoadModule, Code: 700})
		_, err := r.Device.LoadModule(t.Context(), cudatest.Declare(map[string][]int{"set": {8}}))
		if !errors.Is(err, r.AwaitFault(r.Device)) {
			t.Fatal(err)
		}
	})
}
`

func TestAnotherModuleCanUseIt(t *testing.T) {
	goTool, err := exec.LookPath("go")
	if err != nil {
		t.Skip("no Go toolchain here")
	}
	_, file, _, _ := runtime.Caller(0)
	root := filepath.Join(file, "..", "..", "..")
	ours, err := os.ReadFile(filepath.Join(root, "go.mod"))
	if err != nil || !filepath.IsAbs(root) {
		t.Skip("the test binary has no checkout to point another module at")
	}
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	require.NoError(t, err)

	// Our own requirements stand in for go mod tidy, which needs the network.
	const module = "github.com/gpusink/gpusink"
	mod := strings.Replace(string(ours), "module "+module, "module outside", 1) +
		"\nrequire " + module + " v0.0.0\nreplace " + module + " => \"" + filepath.ToSlash(root) + "\"\n"
	dir := t.TempDir()
	for name, text := range map[string]string{"go.mod": mod, "go.sum": string(sums), "outside_test.go": outsideTest} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), goTool, "test", "-v", ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS=")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: TestSweep")
	require.Contains(t, string(out), "--- PASS: TestInject")
}
