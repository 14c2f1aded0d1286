package cudatest

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit"
)

func (r *Rig) end() *testkit.Ending {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	e := new(testkit.Ending)
	r.gates.openAll()
	var open []*cuda.Device
	for _, dev := range r.Devices {
		if e.TakeSync(dev.Sync(ctx)) {
			open = append(open, dev)
		}
	}

	r.mu.Lock()
	stops := r.stops
	r.mu.Unlock()
	for _, stop := range stops {
		stop()
	}
	if !e.Stuck {
		r.findLeaks(ctx, open, e)
	}
	for _, dev := range r.Devices {
		e.Take(dev.Shutdown(ctx))
		r.judgeFault(dev, e)
	}
	if r.sim != nil {
		for _, line := range report.Lines("", r.sim.Violations()) {
			e.Complain("%s", line)
		}
	}
	if !e.Stuck { // otherwise these would wait too
		r.gates.free(r.base)
		r.closeSimulator(e)
	}
	return e
}

func (r *Rig) findLeaks(ctx context.Context, devices []*cuda.Device, e *testkit.Ending) {
	// After this, no resource is on its way from being live to being dropped.
	if r.countLive() > 0 {
		if err := r.collect(ctx); err != nil {
			e.Complain("look for leaks: %v", err)
			return
		}
	}
	var leaks []string
	for _, dev := range devices {
		if dev.Err() != nil {
			continue
		}
		live := dev.Live()
		r.mu.Lock()
		for _, info := range slices.Concat(live, r.dropped[dev.Ordinal()]) {
			leaks = append(leaks, info.String())
		}
		r.mu.Unlock()
	}
	e.Leaked(leaks)
}

func (r *Rig) judgeFault(dev *cuda.Device, e *testkit.Ending) {
	if dev.Err() == nil {
		return
	}
	e.Poisoned = true
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.awaited[dev] && !r.injectedFatal() {
		e.Complain("a fault that the test did not expect with AwaitFault: %v", dev.Err())
	}
}

// releases are the calls whose failure leaves something with the driver.
var releases = []testgpu.Op{
	testgpu.OpMemFree, testgpu.OpMemFreeAsync, testgpu.OpMemFreeHost, testgpu.OpMemPoolDestroy, testgpu.OpStreamDestroy,
	testgpu.OpEventDestroy, testgpu.OpModuleUnload, testgpu.OpPrimaryCtxRelease, testgpu.OpCtxPushCurrent,
	testgpu.OpGraphDestroy, testgpu.OpGraphExecDestroy,
}

// closeSimulator also checks what the driver still holds, which no handle may show.
func (r *Rig) closeSimulator(e *testkit.Ending) {
	if r.sim == nil {
		return
	}
	defer r.sim.Close()
	failedRelease := func(i testgpu.Injection) bool { return slices.Contains(releases, i.Op) }
	if e.Poisoned || r.injectedFatal() || slices.ContainsFunc(r.faults.Injected(), failedRelease) {
		return
	}
	r.sim.Wait()
	if left := r.sim.Live(); left != (testgpu.Usage{Contexts: len(r.contexts)}) {
		left.Contexts -= len(r.contexts)
		e.Complain("leaked in the driver, after shutdown: %+v", left)
	}
}
