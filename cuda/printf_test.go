package cuda_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

const printingChild = "GPUSINK_TEST_PRINTING"

// It reads another process's output, since the driver writes to the real one.
func TestAKernelHasPrintedWhenASynchronizationPointReturns(t *testing.T) {
	child := func(r *rig) {
		say := must(must(r.dev.LoadModule(r.ctx, samples.PrintPTX))(r).Kernel("say"))(r)
		b := cuda.Upload(r.s, ramp(1))
		for i, point := range []func() error{
			func() error { return r.s.Sync(r.ctx) },
			func() error { return tryDownload(r, r.s, b) },
			func() error { return r.dev.Sync(r.ctx) },
			func() error { return r.dev.Shutdown(r.ctx) },
		} {
			r.s.Launch(say, one, cuda.Value(int32(i)))
			require.NoError(r, point())
			fmt.Println("returned", i)
		}
	}
	parent := func(t *testing.T) {
		out, err := isolate.Command(t, printingChild+"=1").CombinedOutput()
		require.NoError(t, err, "%s", out)
		for i := range 4 {
			assert.Regexp(t, fmt.Sprintf(`the kernel says %d\r?\nreturned %[1]d`, i), string(out))
		}
	}
	t.Run("simulated", func(t *testing.T) {
		if os.Getenv(printingChild) == "" {
			parent(t)
			return
		}
		r := simulated(t, testgpu.Config{})
		r.sim.Register("say", func(c *testgpu.Call) { c.Printf("the kernel says %d\n", testgpu.Arg[int32](c, 0)) })
		child(r)
	})
	t.Run("gpu", func(t *testing.T) {
		if hardware.Driver(t); os.Getenv(printingChild) == "" {
			parent(t)
			return
		}
		child(onGPU(t))
	})
}

func TestModulesWithNoPrintfCostNoSynchronize(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.s.Launch(r.kernel("noop"), one)
		r.sync(r.s)
		require.NoError(r, r.dev.Sync(r.ctx))
		assert.Zero(r, r.faults.Calls(testgpu.OpStreamSynchronize, testgpu.OpEventSynchronize))
	})
}
