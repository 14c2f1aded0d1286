package testgpu

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// LaunchKernel implements driver.Driver. A kernel with no Go function gives
// NotSupported.
func (d *Driver) LaunchKernel(l *driver.Launch) driver.Result {
	r := d.launch(l)
	if r == driver.Success && l.Then != 0 {
		l.Recorded = d.EventRecord(l.Then, l.Stream)
	}
	return r
}

func (d *Driver) launch(l *driver.Launch) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.openStream(OpLaunchKernel, l.Stream)
	if r != driver.Success {
		return r
	}
	f, r := resolve(d, OpLaunchKernel, d.functions, l.Function)
	if r != driver.Success {
		return r
	}
	if r := d.sameDevice(OpLaunchKernel, "kernel", f.dev, s.dev); r != driver.Success {
		return r
	}
	if !f.fits(l) {
		return d.invalid("cuLaunchKernel", "Grid %v of blocks %v with %d bytes of shared memory is out of range", l.Grid, l.Block, l.Shared)
	}
	if r := f.checkTeam(l); r != driver.Success {
		return r
	}
	params, r := f.place(l)
	if r != driver.Success {
		return r
	}
	fn := d.kernels[f.Name]
	if fn == nil {
		return d.violate(driver.NotSupported, OpLaunchKernel, "kernel %s has no Go function: register one", f.Name)
	}
	grid, block, shared, team, bounds := l.Grid, l.Block, l.Shared, l.Team, slices.Clone(l.Bounds)
	return s.submit(OpLaunchKernel, &command{
		op:     OpLaunchKernel,
		kernel: f,
		names:  f.pointers(params),
		run: func(c *Call) {
			c.Grid, c.Block, c.Shared, c.Team, c.params, c.bounds = grid, block, shared, team, params, bounds
			fn(c)
			c.checkLent()
		},
	})
}

// place copies a launch's arguments to the kernel's offsets.
func (f *function) place(l *driver.Launch) ([]byte, driver.Result) {
	d, want := f.dev.d, f.paramBytes()
	if l.Team.Cooperative == 0 && (l.Placed || len(l.Starts) == 0) {
		switch {
		case len(l.Params) > want:
			return nil, driver.LaunchOutOfResources
		case len(l.Params) < want:
			return nil, d.violate(driver.InvalidValue, OpLaunchKernel, "kernel %s takes %d bytes of arguments, but got %d", f.Name, want, len(l.Params))
		}
		return slices.Clone(l.Params), driver.Success
	}
	if len(l.Starts) != len(f.Params) {
		return nil, d.violate(driver.InvalidValue, OpLaunchKernel, "kernel %s takes %d arguments, but got %d", f.Name, len(f.Params), len(l.Starts))
	}
	params := make([]byte, want)
	for i, p := range f.Params {
		if copy(params[p.Offset:][:p.Size], l.Params[l.Starts[i]:]) < p.Size {
			return nil, d.violate(driver.InvalidValue, OpLaunchKernel, "kernel %s takes %d bytes as argument %d, but got fewer", f.Name, p.Size, i)
		}
	}
	return params, driver.Success
}

func (f *function) fits(l *driver.Launch) bool {
	for i := range 3 {
		if l.Grid[i] == 0 || l.Grid[i] > maxGrid[i] || l.Block[i] == 0 || l.Block[i] > maxBlock[i] {
			return false
		}
	}
	return l.Block[0]*l.Block[1]*l.Block[2] <= maxThreads && int64(l.Shared) <= int64(f.maxShared)
}

func (f *function) paramBytes() int {
	if len(f.Params) == 0 {
		return 0
	}
	last := f.Params[len(f.Params)-1]
	return last.Offset + last.Size
}

// pointers lists the arguments that may be addresses. Above 32 bits, addresses are so
// sparse that a number is not mistaken for one.
func (f *function) pointers(params []byte) []driver.Ptr {
	var found []driver.Ptr
	for _, p := range f.Params {
		if p.Size != 8 {
			continue
		}
		if word := binary.LittleEndian.Uint64(params[p.Offset:]); word > math.MaxUint32 {
			found = append(found, driver.Ptr(word))
		}
	}
	return found
}
