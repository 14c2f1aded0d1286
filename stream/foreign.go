package stream

import (
	"runtime"

	"github.com/gpusink/gpusink/internal/report"
)

// Foreign code is a backend's or a user's. It may block, panic, end its goroutine or call
// back in. So it runs without the lock, and its callers restore their state with defer.

// try runs foreign code, and sorts its error or its panic.
func (d *Device) try(fn func() error) outcome { return d.sort(report.Call(fn)) }

// guardUnlocks runs foreign code without the lock, and then calls done with the lock, even
// if the goroutine is ending. It does not return in that case.
func (d *Device) guardUnlocks(fn func() error, done func(outcome)) {
	var o outcome
	returned := false
	d.mu.Unlock()
	defer func() {
		if !returned {
			o = outcome{own: report.Panic(nil)}
		}
		d.mu.Lock()
		done(o)
	}()
	o = d.try(fn)
	returned = true
}

// callUnlocks runs a backend's code. A fatal error poisons the device and comes back as
// its PoisonedError. What cannot be returned is recorded as having no owner.
func (d *Device) callUnlocks(fn func() error) error {
	var result outcome
	returned := false
	defer func() {
		if result.own != nil && (!returned || result.fatal != nil) {
			d.recordUnownedLocked(result.own)
		}
	}()
	d.guardUnlocks(fn, func(o outcome) { result = o })
	returned = true
	if result.fatal != nil {
		d.poisonLocked(result.fatal)
		return d.dead
	}
	return result.own
}

// runUnlocks runs our own code without the lock.
func (d *Device) runUnlocks(fn func()) {
	d.mu.Unlock()
	defer d.mu.Lock()
	fn()
}

// boundUnlocks runs fn, with the lock held, on a thread that Config.Bind has prepared.
func (d *Device) boundUnlocks(fn func()) error {
	if d.config.Bind == nil {
		fn()
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var unbind func()
	if err := d.callUnlocks(func() (err error) { unbind, err = d.config.Bind(); return err }); err != nil {
		return err
	}
	if unbind != nil {
		defer d.runUnlocks(func() { d.restore(unbind) })
	}
	fn()
	return nil
}

// bind calls Config.Bind, if there is one, for a goroutine that is locked to its thread.
func (d *Device) bind() (unbind func(), o outcome) {
	if d.config.Bind != nil {
		o = d.try(func() (err error) { unbind, err = d.config.Bind(); return err })
	}
	return unbind, o
}

// restore undoes Config.Bind.
func (d *Device) restore(unbind func()) {
	if unbind == nil {
		return
	}
	if err := report.Call(func() error { unbind(); return nil }); err != nil {
		d.Record(report.Errorf("restore the thread: %w", err))
	}
}

// callBoundUnlocks is callUnlocks on a thread that Config.Bind has prepared.
func (d *Device) callBoundUnlocks(fn func() error) (err error) {
	if failed := d.boundUnlocks(func() { err = d.callUnlocks(fn) }); failed != nil {
		return failed
	}
	return err
}

// holdLocked makes Shutdown wait, before it releases anything, until letGoLocked is called.
func (d *Device) holdLocked() (ticket uint64) {
	d.background++
	return d.holding.Enter()
}

func (d *Device) letGoLocked(ticket uint64) {
	d.holding.Stop(ticket)
	d.background--
	d.quiet.Broadcast()
}

// mostAtOnce bounds each kind of background call that any number of streams may need
// at the same moment, since a call holds a thread.
const mostAtOnce = 8

// spawnLocked runs fn, with the lock held, on a goroutine that Shutdown waits for.
func (d *Device) spawnLocked(fn func()) {
	d.background++
	go func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		defer d.letGoLocked(d.holding.Enter())
		fn()
	}()
}
