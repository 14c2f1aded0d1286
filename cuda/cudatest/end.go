package cudatest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// ending is what was found when a rig was taken down.
type ending struct {
	undelivered []error
	problems    []string
	stuck       bool // work or a release would not end
	poisoned    bool
}

func (e *ending) complain(format string, args ...any) {
	e.problems = append(e.problems, fmt.Sprintf(format, args...))
}

// take sorts what a synchronization point returned. The fatal error is judged apart.
func (e *ending) take(err error) {
	found, ok := err.(*cuda.SyncError) //nolint:errorlint // a failure inside it may be of any type
	switch {
	case ok:
		if _, fatal := found.Result.(*cuda.PoisonedError); found.Result != nil && !fatal { //nolint:errorlint // only the bare one
			e.undelivered = append(e.undelivered, found.Result)
		}
		e.undelivered = slices.Concat(e.undelivered, found.Work, found.Deferred)
	case errors.As(err, new(*cuda.TimeoutError)):
		if !e.stuck {
			e.complain("still busy at the end of the test: %v", err)
		}
		e.stuck = true
	case err != nil && !errors.As(err, new(*cuda.PoisonedError)):
		e.undelivered = append(e.undelivered, err)
	}
}

func (r *Rig) end() *ending {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	e := new(ending)
	r.gates.openAll()
	var open []*cuda.Device
	for _, dev := range r.Devices {
		err := dev.Sync(ctx)
		if _, shutDown := err.(*cuda.ClosedError); !shutDown { //nolint:errorlint // only the bare one is the device's
			e.take(err)
			open = append(open, dev)
		}
	}

	r.mu.Lock()
	stops := r.stops
	r.mu.Unlock()
	for _, stop := range stops {
		stop()
	}
	if !e.stuck {
		r.findLeaks(ctx, open, e)
	}
	for _, dev := range r.Devices {
		e.take(dev.Shutdown(ctx))
		r.judgeFault(dev, e)
	}
	if r.sim != nil {
		for _, line := range report.Lines("", r.sim.Violations()) {
			e.complain("%s", line)
		}
	}
	if !e.stuck { // otherwise these would wait too
		r.gates.free(r.base)
		r.closeSimulator(e)
	}
	return e
}

func (r *Rig) findLeaks(ctx context.Context, devices []*cuda.Device, e *ending) {
	// After this, no resource is on its way from being live to being dropped.
	if r.countLive() > 0 {
		if err := r.collect(ctx); err != nil {
			e.complain("look for leaks: %v", err)
			return
		}
	}
	var leaks []error
	for _, dev := range devices {
		if dev.Err() != nil {
			continue
		}
		live := dev.Live()
		r.mu.Lock()
		for _, info := range slices.Concat(live, r.dropped[dev.Ordinal()]) {
			leaks = append(leaks, errors.New(info.String()))
		}
		r.mu.Unlock()
	}
	e.problems = append(e.problems, slices.Sorted(slices.Values(report.Lines("leaked: ", leaks)))...)
}

func (r *Rig) judgeFault(dev *cuda.Device, e *ending) {
	if dev.Err() == nil {
		return
	}
	e.poisoned = true
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.awaited[dev] && !r.injectedFatal() {
		e.complain("a fault that the test did not expect with AwaitFault: %v", dev.Err())
	}
}

// releases are the calls whose failure leaves something with the driver.
var releases = []testgpu.Op{
	testgpu.OpMemFree, testgpu.OpMemFreeAsync, testgpu.OpMemFreeHost, testgpu.OpMemPoolDestroy, testgpu.OpStreamDestroy,
	testgpu.OpEventDestroy, testgpu.OpModuleUnload, testgpu.OpPrimaryCtxRelease, testgpu.OpCtxPushCurrent,
}

// closeSimulator also checks what the driver still holds, which no handle may show.
func (r *Rig) closeSimulator(e *ending) {
	if r.sim == nil {
		return
	}
	defer r.sim.Close()
	failedRelease := func(i testgpu.Injection) bool { return slices.Contains(releases, i.Op) }
	if e.poisoned || r.injectedFatal() || slices.ContainsFunc(r.faults.Injected(), failedRelease) {
		return
	}
	r.sim.Wait()
	if left := r.sim.Live(); left != (testgpu.Usage{Contexts: len(r.contexts)}) {
		left.Contexts -= len(r.contexts)
		e.complain("leaked in the driver, after shutdown: %+v", left)
	}
}
