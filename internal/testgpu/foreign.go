package testgpu

import (
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
)

// Enqueue puts fn on a stream as a kernel with no arguments and no module. It stands for the
// kernels of another library.
func (d *Driver) Enqueue(h driver.Stream, fn Kernel) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.openStream(OpLaunchKernel, h)
	if r != driver.Success {
		return r
	}
	f := &function{owned: s.owned, Kernel: modimage.Kernel{Name: "of a Run"}, module: new(module)}
	return s.submit(OpLaunchKernel, &command{op: OpLaunchKernel, kernel: f, run: fn})
}
