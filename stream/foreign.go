package stream

import (
	"runtime"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
)

// Foreign code is a backend's or a user's. It may block, panic, end its goroutine or call
// back in. So it runs without the lock, and its callers restore their state with defer.

// guardUnlocks runs foreign code without the lock, and poisons the device if that fails fatally. It then calls
// done with the lock, even if the goroutine is exiting. It does not return in that case.
func (d *Device) guardUnlocks(fn func() error, done func(o outcome, exiting bool)) {
	var o outcome
	exiting := true
	d.mu.Unlock()
	defer func() {
		if exiting {
			o.own = report.Panic(nil)
		}
		wait.Lock(&d.mu)
		d.poisonLocked(o.fatal)
		done(o, exiting)
	}()
	o = d.split(report.Call(fn))
	exiting = false
}

// callUnlocks runs a backend's code. A fatal error comes back as the device's
// PoisonedError. What cannot be returned is recorded as having no owner.
func (d *Device) callUnlocks(fn func() error) (err error) {
	d.guardUnlocks(fn, func(o outcome, exiting bool) {
		err = o.own
		if o.fatal != nil {
			err = d.dead
		}
		if o.own != nil && (exiting || o.fatal != nil) {
			d.recordUnownedLocked(o.own)
		}
	})
	return err
}

// runUnlocks runs our own code without the lock.
func (d *Device) runUnlocks(fn func()) {
	d.mu.Unlock()
	defer wait.Lock(&d.mu)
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
		defer d.runUnlocks(func() {
			if err := report.Call(func() error { unbind(); return nil }); err != nil {
				d.Record(report.Errorf("restore the thread: %w", err))
			}
		})
	}
	fn()
	return nil
}

// callBoundUnlocks is callUnlocks on a thread that Config.Bind has prepared.
func (d *Device) callBoundUnlocks(fn func() error) (err error) {
	if failed := d.boundUnlocks(func() { err = d.callUnlocks(fn) }); failed != nil {
		return failed
	}
	return err
}

// background is what Shutdown waits for before it releases anything. Device.mu guards it.
type background struct {
	count   int       // So many calls and goroutines are in progress or due, and backends are yet to be closed.
	quiet   wait.Cond // quiet is broadcast when one of them ends.
	holding wait.Jobs // The holding goroutines are in such a call, or in an Access.
	asking  wait.Jobs // The asking goroutines are in a round of sources.
}

// holdLocked makes Shutdown wait until letGoLocked is called.
func (b *background) holdLocked() (ticket uint64) {
	b.count++
	return b.holding.Enter()
}

func (b *background) letGoLocked(ticket uint64) {
	b.holding.Stop(ticket)
	b.doneLocked()
}

func (b *background) doneLocked() {
	b.count--
	b.quiet.Broadcast()
}

// spawnLocked runs fn, with the lock held, on a goroutine that Shutdown waits for.
func (d *Device) spawnLocked(fn func()) {
	d.background.count++
	go func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		defer d.background.letGoLocked(d.background.holding.Enter())
		fn()
	}()
}
