package nvrtc

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/test/badlib"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// Most of these need a process in which NVRTC has not yet been loaded.

func TestNoLibraryAnywhere(t *testing.T) {
	isolate.Run(t, func() {
		clearEnvironment(t)
		t.Setenv("CONDA_PREFIX", t.TempDir())
		if _, err := Compile(t.Context(), ampere, Program{Source: saxpy}); err == nil {
			t.Skip("NVRTC is installed where it is always found")
		}
		err := mustFail[*LibraryError](t, ampere, Program{Source: saxpy}, "nvrtc-library-not-found")
		assert.Equal(t, candidates("linux"), err.Tried)
		for _, path := range err.Tried {
			assert.ErrorContains(t, err, "tried "+path+": ")
		}
		assert.ErrorContains(t, err, "install NVRTC")
	})
}

func TestWrongLibrary(t *testing.T) {
	lib := realLibrary(t)
	t.Setenv(libraryVariable, filepath.Join(filepath.Dir(lib.path), lib.builtinsName()))
	err := mustFail[*LibraryError](t, ampere, Program{Source: saxpy}, "nvrtc-library-not-found")
	assert.ErrorContains(t, err, "lacks nvrtcVersion")
}

// The link leaves the builtins off every search path.
func TestFoundThroughALinkInCUDAHome(t *testing.T) {
	path := realLibraryPath(t)
	isolate.Run(t, func() {
		clearEnvironment(t)
		dir := filepath.Join(t.TempDir(), "lib64")
		require.NoError(t, os.Mkdir(dir, 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "libnvrtc.so.13"), []byte("not a library"), 0o644))
		require.NoError(t, os.Symlink(path, filepath.Join(dir, "libnvrtc.so.12")))
		t.Setenv("CUDA_HOME", filepath.Dir(dir))
		assert.Len(t, mustCompile(t, ampere, Program{Source: saxpy}).Kernels, 1)
	})
}

func TestMissingBuiltins(t *testing.T) {
	path := realLibraryPath(t)
	isolate.Run(t, func() {
		t.Setenv(libraryVariable, installBare(t, path))
		if _, err := Compile(t.Context(), ampere, Program{Source: saxpy}); err == nil {
			t.Skip("NVRTC's builtins are on the system's search path")
		}
		err := mustFail[*LibraryError](t, ampere, Program{Source: saxpy}, "nvrtc-library-not-found")
		assert.ErrorContains(t, err, "it needs libnvrtc-builtins.so.")
	}, "LD_LIBRARY_PATH=")
}

func TestFloat16(t *testing.T) {
	lib := realLibrary(t)
	home, include := toolkit(t)
	isolate.Run(t, func() {
		clearEnvironment(t)
		t.Setenv(libraryVariable, installBare(t, lib.path, filepath.Join(filepath.Dir(lib.path), lib.builtinsName())))
		p := Program{Source: "#include <cuda_fp16.h>\nextern \"C\" __global__ void twice(__half x, __half *y) { *y = x + x; }\n"}

		err := mustFail[*Float16Error](t, ampere, p, "float16-header-not-found")
		assert.ErrorContains(t, err, "float16 needs the CUDA toolkit's headers")
		assert.ErrorContains(t, err, "CUDA_HOME")
		assert.ErrorContains(t, err, "Program.IncludeDirs")
		assert.ErrorAs(t, err, new(*CompileError))
		assert.False(t, errors.As(err, new(*IncludeError)))
		assert.Equal(t, "cuda_fp16.h", logged(t, err)["header"])

		// Both remedies work.
		pointed := p
		pointed.IncludeDirs = []string{include}
		assert.Equal(t, 2, mustCompile(t, ampere, pointed).Kernels[0].Params[0].Size)
		t.Setenv("CUDA_HOME", home)
		assert.Equal(t, 2, mustCompile(t, ampere, p).Kernels[0].Params[0].Size)
	})
}

func TestHeadersBesideTheLibrary(t *testing.T) {
	clearEnvironment(t)
	root := t.TempDir()
	include := filepath.Join(root, "include")
	require.NoError(t, os.MkdirAll(filepath.Join(include, "cccl"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(include, float16Header), nil, 0o644))
	assert.Equal(t, []string{include, filepath.Join(include, "cccl")}, toolkitIncludes(filepath.Join(root, "lib", "libnvrtc.so.13")))
}

func TestProcessIsLeftAsItWas(t *testing.T) {
	realLibraryPath(t)
	isolate.Run(t, func() {
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
		defer signal.Stop(signals)
		var before, after syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_STACK, &before))

		mustCompile(t, ampere, Program{Source: saxpy})
		_, err := Compile(t.Context(), ampere, Program{Source: saxpy, Options: []string{"--no-such-option"}})
		require.Error(t, err)

		// A handler without SA_ONSTACK is fatal only on a thread that is running Go.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
			require.NoError(t, syscall.Tgkill(os.Getpid(), syscall.Gettid(), sig))
			assert.Equal(t, sig, <-signals)
		}
		if realLibrary(t).release.major >= 12 {
			require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_STACK, &after))
			assert.Equal(t, before, after)
		}
	})
}

func TestABadFileDoesNotHideNVRTC(t *testing.T) {
	const name = "libnvrtc.so.13"
	stub := ""
	for fn := range strings.FieldsSeq(`Version GetNumSupportedArchs GetSupportedArchs CreateProgram CompileProgram DestroyProgram
		GetProgramLogSize GetProgramLog GetPTXSize GetPTX GetCUBINSize GetCUBIN AddNameExpression GetLoweredName`) {
		stub += "int nvrtc" + fn + "(void) { return 11; }\n"
	}
	dir := t.TempDir()
	require.NoError(t, os.Symlink(realLibraryPath(t), filepath.Join(dir, name)))
	badlib.Each(t, name, stub, dir, func(t *testing.T, _, good string) {
		clearEnvironment(t)
		assert.Len(t, mustCompile(t, ampere, Program{Source: saxpy}).Kernels, 1)
		lib, _, err := (&request{device: ampere}).findLibrary()
		require.NoError(t, err)
		badlib.Same(t, good, lib.path)
	})
}

// NVRTC opens the driver by its bare name, with none of our care.
func TestABadDriverFileNeitherHangsNorKillsTheCompiler(t *testing.T) {
	path := realLibraryPath(t)
	good := fakecuda.Library(t, dl.Driver, "int driver;", "-Wl,-soname,"+dl.Driver)
	for name, then := range map[string]string{"before a good one": filepath.Dir(good), "alone": t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			badlib.Each(t, dl.Driver, "int stub;", then, func(t *testing.T, bad, next string) {
				_, err := load(path)
				if _, missing := os.Stat(next); err != nil && missing != nil {
					assert.ErrorContains(t, err, "it would open "+bad)
				} else {
					assert.NoError(t, err)
				}
			})
		})
	}
}
