// Package testgpu is a simulated CUDA driver in pure Go, and fault injection
// around any driver.
//
// The simulation has asynchronous streams, real bytes, limited memory and
// kernels written in Go. Package contract holds it to the behaviour of real
// hardware. Where hardware is unmeasured it takes the stricter reading, and
// what hardware leaves undefined it records as a violation.
package testgpu

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Config describes a simulated driver. The zero value is usable.
type Config struct {
	Devices int   // default 1; negative for none
	Memory  int64 // bytes on each device, default 256 MiB
	// Version defaults to 13000. Features follow it, as driver.Feature.Since says.
	Version int
	Without []driver.Feature
	// ReportDelay is the time from a fault to its report. Meanwhile no stream of
	// the device makes progress, and calls answer as before the fault.
	ReportDelay time.Duration
	// NeedContext makes an unusual driver, whose stream and event calls also give
	// InvalidContext with no context current. Trying is the only way to find that
	// out, so it is no violation.
	NeedContext bool
	// Dumps is what a user's environment would set.
	Dumps driver.DumpSettings
	// Stdout gets what kernels print. The default is os.Stdout.
	Stdout io.Writer
	// PlainAddresses lets code under the race detector convert the address of pinned
	// memory to a pointer. That memory is then reused once the driver is closed.
	PlainAddresses bool
}

// Driver is a simulated driver with its devices.
type Driver struct {
	config  Config
	has     [driver.NumFeatures]bool
	devices []*device
	workers sync.WaitGroup
	log     driver.Log

	// mu guards all that follows and all that it reaches, except the contents of
	// memory: kernels and copies run without it, in sight of the race detector.
	mu sync.Mutex
	// changed is broadcast when a device becomes idle, faults, reports its fault,
	// or stops making submissions wait.
	changed sync.Cond
	closed  bool
	// serial numbers handles, queued work and frees. No number is used twice.
	serial uint64

	kernels   map[string]Kernel
	threads   map[uint64]*thread // only those that differ from a new thread
	captures  map[*capture]struct{}
	memory    addressSpace
	streams   map[driver.Stream]*stream
	events    map[driver.Event]*event
	pools     map[driver.Pool]*pool
	modules   map[driver.Module]*module
	functions map[driver.Function]*function
	graphs    map[driver.Graph]*graph
	execs     map[driver.GraphExec]*graph

	pinnedBytes   int64
	blockingCalls int
	violations    []error
}

var _ driver.Driver = (*Driver)(nil)

// New makes a simulated driver. It has goroutines only while work runs.
func New(config Config) *Driver {
	config.Devices = cmp.Or(config.Devices, 1)
	config.Memory = min(cmp.Or(config.Memory, 256<<20), maxAllocation)
	config.Version = cmp.Or(config.Version, 13000)
	if config.Stdout == nil {
		config.Stdout = os.Stdout
	}
	d := &Driver{
		config:    config,
		serial:    0x1000, // clear of the stream handles with a fixed meaning
		kernels:   map[string]Kernel{},
		threads:   map[uint64]*thread{},
		captures:  map[*capture]struct{}{},
		memory:    addressSpace{live: map[driver.Ptr]*allocation{}},
		streams:   map[driver.Stream]*stream{},
		events:    map[driver.Event]*event{},
		pools:     map[driver.Pool]*pool{},
		modules:   map[driver.Module]*module{},
		functions: map[driver.Function]*function{},
		graphs:    map[driver.Graph]*graph{},
		execs:     map[driver.GraphExec]*graph{},
	}
	d.changed.L = &d.mu
	for f := range driver.NumFeatures {
		d.has[f] = config.Version >= f.Since() && !slices.Contains(config.Without, f)
	}
	for ordinal := range config.Devices {
		d.devices = append(d.devices, d.newDevice(ordinal))
	}
	return d
}

// Info implements driver.Driver.
func (d *Driver) Info() driver.Info { return driver.Info{Version: d.config.Version, Simulated: true} }

// Supports implements driver.Driver.
func (d *Driver) Supports(f driver.Feature) bool { return f >= 0 && f < driver.NumFeatures && d.has[f] }

// Close abandons queued work, runs the callbacks behind it, and waits for the
// driver's goroutines, so a kernel that blocks must watch Call.Done. Waiting
// and later calls give Deinitialized.
func (d *Driver) Close() {
	d.mu.Lock()
	d.closed = true
	for _, dev := range d.devices {
		dev.stop(driver.Deinitialized)
		dev.cancelDelay()
		dev.report()
	}
	d.mu.Unlock()
	d.workers.Wait()

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range d.memory.host {
		if r.live != nil {
			r.live.returnStatic()
		}
	}
}

// Wait blocks until every stream is idle or faulted. A held stream is neither.
func (d *Driver) Wait() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for slices.ContainsFunc(d.devices, func(dev *device) bool { return len(dev.busy) > 0 && !dev.withheld() }) {
		d.changed.Wait()
	}
}

// Usage is what a driver's users hold. As on hardware, a context's last release
// frees all but pools and their memory: retain it to see what was leaked.
type Usage struct {
	DeviceBytes    int64 // in allocations whose free has not run; globals aside
	PoolReserved   int64 // held by pools, in use or not
	PinnedBytes    int64
	Allocations    int // those counted in DeviceBytes
	Streams        int
	Events         int
	Modules        int
	Pools          int
	Graphs         int // executable or not
	Contexts       int // retains not yet released
	PushedContexts int // summed over threads
	RelaxedThreads int
}

// Live sums what is held now, over all devices.
func (d *Driver) Live() Usage {
	d.mu.Lock()
	defer d.mu.Unlock()
	u := Usage{
		PinnedBytes: d.pinnedBytes,
		Streams:     len(d.streams),
		Events:      len(d.events),
		Modules:     len(d.modules),
		Pools:       len(d.pools),
		Graphs:      len(d.graphs) + len(d.execs),
	}
	for _, dev := range d.devices {
		u.DeviceBytes += dev.allocatedBytes
		u.Allocations += dev.allocations
		u.PoolReserved += dev.poolBytes
		u.Contexts += dev.retains
	}
	for _, t := range d.threads {
		u.PushedContexts += len(t.contexts)
		if t.mode == driver.CaptureRelaxed {
			u.RelaxedThreads++
		}
	}
	return u
}

// BlockingCalls counts the calls of MemFree, MemFreeHost, ModuleLoad and
// ModuleUnload that found work to wait for. A call counts once it starts waiting.
func (d *Driver) BlockingCalls() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.blockingCalls
}

const maxViolations = 256

// Violations lists the first misuses of the driver, oldest first. On hardware
// most of them would be undefined behaviour or go unnoticed.
func (d *Driver) Violations() []error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.violations)
}

// violate records a misuse, and returns r for the caller to pass on.
func (d *Driver) violate(r driver.Result, op Op, format string, args ...any) driver.Result {
	if len(d.violations) < maxViolations {
		d.violations = append(d.violations, fmt.Errorf("testgpu: %s: %w", op, fmt.Errorf(format, args...)))
	}
	return r
}

func (d *Driver) nextSerial() uint64 {
	d.serial++
	return d.serial
}

// admit is the first check of every call.
func (d *Driver) admit(op Op) driver.Result {
	if d.closed {
		return driver.Deinitialized
	}
	if len(d.threads) > 0 && d.thread().inCallback {
		return d.violate(driver.NotPermitted, op, "driver call from inside a stream callback")
	}
	if f, optional := op.feature(); optional && !d.has[f] {
		return driver.NotSupported
	}
	return driver.Success
}

// owned is embedded in all that belongs to a device.
type owned struct{ dev *device }

func (o owned) owner() *device { return o.dev }

// resolve admits a call that names handle h, and finds its object in table.
func resolve[H ~uintptr, T interface{ owner() *device }](d *Driver, op Op, table map[H]T, h H) (T, driver.Result) {
	v, ok := table[h]
	if r := d.admitAnywhere(op); r != driver.Success {
		return v, r
	}
	if !ok {
		return v, d.violate(driver.InvalidHandle, op, "stale or unknown handle: %T %#x", h, uintptr(h))
	}
	return v, v.owner().status
}
