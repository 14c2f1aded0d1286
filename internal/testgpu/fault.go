package testgpu

import (
	"cmp"
	"sync"
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Fault poisons a device as a kernel of other code in the process would. Unless
// ReportDelay or HoldReport puts it off, it is reported when Fault returns.
func (d *Driver) Fault(ordinal int, code driver.Result) {
	dev := d.devices[ordinal]
	d.mu.Lock()
	defer d.mu.Unlock()
	dev.fail(code)
	dev.awaitReport()
}

// Faulted is closed once the device has faulted, reported or not.
func (d *Driver) Faulted(ordinal int) <-chan struct{} { return d.devices[ordinal].faulted }

// HoldReport keeps the device's fault from being reported until report is
// called, which also cuts short what is left of ReportDelay. It is idempotent.
func (d *Driver) HoldReport(ordinal int) (report func()) {
	dev := d.devices[ordinal]
	d.mu.Lock()
	defer d.mu.Unlock()
	dev.holds++
	return sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		dev.holds--
		d.changed.Broadcast()
		dev.cancelDelay()
		dev.report()
		dev.awaitReport()
	})
}

// stop ends all progress on the device. It is false if something else already has.
func (dev *device) stop(code driver.Result) bool {
	if dev.fault != driver.Success {
		return false
	}
	dev.fault = code
	close(dev.stopped)
	dev.d.changed.Broadcast()
	return true
}

func (dev *device) fail(code driver.Result) {
	if !dev.stop(cmp.Or(code, driver.LaunchFailed)) {
		return
	}
	close(dev.faulted)
	if d := dev.d; d.config.ReportDelay > 0 {
		dev.delay = time.AfterFunc(d.config.ReportDelay, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			dev.delay = nil
			dev.report()
		})
	}
	dev.report()
}

func (dev *device) cancelDelay() {
	if dev.delay != nil {
		dev.delay.Stop()
		dev.delay = nil
	}
}

// stalled is true between a fault and its report.
func (dev *device) stalled() bool { return dev.fault != dev.status }

// withheld is true of a fault whose report is being put off.
func (dev *device) withheld() bool {
	return dev.stalled() && !dev.d.closed && (dev.holds > 0 || dev.delay != nil)
}

// report makes a fault known, if it is due. It lets running transfers end first,
// since whoever learns of a fault may take it that the device writes no more.
func (dev *device) report() {
	if !dev.stalled() || dev.withheld() || dev.transfers > 0 {
		return
	}
	dev.status = dev.fault
	for s := range dev.busy {
		s.abort()
	}
	dev.d.changed.Broadcast()
}

func (dev *device) awaitReport() {
	for dev.stalled() && !dev.withheld() {
		dev.d.changed.Wait()
	}
}
