package cudatest

import (
	"errors"
	"fmt"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// Enqueue stands in for a library's call inside [cuda.Stream.Run]. It queues fn on n's stream as a
// kernel with no arguments, which reaches memory through [At] and a buffer's Addr. It works in a
// capture too. On a real GPU it fails with [errors.ErrUnsupported].
func (r *Rig) Enqueue(n cuda.Native, fn func(*Launch)) error {
	switch {
	case r.sim == nil:
		return fmt.Errorf("cudatest: a real GPU cannot run a Go function: %w", errors.ErrUnsupported)
	case n.Context == 0 || fn == nil:
		return errors.New("cudatest: Enqueue needs the Native of a Stream.Run, and a function")
	}
	if code := r.sim.Enqueue(driver.Stream(n.Stream), func(call *testgpu.Call) { fn(newLaunch(call)) }); code != driver.Success {
		if _, _, err := r.Device.Memory(); err != nil { // A device believes a fatal code only from its driver.
			return err
		}
		return &cuda.DriverError{Code: int(code)}
	}
	return nil
}

// failRun lets OpRun and Sweep fail a Run. The rig's own holds are spared.
func (r *Rig) failRun(name string) error {
	if name == holdName {
		return nil
	}
	return r.injected(r.runs.StreamAddCallback(0, nil))
}
