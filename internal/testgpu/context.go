package testgpu

import (
	"maps"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/rt"
)

// thread is the driver's state for one OS thread.
type thread struct {
	id         uint64
	contexts   []*device
	mode       driver.CaptureMode
	inCallback bool
}

// thread gives a copy of the caller's state, for saveThread to put back.
func (d *Driver) thread() thread {
	id := rt.Thread()
	if t := d.threads[id]; t != nil {
		return *t
	}
	return thread{id: id}
}

func (d *Driver) saveThread(t thread) {
	if len(t.contexts) == 0 && t.mode == driver.CaptureGlobal && !t.inCallback {
		delete(d.threads, t.id)
		return
	}
	d.threads[t.id] = &t
}

func (t thread) current() *device {
	if len(t.contexts) == 0 {
		return nil
	}
	return t.contexts[len(t.contexts)-1]
}

// admitAnywhere admits a call that usually works with no context current.
func (d *Driver) admitAnywhere(op Op) driver.Result {
	r := d.admit(op)
	if r == driver.Success && d.config.NeedContext && d.thread().current() == nil {
		return driver.InvalidContext
	}
	return r
}

// current admits a call that needs a context, and gives that context's device.
func (d *Driver) current(op Op) (*device, driver.Result) {
	if r := d.admit(op); r != driver.Success {
		return nil, r
	}
	dev := d.thread().current()
	switch {
	case dev == nil:
		return nil, d.violate(driver.InvalidContext, op, "no context is current on this thread")
	case dev.retains == 0:
		return nil, d.violate(driver.ContextIsDestroyed, op, "the current context was released")
	}
	return dev, dev.status
}

// sameDevice refuses a handle or address from a device other than the call's.
func (d *Driver) sameDevice(op Op, what string, has, want *device) driver.Result {
	if has == want {
		return driver.Success
	}
	return d.violate(driver.InvalidHandle, op, "%s of device %d used on device %d", what, has.ordinal, want.ordinal)
}

// PrimaryCtxRetain implements driver.Driver.
func (d *Driver) PrimaryCtxRetain(h driver.Device) (driver.Context, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.device(OpPrimaryCtxRetain, h)
	if r != driver.Success {
		return 0, r
	}
	if dev.status != driver.Success {
		return 0, dev.status
	}
	dev.retains++
	return dev.context, driver.Success
}

// PrimaryCtxRelease implements driver.Driver. The last release waits for the
// device, then frees all that the context owns.
func (d *Driver) PrimaryCtxRelease(h driver.Device) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.device(OpPrimaryCtxRelease, h)
	if r != driver.Success {
		return r
	}
	if dev.retains == 1 {
		dev.settle()
	}
	if dev.retains == 0 {
		return d.violate(driver.InvalidContext, OpPrimaryCtxRelease, "context released more often than retained")
	}
	if dev.retains--; dev.retains == 0 {
		d.destroyContext(dev)
	}
	return driver.Success
}

func (d *Driver) destroyContext(dev *device) {
	dev.flushPrinted()
	forget(d.streams, dev)
	forget(d.events, dev)
	forget(d.modules, dev)
	forget(d.functions, dev)
	forget(d.graphs, dev)
	forget(d.execs, dev)
	clear(dev.defaults)
	maps.DeleteFunc(d.captures, func(c *capture, _ struct{}) bool { return c.dev == dev })
	for _, a := range d.memory.live {
		if a.dev == dev && a.pool == nil {
			d.unmap(a)
		}
	}
}

func forget[H comparable, T interface{ owner() *device }](table map[H]T, dev *device) {
	maps.DeleteFunc(table, func(_ H, v T) bool { return v.owner() == dev })
}

// CtxPushCurrent implements driver.Driver.
func (d *Driver) CtxPushCurrent(c driver.Context) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.admit(OpCtxPushCurrent); r != driver.Success {
		return r
	}
	i := slices.IndexFunc(d.devices, func(dev *device) bool { return dev.context == c })
	if i < 0 {
		return d.violate(driver.InvalidContext, OpCtxPushCurrent, "unknown context %#x", uintptr(c))
	}
	t := d.thread()
	t.contexts = append(t.contexts, d.devices[i])
	d.saveThread(t)
	return driver.Success
}

// CtxPopCurrent implements driver.Driver.
func (d *Driver) CtxPopCurrent() driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.admit(OpCtxPopCurrent); r != driver.Success {
		return r
	}
	t := d.thread()
	if len(t.contexts) == 0 {
		return d.violate(driver.InvalidContext, OpCtxPopCurrent, "nothing was pushed on this thread")
	}
	t.contexts = t.contexts[:len(t.contexts)-1]
	d.saveThread(t)
	return driver.Success
}

// CtxGetCurrent implements driver.Driver.
func (d *Driver) CtxGetCurrent() (driver.Context, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r, dev := d.admit(OpCtxGetCurrent), d.thread().current()
	if r != driver.Success || dev == nil {
		return 0, r
	}
	return dev.context, driver.Success
}

const defaultStack = 1024

// StackLimit implements driver.Driver.
func (d *Driver) StackLimit() (int64, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(OpStackLimit)
	if r != driver.Success {
		return 0, r
	}
	return max(dev.stack, defaultStack), r
}

// SetStackLimit implements driver.Driver. Go functions have no use for the limit.
func (d *Driver) SetStackLimit(bytes int64) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(OpSetStackLimit)
	if r != driver.Success {
		return r
	}
	dev.stack = bytes
	return dev.blockAll()
}

// CtxGetDevice implements driver.Driver.
func (d *Driver) CtxGetDevice() (driver.Device, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(OpCtxGetDevice)
	if dev == nil {
		return 0, r
	}
	return driver.Device(dev.ordinal), driver.Success
}

// ExchangeCaptureMode implements driver.Driver.
func (d *Driver) ExchangeCaptureMode(mode driver.CaptureMode) (driver.CaptureMode, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.admit(OpExchangeCaptureMode); r != driver.Success {
		return 0, r
	}
	if !validMode(mode) {
		return 0, driver.InvalidValue
	}
	t := d.thread()
	t.mode, mode = mode, t.mode
	d.saveThread(t)
	return mode, driver.Success
}

// Dumps implements driver.Driver. No dump is ever written.
func (d *Driver) Dumps() driver.DumpSettings { return d.config.Dumps }
