package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/sink"
)

// Config describes a device. The zero value will do for one that cannot die.
type Config struct {
	// Name stands for the device in errors; default "the device".
	Name string

	// Fatal reports whether err means that the device is dead for good. It sees
	// every failure, perhaps wrapped, so use [errors.Is] or [errors.As]. It must
	// not wait or call the driver.
	Fatal func(err error) bool
	// Remedy is the last line of a [PoisonedError].
	Remedy string
	// Probe makes a harmless call that fails if the device is dead. With it, a
	// Sync that has nothing to wait for still notices other code's fault.
	Probe func() error

	// Bind prepares the OS thread for the backend, say by making a context current, and
	// returns a function that undoes it, or nil. The goroutine is locked to the
	// thread meanwhile. Calls may nest.
	Bind func() (unbind func(), err error)

	// Handler, if set, gets the failures with no owner, one at a time on a goroutine
	// of its own, and no Sync returns them. If it panics, the panic and the failure
	// come back from the device's Sync.
	Handler func(error)

	// NoBlame turns off call sites and suspects, as GPUSINK_BLAME=off does.
	NoBlame bool
}

const deviceSinkCapacity = 256

// Device is a set of streams that die together. It holds their fatal error and
// the failures with no owner. It is safe for concurrent use, and has goroutines
// only while work is unfinished.
type Device struct {
	config Config
	blame  bool
	fatal  sink.Latch // set under mu, to a *PoisonedError
	errs   *sink.Sink // failures with no owner

	// mu guards the rest, and all state of the device's streams and data. It is
	// never held across a call to a backend that could wait, or to user code.
	mu         sync.Mutex
	dead       *PoisonedError
	closed     bool
	streams    map[*core]struct{} // until torn down and drained
	made       uint64             // streams ever made
	clock      uint64             // orders submissions across streams
	sources    []*source          // replaced, never changed in place
	managed    []Releaser
	background int        // calls of busy with no idle yet
	quiet      wait.Cond  // broadcast when one of those, the handler or the watcher ends
	gone       sink.Stats // what forgotten streams' sinks no longer account for
	unfinished int        // the sum of the journals' lengths
	abandoned  int
	handler    handler
	watcher    watcher
	teardowns  teardowns
}

// NewDevice returns a device with no streams. It fails if GPUSINK_BLAME has a
// value other than on or off.
func NewDevice(c Config) (*Device, error) {
	blame, err := blameFromEnvironment()
	if err != nil {
		return nil, err
	}
	c.Name = cmp.Or(c.Name, "the device")
	d := &Device{config: c, blame: blame && !c.NoBlame, errs: sink.New(deviceSinkCapacity), streams: map[*core]struct{}{}}
	d.watcher.wake = make(chan struct{}, 1)
	return d, nil
}

func (d *Device) valid() bool { return d != nil && d.errs != nil }

// Blames reports whether call sites and suspects are kept.
func (d *Device) Blames() bool { return d.valid() && d.blame }

// Err returns the device's [*PoisonedError], or nil. It consumes nothing.
func (d *Device) Err() error {
	if !d.valid() {
		return errNilDevice
	}
	return d.fatal.Err()
}

// Usable returns nil if the device takes work, and otherwise its [*PoisonedError]
// or, once Shutdown has been called, a [*ClosedError].
func (d *Device) Usable() error {
	if !d.valid() {
		return errNilDevice
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.unusable()
}

// Poisoned returns a channel that is closed when the device is poisoned.
func (d *Device) Poisoned() <-chan struct{} {
	if !d.valid() {
		return nil
	}
	return d.fatal.Done()
}

// Check is for an error that has a caller. If err is fatal, Check poisons the
// device and returns its [*PoisonedError]; otherwise it returns err.
func (d *Device) Check(err error) error {
	if !d.valid() || !d.isFatal(err) {
		return err
	}
	if dead := d.fatal.Err(); dead != nil {
		return dead
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.poison(err)
}

// Record takes a failure with no owner, for the next synchronization point or
// the handler. A fatal error poisons the device instead, and its echoes are
// dropped. Record never waits for the device, so it is safe in a finalizer and
// on a driver's thread.
func (d *Device) Record(err error) {
	switch {
	case err == nil || !d.valid():
	case d.isFatal(err):
		_ = d.Check(err) // kept by the latch
	case d.config.Handler == nil:
		d.errs.Record(err)
	default:
		d.mu.Lock()
		defer d.mu.Unlock()
		d.orphan(err)
	}
}

func (d *Device) isFatal(err error) bool {
	if err == nil {
		return false
	}
	var poisoned *PoisonedError
	if errors.As(err, &poisoned) {
		return error(poisoned) == d.fatal.Err() //nolint:errorlint // another device's death is an ordinary failure here
	}
	return d.config.Fatal != nil && d.config.Fatal(err)
}

// poison keeps the first fatal error with its suspects, and then ends all work,
// since a dead device finishes none.
func (d *Device) poison(err error) *PoisonedError {
	if d.dead != nil {
		return d.dead
	}
	// Whichever call saw the fault first is not its cause, so drop that context.
	for inner := errors.Unwrap(err); d.isFatal(inner); inner = errors.Unwrap(err) {
		err = inner
	}
	dead := &PoisonedError{Device: d.config.Name, Err: err, blame: d.blame, remedy: d.config.Remedy}
	if d.blame {
		d.accuse(dead)
	}
	d.dead = dead
	d.fatal.Set(dead)
	for s := range d.streams {
		s.retire(s.issued)
		s.wakeAll()
	}
	d.watcher.nudge()
	return dead
}

// call runs fn, which may wait or panic, without the lock. A fatal error
// poisons the device and comes back as its PoisonedError.
func (d *Device) call(fn func() error) error {
	var err error
	d.unlocked(func() { err = report.Call(fn) })
	if d.isFatal(err) {
		return d.poison(err)
	}
	return err
}

func (d *Device) unlocked(fn func()) {
	d.mu.Unlock()
	defer d.mu.Lock()
	fn()
}

// bound runs fn, with the lock held, on a thread that Config.Bind has prepared.
func (d *Device) bound(fn func()) error {
	if d.config.Bind == nil {
		fn()
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var unbind func()
	if err := d.call(func() (err error) { unbind, err = d.config.Bind(); return err }); err != nil {
		return err
	}
	if unbind != nil {
		defer d.unlocked(func() { d.restore(unbind) })
	}
	fn()
	return nil
}

// restore undoes Config.Bind. It runs without the lock.
func (d *Device) restore(unbind func()) {
	if unbind == nil {
		return
	}
	if err := report.Call(func() error { unbind(); return nil }); err != nil {
		d.Record(report.Errorf("restore the thread: %w", err))
	}
}

// callBound is call under bound.
func (d *Device) callBound(fn func() error) (err error) {
	if failed := d.bound(func() { err = d.call(fn) }); failed != nil {
		return failed
	}
	return err
}

// busy makes Shutdown wait, before it releases anything, until idle is called.
func (d *Device) busy() { d.background++ }

func (d *Device) idle() {
	d.background--
	d.quiet.Broadcast()
}

// mostAtOnce bounds each kind of background call that any number of streams may need
// at the same moment, since a call holds a thread.
const mostAtOnce = 8

// spawn runs fn, with the lock held, on a goroutine that Shutdown waits for.
func (d *Device) spawn(fn func()) {
	d.busy()
	go func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		defer d.idle()
		fn()
	}()
}

func (d *Device) sortedStreams() []*core {
	return slices.SortedFunc(maps.Keys(d.streams), func(a, b *core) int { return cmp.Compare(a.id, b.id) })
}

// Releaser is a set of resources that belong to a device. A *finalizer.Queue is one.
type Releaser interface {
	// Flush waits for the releases that are due.
	Flush(context.Context) error
	// Shutdown releases everything and waits.
	Shutdown(context.Context) error
}

// Manage makes the device's Sync flush r, and its Shutdown shut r down, after
// the work has ended and before the drain. Releasers go in the order added.
func (d *Device) Manage(r Releaser) {
	if !d.valid() || r == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.managed = append(slices.Clip(d.managed), r)
}

// Stats is a snapshot of a device's counters.
type Stats struct {
	// Errors sums the sinks of the device and of every stream it has had. The
	// fatal error is in none of them.
	Errors sink.Stats

	Unfinished  int   // pieces of work not yet seen to end
	Callbacks   int   // queued or running
	StagedBytes int64 // held for unfinished reads and writes
	Abandoned   int   // pieces of work whose end could not be found out; what they hold is leaked
}

// Stats reads the counters without consuming anything.
func (d *Device) Stats() Stats {
	if !d.valid() {
		return Stats{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	st := Stats{Errors: sum(sum(d.gone, d.errs.Stats()), d.handler.failed.Stats()), Unfinished: d.unfinished, Abandoned: d.abandoned}
	for s := range d.streams {
		if !s.bequeathed {
			st.Errors = sum(st.Errors, s.errs.Stats())
		}
		st.Callbacks += int(s.callbacks.queued - s.callbacks.finished)
		st.StagedBytes += s.staged
	}
	return st
}

func sum(a, b sink.Stats) sink.Stats {
	return sink.Stats{Recorded: a.Recorded + b.Recorded, Delivered: a.Delivered + b.Delivered, Dropped: a.Dropped + b.Dropped}
}
