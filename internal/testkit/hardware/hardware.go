// Package hardware gives tests the real GPU, or skips them with the reason.
package hardware

import (
	"os"
	"testing"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
)

const requireVariable = "GPUSINK_REQUIRE_GPU"

// Hung is logged by a test that faults the GPU and hangs. scripts/gpu-run stops when it reads this.
const Hung = "it hung, so no more faults are planted"

// Required says whether missing hardware is a failure, so that a run on a GPU
// host cannot pass by skipping.
func Required() bool { return os.Getenv(requireVariable) == "1" }

// Missing ends a test that lacks something: a skip, or a failure if Required.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if Required() {
		t.Fatalf("%s=1, but %s", requireVariable, reason)
	}
	t.Skip(reason)
}

// Driver gives the real driver, with at least one device, or calls Missing.
func Driver(t testing.TB) driver.Driver {
	t.Helper()
	d, err := libcuda.Load()
	if err != nil {
		Missing(t, "no GPU: "+err.Error())
	}
	switch count, r := d.DeviceGetCount(); {
	case r != driver.Success:
		Missing(t, "no GPU: count devices: "+r.String())
	case count == 0:
		Missing(t, "no GPU: "+d.Info().Path+" has no devices")
	}
	return d
}
