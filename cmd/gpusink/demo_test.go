package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

//go:embed scenes.go
var scenesSource string

func showsEachError(t *testing.T, out string) {
	t.Helper()
	for _, want := range []string{
		"all 1048576 elements are right",
		`deferred: free buffer "kv-cache" (64 MiB`, "CUDA_ERROR_INVALID_VALUE",
		"the client has gone",
		"1099511627776 bytes", "The device still works",
		"is poisoned: illegal address",
		"check failed at checks.cu:17, block 3, thread 37: token 99999 is outside a vocabulary of 32000",
		"All 7 came out as they should",
	} {
		assert.Contains(t, out, want)
	}
}

func namesTheStore(t *testing.T, out string) {
	t.Helper()
	line := 1 + slices.IndexFunc(strings.Split(scenesSource, "\n"), func(l string) bool { return strings.Contains(l, "Launch(store") })
	assert.Regexp(t, fmt.Sprintf(`most likely kernel "store", launch \d+ on stream "demo", from gpusink/scenes.go:%d\n`, line), out)
}

func TestDemoWithNoGPUSaysWhyAndSimulates(t *testing.T) {
	out := gpusink(t, noDriver(t), "demo").exits(t, 0).stdout
	lines := strings.Split(out, "\n")
	assert.Regexp(t, "^No GPU: .+gpusink doctor", lines[0])
	assert.Equal(t, "Running on a simulated device.", lines[1])
	showsEachError(t, out)
	namesTheStore(t, out)
	assert.Contains(t, out, `wrote 4 bytes at element 1001 of buffer "hidden", which has 1001`)
}

func TestDemoWithBlameOff(t *testing.T) {
	out := gpusink(t, noDriver(t, "GPUSINK_BLAME=off"), "demo").exits(t, 0).stdout
	showsEachError(t, out)
	assert.Contains(t, out, "blame is off")
	assert.NotContains(t, out, "scenes.go")
}

func TestDemoFailsWhenAGPUIsRequired(t *testing.T) {
	o := gpusink(t, noDriver(t, "GPUSINK_REQUIRE_GPU=1"), "demo").exits(t, 1)
	assert.Contains(t, o.stderr, "GPUSINK_REQUIRE_GPU=1, but there is no GPU")
	assert.Empty(t, o.stdout)
}

func TestDemoRefusesABadSetting(t *testing.T) {
	o := gpusink(t, noDriver(t, "GPUSINK_BLAME=maybe"), "demo").exits(t, 1)
	assert.Contains(t, o.stderr, `GPUSINK_BLAME is "maybe"`)
}

// The fake library reports a fault at once, which leaves blame little to go on.
func TestDemoUsesALoadedDriver(t *testing.T) {
	t.Run("pools", func(t *testing.T) {
		out := gpusink(t, fakeDriver(t, fakecuda.Options{}, "GPUSINK_BLAME=off"), "demo").exits(t, 0).stdout
		showsEachError(t, out)
		assert.NotContains(t, out, "simulated")
		assert.Contains(t, out, "It was not run, since here it is not guarded")
	})
	t.Run("no pools", func(t *testing.T) {
		old := fakecuda.Options{Version: 11000, Omit: []string{"cuMemPoolCreate"}}
		out := gpusink(t, fakeDriver(t, old, "GPUSINK_BLAME=off"), "demo").exits(t, 0).stdout
		assert.Regexp(t, "deferred: .*CUDA_ERROR_INVALID_VALUE", out)
	})
}

func TestAWrongErrorFailsTheScene(t *testing.T) {
	require.EqualError(t, expect(nil, false, "out of memory"), "that should have been out of memory")
}

func TestDemoOnGPU(t *testing.T) {
	hardware.Driver(t)
	hardware.TakeTurn(t)
	for _, blame := range []string{"on", "off"} {
		t.Run("blame "+blame, func(t *testing.T) {
			out := gpusink(t, []string{"GPUSINK_REQUIRE_GPU=1", "GPUSINK_BLAME=" + blame}, "demo").exits(t, 0).stdout
			t.Log("\n" + out)
			showsEachError(t, out)
			assert.NotContains(t, out, "simulated")
			if blame == "on" {
				namesTheStore(t, out)
			}
		})
	}
}
