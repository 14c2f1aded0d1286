package cudatest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

const (
	patience = testkit.Patience
	// reportDelay is a fault's, shorter than on hardware. Blame needs some to be exact.
	reportDelay = 20 * time.Millisecond
)

// Config describes a test's devices. The zero value is one simulated device.
type Config struct {
	// GPU uses real devices. Without enough of them the test is skipped, or fails
	// if GPUSINK_REQUIRE_GPU=1. Memory and Kernels are then ignored.
	GPU bool
	// Devices is how many to open; the default is 1.
	Devices int
	// Memory is each simulated device's, in bytes; the default is 256 MiB.
	Memory int64
	// Kernels stand in for the kernels of these names, in every module. The simulated
	// device reads a module's declarations and runs none of its code.
	Kernels map[string]func(*Launch)
	// Options are given to [cuda.Open].
	Options []cuda.DeviceOption
}

// Rig is a test's devices, and its means of disturbing them.
type Rig struct {
	Device  *cuda.Device // the first of Devices
	Devices []*cuda.Device

	t         testing.TB
	base      driver.Driver   // for the rig's own calls, which no fault reaches
	sim       *testgpu.Driver // nil on hardware
	faults    *testgpu.Injector
	callbacks *testgpu.Injector
	runs      *testgpu.Injector
	gates     gates

	mu       sync.Mutex
	stops    []func()                 // one for each Inject
	dropped  map[int][]finalizer.Info // by device: collected since the last Collect
	awaited  map[*cuda.Device]bool    // given to AwaitFault
	handled  bool                     // a Handler has been given an error
	contexts []driver.Context         // by device, retained
}

// New opens devices for a test, and shuts them down when it ends. The test then fails
// for each of these, with its Go line:
//
//   - A failure that no synchronization point or [cuda.Handler] delivered.
//   - A poisoned device, unless the fault was injected or given to [Rig.AwaitFault].
//   - On the simulated device, a misuse that hardware would leave undefined, such as a
//     use after free, and a panic in a kernel.
//   - A leak: a resource that was neither closed nor released by the end of a
//     [Rig.Collect]. That the collector happened to find it is no excuse. A device
//     that was poisoned, or that the test shut down itself, has no leaks.
func New(t testing.TB, c Config) *Rig {
	t.Helper()
	r := newRig(t, c)
	t.Cleanup(func() {
		t.Helper()
		r.end().Report(t, "cudatest")
	})
	if err := r.open(c); err != nil {
		t.Fatalf("cudatest: %v", err)
	}
	return r
}

// Isolate runs body in a new process that runs only the calling test, and passes on
// its failure or skip. A real GPU's fault lasts as long as the process, so a test that
// causes one needs this. Call [New] inside body: the rest of the test runs in both
// processes.
func Isolate(t *testing.T, body func()) {
	t.Helper()
	isolate.Run(t, body)
}

func newRig(t testing.TB, c Config) *Rig {
	t.Helper()
	if c.Devices < 0 || c.Memory < 0 {
		t.Fatalf("cudatest: the Config is negative: %d devices of %d bytes", c.Devices, c.Memory)
	}
	r := &Rig{t: t, dropped: map[int][]finalizer.Info{}, awaited: map[*cuda.Device]bool{}}
	devices := cmp.Or(c.Devices, 1)
	if c.GPU {
		r.base = hardware.Driver(t)
		if n, _ := r.base.DeviceGetCount(); n < devices {
			hardware.Missing(t, fmt.Sprintf("the test needs %d GPUs, and there are %d", devices, n))
		}
	} else {
		r.sim = simulate(c)
		r.base = r.sim
	}
	r.faults, r.callbacks, r.runs = testgpu.Inject(r.base), testgpu.Inject(callbackCounter{}), testgpu.Inject(callbackCounter{})
	for range devices {
		r.retainNext()
	}
	return r
}

// retainNext holds the next device's context for good. On hardware a new context takes half a
// second, and on the simulated device the last release would hide leaks.
func (r *Rig) retainNext() {
	r.t.Helper()
	var context driver.Context
	ordinal := len(r.contexts)
	handle, result := r.base.DeviceGet(ordinal)
	if result == driver.Success {
		context, result = r.base.PrimaryCtxRetain(handle)
	}
	if result.Severity() == driver.Fatal {
		r.t.Fatalf("cudatest: device %d is dead: %v; a test that causes a fault needs Isolate", ordinal, result)
	} else if result != driver.Success {
		r.t.Fatalf("cudatest: start device %d: %v", ordinal, result)
	}
	r.contexts = append(r.contexts, context)
}

func simulate(c Config) *testgpu.Driver {
	sim := testgpu.New(testgpu.Config{Devices: c.Devices, Memory: c.Memory, ReportDelay: reportDelay, PlainAddresses: true})
	sim.Register(gateName, simulatedGate)
	for name, fn := range c.Kernels {
		sim.Register(name, func(call *testgpu.Call) { fn(newLaunch(call)) })
	}
	return sim
}

func (r *Rig) open(c Config) error {
	for ordinal := range cmp.Or(c.Devices, 1) {
		dev, err := cuda.Open(ordinal, append(slices.Clip(c.Options), r.observing(ordinal))...)
		if err != nil {
			return err
		}
		r.Devices = append(r.Devices, dev)
	}
	r.Device = r.Devices[0]
	return nil
}

func (r *Rig) observing(ordinal int) cuda.DeviceOption {
	return cuda.DeviceOption(setup.With(func(c *setup.Device) {
		c.Driver, c.Callback, c.BeforeRun = r.faults, r.failing, r.failRun
		c.Collected = func(info finalizer.Info) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if info.Label != sentinelLabel {
				r.dropped[ordinal] = append(r.dropped[ordinal], info)
			}
		}
		if handler := c.Handler; handler != nil {
			c.Handler = func(err error) {
				r.mu.Lock()
				r.handled = true
				r.mu.Unlock()
				handler(err)
			}
		}
	}))
}

// AwaitFault waits until dev is poisoned, and returns its error. That fault then does
// not fail the test.
func (r *Rig) AwaitFault(dev *cuda.Device) *cuda.PoisonedError {
	r.t.Helper()
	r.mustOwn("AwaitFault", dev)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var poisoned *cuda.PoisonedError
	err := testkit.Until(ctx, func() bool {
		_, _, _ = dev.Memory() // with no work in flight, only a call finds a fault
		return errors.As(dev.Err(), &poisoned)
	})
	if err != nil {
		r.t.Fatalf("cudatest: device %d was not poisoned within %v", dev.Ordinal(), patience)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited[dev] = true
	return poisoned
}

func (r *Rig) mustOwn(method string, dev *cuda.Device) {
	r.t.Helper()
	if !slices.Contains(r.Devices, dev) {
		r.t.Fatalf("cudatest: %s was given nil, or something of another Rig", method)
	}
}
