package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nccl"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// TestMain lets the test binary be the example's second process.
func TestMain(m *testing.M) {
	if os.Getenv(peerVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestTheSurvivorGoesOn(t *testing.T) {
	hardware.Driver(t)
	isolate.Run(t, func() {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		// A call into NCCL that hangs honours no context.
		time.AfterFunc(patience+5*time.Second, func() { panic("the example hangs") })
		var out strings.Builder
		err := run(ctx, &out)
		t.Log(out.String())
		if missing := (*nccl.LibraryError)(nil); errors.As(err, &missing) {
			hardware.Missing(t, missing.Error())
		}
		require.NoError(t, err)
		assert.Regexp(t, `(?s)^1 \+ 2 = 3\n.*nccl: all-reduce as rank 0 of 2: .*\(nccl\w+Error, [26]\).*`+
			`reads clean: false\n.*2 × 21 = 42\nwith a new peer, 1 \+ 2 = 3\n$`, out.String())
	}, "NCCL_DEBUG=WARN")
}

func TestWithNoGPUItSaysSo(t *testing.T) {
	isolate.Run(t, func() {
		var out strings.Builder
		assert.ErrorIs(t, run(t.Context(), &out), cuda.ErrNoGPU)
		assert.Empty(t, out.String())
	}, "GPUSINK_LIBCUDA="+filepath.Join(t.TempDir(), "libcuda.so.1"))
}
