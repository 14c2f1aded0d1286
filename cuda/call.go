package cuda

import (
	"context"
	"errors"
	"runtime"

	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/site"
	"github.com/gpusink/gpusink/internal/wait"
)

// call is a user's call that does its work now, for its error.
type call struct {
	op, label string
	pc        uintptr
}

// call must be called straight from the exported function.
func (dev *Device) call(op string, s settings) call {
	c := call{op: op, label: s.label}
	if !dev.valid() || dev.d.blame {
		c.pc = site.Caller(2 + s.skip)
	}
	return c
}

// fail says which call failed. The fatal error is returned as it is: it names its
// own cause, and this call is not that.
func (c call) fail(err error) error {
	if _, poisoned := err.(*PoisonedError); poisoned || err == nil { //nolint:errorlint // only the bare one
		return err
	}
	return &Error{Op: report.Named(c.op, c.label), Site: site.Line(c.pc), Err: err}
}

// now runs fn with the device held and its context bound.
func (dev *Device) now(c call, fn func(*device) error) error {
	return dev.holding(c, func(d *device) error { return d.bound(func() error { return fn(d) }) })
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
	if err := d.core.Usable(); err != nil { // always so if root has ended
		return c.fail(err)
	}
	return c.fail(d.core.Check(fn(d)))
}

// scope runs a user's function that holds the device. The device's last release waits for
// it, so a Shutdown from inside it is refused.
func (d *device) scope(fn func() error) error {
	jobs := wait.JobsOf(d.last)
	defer jobs.Stop(jobs.Enter())
	return report.Call(fn)
}

// blocking runs fn, which may wait for the GPU inside the driver, so that the wait
// can be given up. One runs at a time, so abandoned waits do not pile up threads.
// If the caller has gone by the time fn ends, orphaned gets fn's error instead.
// The caller holds the device.
func (d *device) blocking(ctx context.Context, fn func() error, orphaned func(error)) error {
	timeout := func() error { return &TimeoutError{For: "the device's running work", Err: ctx.Err()} }
	if ctx.Err() != nil {
		return timeout()
	}
	select {
	case d.slow <- struct{}{}:
	case <-ctx.Done():
		return timeout()
	}
	if !d.root.Retain() {
		<-d.slow
		return d.core.Usable()
	}
	result, gone := make(chan error), make(chan struct{})
	defer close(gone)
	go func() {
		defer d.root.Release()
		err := d.bound(fn)
		<-d.slow
		select {
		case result <- err:
		case <-gone:
			orphaned(err)
		}
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return timeout()
	}
}

// check turns a result into an error. It poisons nothing: package stream does that
// when the error reaches it, once it knows which work is suspect.
func (d *device) check(call string, r driver.Result) error {
	if r == driver.Success {
		return nil
	}
	severity := r.Severity()
	return d.failure(call, r, severity == driver.Fatal || severity == driver.Doubtful && d.failsAgain())
}

func (d *device) failure(call string, r driver.Result, fatal bool) error {
	err := &DriverError{Code: int(r), Call: call, reason: d.loggedReason(call, r)}
	switch {
	case fatal:
		err.fatalTo = d.id
	case r == driver.OutOfMemory:
		return &OutOfMemoryError{Device: d.ordinal, Err: err}
	case r == driver.NotSupported:
		return &UnsupportedError{Feature: call, Err: err}
	}
	return err
}

func (d *device) isFatal(err error) bool {
	var e *DriverError
	return errors.As(err, &e) && e.fatalTo == d.id
}

// failsAgain makes a second, harmless call.
func (d *device) failsAgain() bool {
	if d.memory.service == 0 {
		return false
	}
	var r driver.Result
	err := d.bound(func() error { r = d.drv.StreamQuery(d.memory.service); return nil })
	return err != nil || r != driver.Success && r != driver.NotReady
}

// probe runs on a relaxed thread.
func (d *device) probe() error {
	_, err := d.idle(d.memory.service)
	return err
}
