package testgpu

import (
	"errors"
	"os"
	"time"

	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/coredump/dumpfile"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// With dumps on, a fault stops the device only while its dump is written. The work behind it then
// runs and succeeds, and the fault is reported a little later. After a store that is its kernel's
// last act, the kernel and the events behind it succeed even before the dump.

const (
	dumpsSince = 12050
	// A real dump is several times what a pipe holds, so its writer has to wait for the reader.
	dumpPadding = 200 << 10
	// These are a fraction of what hardware takes.
	dumpsAfter, resumesFor = 5 * time.Millisecond, 20 * time.Millisecond
)

// PrimaryCtxActive implements driver.Driver.
func (d *Driver) PrimaryCtxActive(h driver.Device) (bool, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.device(OpPrimaryCtxActive, h)
	return r == driver.Success && dev.retains > 0, r
}

// Dumps implements driver.Driver.
func (d *Driver) Dumps(ofContext bool) driver.DumpSettings {
	d.mu.Lock()
	defer d.mu.Unlock()
	if dev := d.thread().current(); ofContext && dev != nil {
		return dev.dumps
	}
	return d.dumps
}

// SetDumps implements driver.Driver. An empty name turns dumps off again.
func (d *Driver) SetDumps(file string) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.config.Version < dumpsSince {
		return driver.NotSupported
	}
	d.dumps = driver.DumpSettings{On: file != "", Resumes: true, File: file}
	return driver.Success
}

// placeOf puts two GPUs on each bus, since those of a virtual machine can share one.
func placeOf(ordinal int) coredump.Device {
	return coredump.Device{Ordinal: ordinal, PCIBus: uint32(ordinal / 2), PCIDevice: uint32(ordinal % 2)}
}

// LastAct says that the kernel's next access is a store, and the last thing that it does.
func (c *Call) LastAct() { c.lastAct = true }

// Succeeded is LastAct for a warp whose slot is taken before the fault is noticed. The dump
// then has a launch of the same kernel with these parameters.
func (c *Call) Succeeded(params []byte) { c.lastAct, c.successor = true, params }

var exceptions = map[driver.Result]coredump.Exception{
	driver.IllegalAddress: coredump.IllegalAddress, driver.MisalignedAddress: coredump.MisalignedAddress,
	driver.Assert: coredump.Assert, driver.LaunchFailed: coredump.Trap,
}

// dumpLocked starts a dump of the running kernel's fault, and reports false if there is to be none.
func (c *Call) dumpLocked(code driver.Result) bool {
	dev, k := c.stream.dev, c.work.command.kernel
	if !dev.dumps.On || !dev.dumps.Resumes || k == nil || exceptions[code] == 0 || dev.fault != driver.Success {
		return false
	}
	c.work.dumped = true
	if dev.dumped { // The first fault is on its way.
		dev.awaitDump()
		return true
	}
	dim := func(d [3]uint32) coredump.Dim { return coredump.Dim{X: d[0], Y: d[1], Z: d[2]} }
	fault := dumpfile.Fault{
		Exception: exceptions[code], Device: placeOf(dev.ordinal),
		Kernel: k.Name, Grid: dim(c.Grid), Block: dim(c.Block), Params: c.params, Layout: k.Params,
		Store: c.lastAct, Padding: dumpPadding,
	}
	ended := c.lastAct && code == driver.IllegalAddress
	if fault.Ended = ended; c.successor != nil {
		fault.Ended, fault.Params = false, c.successor
	}
	if code == driver.Assert {
		code = driver.LaunchFailed
	}
	dev.dumped, dev.dumping = true, true
	dev.d.workers.Go(func() { dev.dump(dumpfile.Bytes(fault), code) })
	if !ended {
		dev.awaitDump()
	}
	return true
}

func (dev *device) awaitDump() {
	for dev.dumping {
		dev.d.changed.Wait()
	}
}

func (dev *device) dump(data []byte, code driver.Result) {
	d := dev.d
	time.Sleep(dumpsAfter)
	file, err := os.OpenFile(dev.dumps.File, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = file.Write(data)
		err = errors.Join(err, file.Close())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.violate(driver.Success, OpSetDumps, "the dump was not written: %v", err)
	}
	dev.dumping = false
	d.changed.Broadcast()
	d.mu.Unlock()
	time.Sleep(resumesFor)
	d.mu.Lock()
	for dev.holds > 0 && !d.closed { // HoldReport makes the false success last.
		d.changed.Wait()
	}
	dev.fail(code)
}
