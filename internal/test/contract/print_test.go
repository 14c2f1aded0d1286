package contract

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

const printingChild = "GPUSINK_TEST_PRINTING"

// flushes are calls that wait for nothing, since the kernel and the event behind it
// have ended. Later work keeps the kernel's stream busy if it is to be held.
var flushes = map[string]struct {
	held  bool
	flush func(*rig, driver.Event) driver.Result
}{
	"its stream":     {false, func(g *rig, _ driver.Event) driver.Result { return g.StreamSynchronize(g.s) }},
	"its event":      {true, func(g *rig, e driver.Event) driver.Result { return g.EventSynchronize(e) }},
	"another stream": {true, func(g *rig, _ driver.Event) driver.Result { return g.StreamSynchronize(g.other) }},
}

// testPrinting reads another process's output, since the driver writes to the real one.
func testPrinting(t *testing.T, open func(*testing.T) driver.Driver) {
	for name, c := range flushes {
		t.Run(name, func(t *testing.T) {
			if os.Getenv(printingChild) == "" {
				out, err := isolate.Command(t, printingChild+"=1").CombinedOutput()
				require.NoError(t, err, "%s", out)
				assert.Regexp(t, `polled\r?\nthe kernel says 7\r?\nsynchronized`, string(out))
				return
			}
			g := newRig(t, open(t))
			g.loadSample(samples.PrintPTX, "say")
			ended, l := g.event(false), g.config(g.s, "say", arg(int32(0)))
			l.Block[0] = 1
			// The first use of printf may set things up, which could wait for a gate.
			g.ok(g.LaunchKernel(l))
			g.sync()
			copy(l.Params, arg(int32(7)))
			// A launch can print what has ended, so all are made before the kernel runs.
			start := g.hold(g.s)
			g.ok(g.LaunchKernel(l))
			g.ok(g.EventRecord(ended, g.s))
			if c.held {
				g.hold(g.s)
			}
			start()
			g.ok(poll(func() driver.Result { return g.EventQuery(ended) }))
			fmt.Println("polled")
			g.ok(c.flush(g, ended))
			fmt.Println("synchronized")
			if c.held {
				g.is(driver.NotReady, g.StreamQuery(g.s), "printing waited for later work")
			}
		})
	}
}

func TestSimulatedPrintsWhenSynchronized(t *testing.T) {
	testPrinting(t, func(t *testing.T) driver.Driver {
		sim := testgpu.New(testgpu.Config{})
		t.Cleanup(sim.Close)
		kernels.Register(sim)
		registerSamples(sim)
		return sim
	})
}

func TestHardwarePrintsWhenSynchronized(t *testing.T) {
	d := hardware.Driver(t)
	testPrinting(t, func(*testing.T) driver.Driver { return d })
}
