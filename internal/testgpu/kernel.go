package testgpu

import (
	"fmt"
	"reflect"
	"runtime"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/raw"
)

// Kernel stands in for a kernel's code. It runs once for each launch, and does
// the work of the whole grid. A panic in it is a violation, and a fault.
type Kernel func(*Call)

// Register makes fn the code of every kernel with this name, in modules loaded
// before or after.
func (d *Driver) Register(name string, fn Kernel) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kernels[name] = fn
}

// Call is a running launch. It and the slices got from it are valid until the
// kernel returns.
type Call struct {
	Grid, Block [3]uint32
	Shared      uint32 // bytes of dynamic shared memory
	Team        driver.Team

	stream *stream
	work   *work
	params []byte
	bounds guard.Table // The table is nil unless the launch is guarded.
	lent   []lent
}

// Fail faults the device with code, and does not return.
func (c *Call) Fail(code driver.Result) {
	dev := c.stream.dev
	dev.d.mu.Lock()
	dev.fail(code)
	dev.d.mu.Unlock()
	// Unlike a panic, this cannot be recovered by the kernel.
	runtime.Goexit()
}

// FailCheck does what gpusink.cuh does when a check fails. Argument i is the gpusink::Check.
// With the fatal form it does not return.
func (c *Call) FailCheck(i int, form check.Form, r check.Record) {
	p := c.slotOf(c.checkArg(i))
	check.Write(p, raw.Slice[uint64](c.touch(driver.Ptr(p.Claims), check.SlotClaimBytes)), c.touch(driver.Ptr(p.Records), check.SlotRecordBytes), form, r)
	if form == check.Fatal && c.bounds != nil {
		c.failGuard(guard.Simulated{Kind: guard.Trap})
	} else if form == check.Fatal {
		c.Fail(driver.LaunchFailed)
	}
}

// checkArg takes a gpusink::Check that is declared whole, or as four words.
func (c *Call) checkArg(i int) check.Param {
	if params := c.work.command.kernel.Params; i < 0 || i+3 >= len(params) || params[i].Size == check.ParamBytes {
		return Arg[check.Param](c, i)
	}
	last := Arg[[2]uint32](c, i+3)
	return check.Param{Claims: Arg[uint64](c, i), Records: Arg[uint64](c, i+1), Tag: Arg[uint64](c, i+2), Piece: last[0], Indirect: last[1]}
}

// Done is closed when the device faults or the driver is closed. A kernel that
// waits must then return.
func (c *Call) Done() <-chan struct{} { return c.stream.dev.stopped }

// Arg is the kernel's argument i, counted from 0. T must have its size.
func Arg[T any](c *Call, i int) T {
	mustBePlain[T]()
	params := c.work.command.kernel.Params
	if i < 0 || i >= len(params) {
		panic(fmt.Sprintf("no argument %d: the kernel has %d", i, len(params)))
	}
	var v T
	if params[i].Size != raw.Size[T]() {
		panic(fmt.Sprintf("argument %d has %d bytes, but %T has %d", i, params[i].Size, v, raw.Size[T]()))
	}
	copy(raw.BytesOf(&v), c.params[params[i].Offset:])
	return v
}

// Slice is At for the pointer that is argument i.
func Slice[T any](c *Call, i, n int) []T { return elements[T](c, i, Arg[driver.Ptr](c, i), n) }

// At is the n elements at p, in device or pinned memory. It faults with
// IllegalAddress unless one live allocation holds them all, and with
// MisalignedAddress unless p is aligned for T. In a guarded launch the guard judges first.
func At[T any](c *Call, p driver.Ptr, n int) []T { return elements[T](c, -1, p, n) }

func elements[T any](c *Call, param int, p driver.Ptr, n int) []T {
	mustBePlain[T]()
	alignment := reflect.TypeFor[T]().Align()
	if c.bounds != nil && n != 0 {
		if lent := c.guarded(param, p, int64(n), raw.Size[T](), alignment); lent != nil {
			return raw.Slice[T](lent)
		}
	}
	switch {
	case n == 0:
		return nil
	case n < 0, int64(n) > maxAllocation/int64(raw.Size[T]()):
		c.Fail(driver.IllegalAddress)
	case p%driver.Ptr(alignment) != 0:
		c.Fail(driver.MisalignedAddress)
	}
	return raw.Slice[T](c.touch(p, int64(n)*int64(raw.Size[T]())))
}

// Global is a variable of the kernel's module. It starts as zeros, whatever its
// initializer says.
func Global[T any](c *Call, name string) []T {
	mustBePlain[T]()
	a := c.work.command.kernel.module.globals[name]
	if a == nil {
		panic(fmt.Sprintf("the module has no global %q", name))
	}
	return raw.Slice[T](c.touch(a.base, a.size-a.size%int64(raw.Size[T]())))
}

func mustBePlain[T any]() {
	if err := raw.Check[T](); err != nil {
		panic(err)
	}
}

// touch gives running work its memory, or faults.
func (c *Call) touch(p driver.Ptr, bytes int64) []byte {
	a := c.claim(p, bytes)
	if a == nil {
		c.Fail(driver.IllegalAddress)
	}
	from := int64(p - a.base)
	return a.bytes()[from : from+bytes : from+bytes]
}

func (c *Call) claim(p driver.Ptr, bytes int64) *allocation {
	dev, cmd := c.stream.dev, c.work.command
	d := dev.d
	d.mu.Lock()
	defer d.mu.Unlock()
	a, freed := d.memory.find(p)
	switch {
	case dev.fault != driver.Success:
		return nil
	case freed, a != nil && a.freedAt != 0 && a.freedAt < c.work.serial:
		d.violate(driver.Success, cmd.op, "use after free of %#x by %s", p, cmd.describe())
		return nil
	case a == nil, !a.holds(p, bytes):
		return nil
	case a.kind != pinnedMemory && d.sameDevice(cmd.op, "memory", a.dev, dev) != driver.Success:
		return nil
	case a.early:
		d.violate(driver.Success, cmd.op, "%s uses %#x before its allocation on another stream has run", cmd.describe(), p)
	}
	c.work.use(a)
	return a
}
