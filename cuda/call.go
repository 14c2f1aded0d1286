package cuda

import (
	"errors"
	"runtime"

	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

// call describes a user's call that does its work now, so that its error can name it.
type call struct {
	op, label string
	pc        uintptr
}

// call must be called straight from the exported function, since it counts frames to find the user's line.
func (dev *Device) call(op string, s settings) call {
	c := call{op: op, label: s.label}
	if !dev.valid() || dev.d.blame {
		c.pc = rt.Caller(2 + s.skip)
	}
	return c
}

// fail says which call failed. The fatal error is returned as it is: it names its
// own cause, and this call is not that.
func (c call) fail(err error) error {
	if _, poisoned := err.(*PoisonedError); poisoned || err == nil { //nolint:errorlint // Only the bare one is meant.
		return err
	}
	return &Error{Op: report.Named(c.op, c.label), Site: rt.Line(c.pc), Err: err}
}

// now runs fn with the device held and its context bound.
func (dev *Device) now(c call, fn func(*device) error) error {
	return dev.holding(c, func(d *device) error { return d.cu.Bound(func() error { return fn(d) }) })
}

// holding runs fn if the device is usable, and keeps it from being released meanwhile.
func (dev *Device) holding(c call, fn func(*device) error) error {
	if !dev.valid() {
		return c.fail(isNil("device"))
	}
	d := dev.d
	held := d.root.Retain()
	runtime.KeepAlive(dev)
	if held {
		defer d.root.Release()
	}
	if err := d.inner.Usable(); err != nil { // It always fails once root has been released.
		return c.fail(err)
	}
	return c.fail(d.inner.Check(fn(d)))
}

// scope runs a user's function that holds the device. The device's last release waits for
// it, so a Shutdown from inside it is refused.
func (d *device) scope(fn func() error) error {
	jobs := wait.JobsOf(d.last)
	defer jobs.Stop(jobs.Enter())
	return report.Call(fn)
}

// newError gives the driver's refusals their public types.
func (d *device) newError(f cucall.Failure) error {
	err := &DriverError{Code: int(f.Result), Call: f.Call, reason: f.Reason}
	switch {
	case f.Fatal:
		err.fatalTo = d.id
	case f.Result == driver.OutOfMemory:
		return &OutOfMemoryError{Device: d.ordinal, Err: err}
	case f.Result == driver.NotSupported:
		return &UnsupportedError{Feature: f.Call, Err: err}
	}
	return err
}

func (d *device) isFatal(err error) bool {
	var e *DriverError
	return errors.As(err, &e) && e.fatalTo == d.id
}
