// Package contract holds the simulated driver and the real one to one suite, so
// that what passes on the first says something about the second. It is all tests.
package contract

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

type testCase struct {
	name string
	run  func(*rig)
	// misuses is how many violations the case commits on purpose. Each is one
	// that hardware is known to refuse cleanly.
	misuses int
}

// harmless cases leave the device usable; faultCases do not.
var harmless = slices.Concat(deviceCases, memoryCases, poolCases, streamCases, moduleCases, sampleCases, captureCases(), graphCases())

// TestSimulated goes through an injector, to see which methods the suite reaches.
func TestSimulated(t *testing.T) {
	cases, ran := slices.Concat(harmless, faultCases()), 0
	calls := map[testgpu.Op]int{}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			sim := testgpu.New(testgpu.Config{Memory: 1 << 30})
			kernels.Register(sim)
			registerSamples(sim)
			counted := testgpu.Inject(sim)
			t.Cleanup(func() {
				assert.Len(t, sim.Violations(), c.misuses)
				sim.Close()
				for _, op := range testgpu.Ops() {
					calls[op] += counted.Calls(op)
				}
				ran++
			})
			c.run(newRig(t, counted))
		})
	}
	if ran == len(cases) {
		for op, n := range calls {
			assert.NotZero(t, n, "no case calls %s", op)
		}
	}
}

func TestHardware(t *testing.T) {
	d := hardware.Driver(t)
	// Making the context anew for each case would take most of the time.
	newRig(t, d)
	for _, c := range harmless {
		t.Run(c.name, func(t *testing.T) { c.run(newRig(t, d)) })
	}
}

func TestHardwareFaults(t *testing.T) {
	d := hardware.Driver(t)
	for _, c := range faultCases() {
		t.Run(c.name, func(t *testing.T) {
			hardware.TakeTurn(t)
			isolate.Run(t, func() { c.run(newRig(t, d)) })
		})
	}
}

// result drops the value of a call, to leave its result.
func result[T any](_ T, r driver.Result) driver.Result { return r }
