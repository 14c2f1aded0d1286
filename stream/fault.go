package stream

import (
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
)

// outcome is an error from foreign code, taken apart without the lock. Both parts are nil
// if the code succeeded.
type outcome struct {
	fatal error // The fatal cause kills the device.
	own   error // The rest has to be delivered whether or not the device dies.
}

func (o outcome) failed() bool { return o.fatal != nil || o.own != nil }

// split takes an error apart, into its fatal part and the rest. The error must have been through report.Safe.
func (d *Device) split(err error) outcome {
	if err == nil {
		return outcome{}
	}
	o := outcome{own: err}
	if failed := report.Call(func() error {
		if d.isFatal(err) {
			o = outcome{fatal: d.fatalCause(err), own: report.Without(err, d.isFatal)}
			d.inquire(o.fatal)
		}
		return nil
	}); failed != nil {
		o.own = report.Errorf("%w (Config.Fatal could not judge this: %w)", err, failed)
	}
	return o
}

func (d *Device) isFatal(err error) bool {
	if err == nil {
		return false
	}
	// Another device's death is an ordinary failure here, whatever Config.Fatal makes of its cause.
	if _, poisoned := err.(*PoisonedError); poisoned { //nolint:errorlint // This goes one level at a time.
		return err == d.fatal.Err() //nolint:errorlint // A device has only one.
	}
	if errors.As(err, new(*PoisonedError)) {
		return slices.ContainsFunc(report.Causes(err), d.isFatal)
	}
	return d.config.Fatal != nil && d.config.Fatal(err)
}

// fatalCause drops the context around a fault, since the call that saw it first did not cause it.
func (d *Device) fatalCause(err error) error {
	causes := report.Causes(err)
	if i := slices.IndexFunc(causes, d.isFatal); i >= 0 {
		return d.fatalCause(causes[i])
	}
	return err
}

// Check is for an error that has a caller. If err is fatal, Check poisons the
// device and returns its [*PoisonedError], joined to any other failure that err
// held. Otherwise it returns err.
func (d *Device) Check(err error) error {
	if !d.valid() {
		return err
	}
	o := d.split(report.Safe(err))
	if o.fatal == nil {
		return o.own
	}
	d.poison(o.fatal)
	if o.own == nil {
		return d.fatal.Err()
	}
	return report.Join([]error{d.fatal.Err(), o.own})
}

// Record takes a failure with no owner, for the next synchronization point or
// the handler. A fatal error poisons the device instead, and its echoes are
// dropped. Record never waits for the device, so it is safe in a finalizer and
// on a driver's thread.
func (d *Device) Record(err error) {
	if !d.valid() {
		return
	}
	o := d.split(report.Safe(err))
	if o.fatal != nil {
		d.poison(o.fatal)
	}
	// It takes no lock, since its caller may be a finalizer, a driver's thread or a resource's Release.
	d.errs.Record(o.own)
	if o.own != nil && d.config.Handler != nil && !d.handler.due.Swap(true) {
		go func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.handler.wakeLocked()
		}()
	}
}

func (d *Device) poison(cause error) {
	if d.fatal.Err() == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.poisonLocked(cause)
	}
}

// poisonLocked keeps the first fatal error with its suspects, and ends every wait for
// work. With a nil cause it does nothing.
func (d *Device) poisonLocked(cause error) {
	if cause == nil || d.dead != nil {
		return
	}
	streams := d.sortedStreamsLocked()
	all := suspectsLocked(streams, cause)
	d.dead = d.fatalErrorLocked(cause, all)
	d.fatal.Set(d.dead)
	for i, s := range streams {
		var suspect *entry
		state, by := door.State{Err: d.dead, Fatal: d.dead, Suspect: !d.dead.blame}, place{work: s.journal.Retired + 1}
		if first := all[i].first; first != 0 && all[i].fit == d.dead.fit { // Otherwise other work has been tied to the fault.
			by.work, suspect = first, s.journal.atLocked(first)
			// A copy is no suspect beside another stream's launch.
			state.Suspect = suspect.launch != 0 || len(d.dead.Suspects) == 0 || d.dead.Suspects[0].Launch == 0
		}
		if s.journal.len() > 0 {
			by.scope = s.journal.atLocked(by.work).scope
		}
		s.rank.hearLocked(state, by)
		s.traceLocked(d.config.Trace.Poisoned, suspect, by.scope, d.dead)
	}
	for _, s := range streams {
		s.polls.lastMove = time.Now()
		if d.config.FatalStops {
			s.journal.endLocked(s.journal.issued)
		}
		s.journal.retireLocked()
		s.wakeAllLocked()
	}
	d.poller.nudge()
}

// isDeadLocked reports whether err is the device's own PoisonedError, with nothing around it.
func (d *Device) isDeadLocked(err error) bool {
	return d.dead != nil && err == error(d.dead) //nolint:errorlint // A device has only one.
}
