package cudatest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/pick"
)

// Op is a kind of operation that can be made to fail.
type Op string

// The operations. A transfer of over 4 MiB is several calls, and so can a fill be.
const (
	OpAlloc      Op = "alloc"       // of device memory
	OpFree       Op = "free"        // of device memory, by Close or after collection
	OpUpload     Op = "upload"      // a copy from the host
	OpDownload   Op = "download"    // a copy to the host
	OpCopy       Op = "copy"        // a copy or a fill within the device
	OpLaunch     Op = "launch"      // of a kernel, also while it is captured, or of a graph
	OpLoadModule Op = "load module" // of any image
	OpNewStream  Op = "new stream"  // not a borrowed one
	OpCallback   Op = "callback"    // it still runs, with the fault as its status, and then fails with it
	OpRun        Op = "run"         // of Stream.Run, whose function is then not called
)

var driverOps = map[Op][]testgpu.Op{
	OpAlloc:      {testgpu.OpMemAlloc, testgpu.OpMemAllocAsync},
	OpFree:       {testgpu.OpMemFree, testgpu.OpMemFreeAsync},
	OpUpload:     {testgpu.OpMemcpyHtoDAsync},
	OpDownload:   {testgpu.OpMemcpyDtoHAsync},
	OpCopy:       {testgpu.OpMemcpyDtoDAsync, testgpu.OpMemsetAsync},
	OpLaunch:     {testgpu.OpLaunchKernel, testgpu.OpGraphLaunch},
	OpLoadModule: {testgpu.OpModuleLoad},
	OpNewStream:  {testgpu.OpStreamCreate, testgpu.OpStreamCreateWithPriority},
}

// Fault says which calls fail. With neither Nth nor Chance, all that match do.
type Fault struct {
	// Op is the operation. The default is every one of them but [OpCallback] and [OpRun].
	Op Op
	// Nth fails only the nth matching call after Inject, from 1. If there never is
	// one, the test fails, since it has not tested what it meant to.
	Nth int
	// Chance fails each matching call with this probability. The same Seed picks the
	// same calls.
	Chance float64
	Seed   uint64
	// Code is the CUresult, which comes back in a [cuda.DriverError]; the default is
	// 1, invalid value. An allocation that gets 2, out of memory, is retried. A fatal
	// code, such as 700, poisons all the rig's devices, and harms no real GPU.
	Code int
}

// Inject makes calls on the rig's devices fail, until stop is called or the test ends.
// A failed call does not reach the driver.
func (r *Rig) Inject(f Fault) (stop func()) {
	r.t.Helper()
	in, ops := r.faults, driverOps[f.Op]
	switch f.Op {
	case OpCallback:
		in, ops = r.callbacks, []testgpu.Op{testgpu.OpStreamAddCallback}
	case OpRun:
		in, ops = r.runs, []testgpu.Op{testgpu.OpStreamAddCallback}
	case "":
		for _, some := range driverOps {
			ops = append(ops, some...)
		}
	}
	if ops == nil || !pick.Valid(f.Nth, f.Chance) {
		r.t.Fatalf("cudatest: bad fault %+v: it takes a known Op, and an Nth from 1 or a Chance up to 1", f)
	}
	before := in.Calls(ops...)
	remove := in.Add(testgpu.Rule{Ops: ops, Nth: f.Nth, Chance: f.Chance, Seed: f.Seed, Code: driver.Result(f.Code)})
	stop = sync.OnceFunc(func() {
		remove()
		if calls := in.Calls(ops...) - before; calls < f.Nth {
			r.t.Errorf("cudatest: call %d of %s was to fail, but there were only %d", f.Nth, cmp.Or(f.Op, "any operation"), calls)
		}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stops = append(r.stops, stop)
	return stop
}

// callbackCounter lets an Injector decide which callbacks and Runs fail, since they make no
// driver call of their own.
type callbackCounter struct{ driver.Driver }

func (callbackCounter) StreamAddCallback(driver.Stream, func(driver.Result)) driver.Result {
	return driver.Success
}

// failing wraps every callback, so that OpCallback and Sweep can fail it.
func (r *Rig) failing(fn func(ctx context.Context, status error) error) func(context.Context, error) error {
	return func(ctx context.Context, status error) error {
		fault := r.injected(r.callbacks.StreamAddCallback(0, nil))
		if fault == nil {
			return fn(ctx, status)
		}
		err := fn(ctx, fault)
		if errors.Is(err, fault) {
			return err
		}
		return errors.Join(fault, err)
	}
}

// injected turns a counter's verdict into an error, or nil.
func (r *Rig) injected(code driver.Result) error {
	if code == driver.Success {
		return nil
	}
	fault := fmt.Errorf("injected: %w", &cuda.DriverError{Code: int(code)})
	if code.Severity() == driver.Fatal {
		return cmp.Or(r.poison(code), fault)
	}
	return fault
}

// poison has every device meet a fatal code, which it believes only from the driver.
func (r *Rig) poison(code driver.Result) error {
	defer r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpMemGetInfo}, Code: code})()
	for _, dev := range r.Devices {
		_, _, _ = dev.Memory() // Err has it
	}
	return r.Device.Err()
}

func (r *Rig) injectedFatal() bool {
	return slices.ContainsFunc(r.faults.Injected(), func(i testgpu.Injection) bool { return i.Code.Severity() != driver.Recoverable })
}
