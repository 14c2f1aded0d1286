package libcuda

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

func loadError(t *testing.T, candidates ...string) *LoadError {
	t.Helper()
	_, err := load(candidates)
	var e *LoadError
	require.ErrorAs(t, err, &e)
	assert.NotContains(t, e.Error(), "\n")
	assert.Contains(t, e.Error(), e.Path)
	assert.NotEmpty(t, e.Reason)
	return e
}

func resolved(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.EvalSymlinks(path)
	require.NoError(t, err)
	return path
}

func textFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "libcuda.so.1")
	require.NoError(t, os.WriteFile(path, []byte("not a library\n"), 0o600))
	return path
}

func TestDriverThatDoesNotStart(t *testing.T) {
	for code, cause := range map[driver.Result]Cause{34: Stub, 803: Mismatch, 804: Mismatch, 100: NoDevice, 802: InitFailed} {
		path := fakecuda.Build(t, fakecuda.Options{InitResult: code, Version: 12020})
		e := loadError(t, path)
		assert.Equal(t, cause, e.Cause)
		assert.Equal(t, code, e.Code)
		assert.Equal(t, resolved(t, path), e.Path)
		if cause != Stub {
			assert.Equal(t, 12020, e.Version)
		}
	}
}

func TestDriverTooOld(t *testing.T) {
	e := loadError(t, fakecuda.Build(t, fakecuda.Options{Version: 10020, Omit: []string{"cuDevicePrimaryCtxRelease_v2"}}))
	assert.Equal(t, MissingSymbol, e.Cause)
	assert.Equal(t, "cuDevicePrimaryCtxRelease_v2", e.Symbol)
	assert.Equal(t, 10020, e.Version)

	e = loadError(t, fakecuda.Library(t, "libcuda.so.1", "int cuInit(unsigned flags) { return 0; }"))
	assert.Equal(t, MissingSymbol, e.Cause)
	assert.Zero(t, e.Version)
}

func TestSearch(t *testing.T) {
	good := fakecuda.Build(t, fakecuda.Options{})
	stub := fakecuda.Library(t, "libcuda.so", "int cuInit(unsigned flags) { return 34; }")
	noDevice := fakecuda.Library(t, "libcuda.so.1", "int cuInit(unsigned flags) { return 100; }")
	unrelated := fakecuda.Library(t, "libcuda.so.1", "int other;")
	absent, text := filepath.Join(t.TempDir(), "libcuda.so.1"), textFile(t)

	lib, err := load([]string{absent, text, unrelated, stub, good})
	require.NoError(t, err)
	assert.Equal(t, driver.Info{Path: resolved(t, good), Version: 13000}, lib.Info())

	for _, c := range []struct {
		candidates []string
		cause      Cause
		path       string
		passedOver int
	}{
		{[]string{absent, "libgpusink-absent.so.1"}, NotFound, absent, 2},
		{[]string{absent, text}, NotLibrary, text, 2},
		{[]string{unrelated, absent}, NotLibrary, resolved(t, unrelated), 2},
		{[]string{text, stub, absent}, Stub, resolved(t, stub), 3},
		{[]string{stub, noDevice, good}, NoDevice, resolved(t, noDevice), 1},
	} {
		e := loadError(t, c.candidates...)
		assert.Equal(t, c.cause, e.Cause)
		assert.Equal(t, c.path, e.Path)
		require.Len(t, e.Attempts, c.passedOver)
		for i, attempt := range e.Attempts {
			assert.Equal(t, c.candidates[i], attempt.Path)
			assert.NotEmpty(t, attempt.Reason)
		}
	}
}

func TestMissingOptionalSymbolTurnsOffOnlyItsFeature(t *testing.T) {
	for feature, c := range map[driver.Feature]struct {
		omit string
		use  func(*gpu) driver.Result
	}{
		driver.Pools:         {"cuMemFreeAsync", func(g *gpu) driver.Result { return result(g.MemPoolCreate(0)) }},
		driver.WriteValue:    {"cuStreamWriteValue32_v2", func(g *gpu) driver.Result { return g.StreamWriteValue32(0, 0, 0) }},
		driver.FunctionNames: {"cuFuncGetName", func(g *gpu) driver.Result { return result(g.ModuleFunctionNames(g.module)) }},
		driver.ParamInfo: {"cuFuncGetParamInfo", func(g *gpu) driver.Result {
			_, _, r := g.FuncGetParamInfo(0, 0)
			return r
		}},
		driver.Callbacks: {"cuStreamAddCallback", func(g *gpu) driver.Result { return g.StreamAddCallback(g.stream, func(driver.Result) {}) }},
		graphs:           {"cuGraphInstantiateWithFlags", func(g *gpu) driver.Result { return g.StreamBeginCapture(g.stream, 0) }},
	} {
		t.Run(c.omit, func(t *testing.T) {
			g := newGPU(t, fakecuda.Options{Omit: []string{c.omit}})
			for f := range driver.NumFeatures {
				assert.Equal(t, f != feature, g.Supports(f), f)
			}
			assert.Equal(t, driver.NotSupported, c.use(g))
		})
	}
}

func TestLoadObeysTheVariableAndKeepsOnlySuccess(t *testing.T) {
	isolate.Run(t, func() {
		good := fakecuda.Build(t, fakecuda.Options{})
		absent := filepath.Join(t.TempDir(), "libcuda.so.1")
		t.Setenv(PathVariable, absent)
		d, err := Load()
		assert.True(t, d == nil, "a failure gives a nil interface")
		var e *LoadError
		require.ErrorAs(t, err, &e)
		require.Len(t, e.Attempts, 1)
		assert.Equal(t, absent, e.Attempts[0].Path)

		t.Setenv(PathVariable, good)
		first, err := Load()
		require.NoError(t, err)
		t.Setenv(PathVariable, absent)
		second, err := Load()
		require.NoError(t, err)
		assert.Same(t, first, second)
	})
}

func TestLoadSearchesByNameWhenTheVariableIsEmpty(t *testing.T) {
	dir := filepath.Dir(fakecuda.Build(t, fakecuda.Options{Version: 12340}))
	isolate.Run(t, func() {
		d, err := Load()
		require.NoError(t, err)
		path := filepath.Join(os.Getenv("LD_LIBRARY_PATH"), "libcuda.so.1")
		assert.Equal(t, driver.Info{Path: resolved(t, path), Version: 12340}, d.Info())
	}, PathVariable+"=", "LD_LIBRARY_PATH="+dir)
}

func TestUnsupportedPlatform(t *testing.T) {
	want := Unsupported
	if (runtime.GOOS == "linux" || runtime.GOOS == "windows") && (runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64") {
		want = NotFound
	}
	assert.Equal(t, want, loadError(t, filepath.Join(t.TempDir(), "absent")).Cause)
}
