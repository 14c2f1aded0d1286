package nvrtc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gpusink/gpusink/internal/cu/modimage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCubinForKnownDevice(t *testing.T) {
	lib := realLibrary(t)
	oldestDriver := version{lib.release.major, 0}
	img := mustCompile(t, device{version{8, 6}, oldestDriver}, Program{Source: saxpy})
	assert.Equal(t, modimage.Cubin, img.Kind)
	assert.Equal(t, []string{"sm_86"}, img.Targets)
	assert.Equal(t, []modimage.Kernel{{Name: "saxpy", Params: []modimage.Param{
		{Offset: 0, Size: 4, Type: modimage.Integer}, {Offset: 4, Size: 4, Type: modimage.Float},
		{Offset: 8, Size: 8, Type: modimage.Integer}, {Offset: 16, Size: 8, Type: modimage.Integer},
	}}}, img.Kernels)
}

func TestPTXForNewerDevice(t *testing.T) {
	lib := realLibrary(t)
	img := mustCompile(t, device{version{50, 0}, lib.release}, Program{Source: saxpy})
	assert.Equal(t, modimage.PTX, img.Kind)
	assert.Equal(t, []string{arch{virtual: true, capability: lib.known[len(lib.known)-1]}.String()}, img.Targets)
}

func TestArchOption(t *testing.T) {
	if realLibrary(t).release.major < 12 {
		t.Skip("sm_90a needs NVRTC 12")
	}
	hopper := device{version{9, 0}, ampere.driver}
	for want, options := range map[string][]string{
		"sm_90a":     {"-arch=sm_90a"},
		"compute_80": {"--gpu-architecture", "compute_80"},
		"sm_90":      {"-arch=native"},
	} {
		assert.Equal(t, []string{want}, mustCompile(t, hopper, Program{Source: saxpy, Options: options}).Targets)
	}
}

func TestOptionsHeadersAndIncludeDirs(t *testing.T) {
	realLibrary(t)
	dir := filepath.Join(t.TempDir(), "mes en-têtes")
	require.NoError(t, os.Mkdir(dir, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "disk.h"), []byte("#define C 7\n"), 0o644))
	img := mustCompile(t, ampere, Program{
		Source:      "#include \"a.h\"\n#include <disk.h>\n__device__ char product[A * B * C];\n" + saxpy,
		Options:     []string{"-DA=3"},
		Headers:     map[string]string{"a.h": "#include <sub/b.h>\n", "sub/b.h": "#define B 5\n"},
		IncludeDirs: []string{dir},
	})
	assert.Equal(t, []modimage.Global{{Name: "product", Size: 105}}, img.Globals)
}

func TestSourceAsEditorsSaveIt(t *testing.T) {
	realLibrary(t)
	plain := "// comment\n" + saxpy
	want := mustCompile(t, ampere, Program{Source: plain}).Kernels
	require.Len(t, want, 1)
	for name, source := range map[string]string{
		"byte-order mark": "\uFEFF" + plain,
		"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(plain, "\n", "\r"),
		"Latin-1 comment": "// caf\xe9\n" + plain,
		"final NUL":       plain + "\x00",
	} {
		assert.Equal(t, want, mustCompile(t, ampere, Program{Source: source}).Kernels, name)
	}
}

func TestConcurrentCompiles(t *testing.T) {
	realLibrary(t)
	var wg sync.WaitGroup
	images, errs := make([][]byte, 4), make([]error, 4)
	for i := range images {
		wg.Go(func() {
			images[i], errs[i] = Compile(t.Context(), ampere, Program{Source: saxpy, Options: []string{fmt.Sprintf("-Dsaxpy=k%d", i)}})
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
	for i, data := range images {
		img, err := modimage.Parse(data)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("k%d", i), img.Kernels[0].Name)
	}
}

func TestEndedContext(t *testing.T) {
	reason := errors.New("shutting down")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(reason)
	_, err := Compile(ctx, ampere, Program{Name: "k.cu", Source: saxpy})
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, reason)
	assert.EqualError(t, err, `nvrtc: compile "k.cu": context canceled: shutting down`)
}

// cancelling ends a context once Compile is past its first look at it.
type cancelling struct {
	Target
	cancel func()
}

func (c cancelling) DriverVersion() (major, minor int) {
	c.cancel()
	return c.Target.DriverVersion()
}

func TestCancelDoesNotWaitForTheWork(t *testing.T) {
	realLibrary(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	p := Program{Source: saxpy, Options: []string{"-DA"}, Headers: map[string]string{"a.h": ""}}

	loaded.Lock() // the work cannot end while this is held
	_, err := Compile(ctx, cancelling{ampere, cancel}, p)
	loaded.Unlock()
	require.ErrorIs(t, err, context.Canceled)

	p.Options[0], p.Headers["a.h"] = "", "changed" // for the race detector
	goleak.VerifyNone(t)
	running.Range(func(program, _ any) bool { return assert.Fail(t, "still registered", "%v", program) })
}

func TestCancelStopsNVRTC(t *testing.T) {
	lib := realLibrary(t)
	if lib.setFlowCallback == 0 {
		t.Skip("only NVRTC 12.8 and later can be stopped")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	out := lib.compile(ctx, Program{Name: "k.cu", Source: saxpy}, lib.fixedOptions(), true)
	const statusCancelled = 16
	assert.EqualValues(t, statusCancelled, out.status)

	assert.Len(t, mustCompile(t, ampere, Program{Source: saxpy}).Kernels, 1, "the library works afterwards")
}
