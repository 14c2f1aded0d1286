package stream

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/sink"
)

// Config describes a device. The zero value will do for one that cannot die.
type Config struct {
	// Name stands for the device in errors. The default is "the device".
	Name string

	// Fatal reports whether err means that the device is dead for good. It sees
	// every failure, perhaps wrapped, so use [errors.Is] or [errors.As]. It must
	// not wait or call the driver.
	Fatal func(err error) bool
	// FatalStops promises that after a fatal error the device runs no more work, so all
	// that its work holds is released at once. Otherwise what work holds is kept until its
	// marker is reached, and is leaked if the marker fails or the queue stalls for 2 s.
	FatalStops bool
	// Remedy ends the text of a [PoisonedError].
	Remedy string
	// Fate, if set, joins the device to others that die with it.
	Fate *Fate
	// Probe makes a harmless call that fails if the device is dead. With it, a
	// Sync that has nothing to wait for still notices other code's fault.
	Probe func() error

	// Sticky promises that once work has failed, nothing behind it looks finished and good:
	// no later marker, no stamp and no Idle, in its queue or in one that waits for it. CUDA
	// is like that. One answer then vouches for all earlier work, which saves most polls.
	Sticky bool

	// Bind prepares the OS thread for the backend, say by making a context current, and
	// returns a function that undoes it, or nil. The goroutine is locked to the
	// thread meanwhile. Calls may nest.
	Bind func() (unbind func(), err error)

	// Handler, if set, gets the failures with no owner, one at a time on a goroutine
	// of its own, and no Sync returns them. If it panics, the panic and the failure
	// come back from the device's Sync.
	Handler func(error)
	// Trace is told of the work on every stream.
	Trace Trace

	// NoBlame turns off call sites and suspects, as GPUSINK_BLAME=off does.
	NoBlame bool
}

const deviceSinkCapacity = 256

// Device is a set of streams that die together. It holds their fatal error and
// the failures with no owner. It is safe for concurrent use, and has goroutines
// only while work is unfinished.
type Device struct {
	// The first fields never change, or need no lock.
	config  Config
	blame   bool
	fatal   sink.Latch                 // fatal repeats dead, for readers that take no lock.
	errs    *sink.Sink                 // errs holds the failures with no owner.
	closing chan struct{}              // A teardown with no caller holds the one place in closing, since each can hold a thread.
	inquiry atomic.Pointer[[]suspects] // The inquiry is of the devices that share this one's fate, just before it is poisoned.

	// mu guards the rest, and all of the device's streams and data. dead and closed are set once, for good.
	mu         sync.Mutex
	dead       *PoisonedError
	closed     bool
	clock      uint64 // The clock orders submissions across streams.
	unfinished int    // The journals have so many entries in all.
	staged     int64
	retiring   retiring
	poller     poller

	streams  map[*streamState]struct{} // A stream stays until it is torn down and drained.
	made     uint64                    // So many streams have ever been made.
	watching map[*streamState]struct{} // The watching streams have sources.
	managed  []Releaser

	streamErrors sink.Stats // streamErrors sums the sinks of all streams, past and present.
	abandoned    int
	canceled     uint64

	background background
	callbacks  deviceCallbacks
	handler    handler
	tracer     tracer
}

// NewDevice returns a device with no streams. It fails if GPUSINK_BLAME has a
// value other than on or off.
func NewDevice(c Config) (*Device, error) {
	blame, err := rt.Blame()
	if err != nil {
		return nil, err
	}
	c.Name = cmp.Or(c.Name, "the device")
	d := &Device{
		config: c, blame: blame && !c.NoBlame, errs: sink.New(deviceSinkCapacity), closing: make(chan struct{}, 1),
		streams: map[*streamState]struct{}{}, watching: map[*streamState]struct{}{},
	}
	d.tracer.dev, d.handler.dev, d.callbacks.goroutines = d, d, map[uint64]bool{}
	d.poller.dev, d.poller.wake = d, make(chan struct{}, 1)
	d.poller.turns.Init(&d.mu, d.poller.runUnlocks)
	d.handler.turns.Init(&d.mu, d.handler.runUnlocks)
	d.tracer.turns.Init(&d.mu, d.tracer.runUnlocks)
	c.Fate.members(d)
	return d, nil
}

func (d *Device) valid() bool { return d != nil && d.errs != nil }

func (d *Device) name() string { return report.Plain(d.config.Name) }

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
	return d.unusableLocked()
}

func (d *Device) unusableLocked() error {
	if d.dead != nil {
		return d.dead
	}
	if d.closed {
		return &ClosedError{What: d.name()}
	}
	return nil
}

// Poisoned returns a channel that is closed when the device is poisoned.
func (d *Device) Poisoned() <-chan struct{} {
	if !d.valid() {
		return nil
	}
	return d.fatal.Done()
}

func (d *Device) sortedStreamsLocked() []*streamState {
	return slices.SortedFunc(maps.Keys(d.streams), func(a, b *streamState) int { return cmp.Compare(a.id, b.id) })
}

// Releaser is a set of resources that belong to a device. A *finalizer.Queue is one.
type Releaser interface {
	// Flush waits for the releases that are due.
	Flush(context.Context) error
	// Shutdown releases everything and waits.
	Shutdown(context.Context) error
}

// Manage makes the device's Sync flush r, and its Shutdown shut r down, after
// the work has ended and before the drain. Releasers go in the order added. A nil one is ignored.
func (d *Device) Manage(r Releaser) {
	if v := reflect.ValueOf(r); !d.valid() || r == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.managed = append(d.managed, r)
}

// Stats is a snapshot of a device's counters.
type Stats struct {
	// Errors sums the sinks of the device and of every stream it has had. The
	// fatal error is in none of them.
	Errors sink.Stats
	// Canceled counts the recorded errors that were only work skipped after a context ended.
	Canceled uint64
	// TraceDropped counts the events that the [Trace] was too slow for.
	TraceDropped uint64

	Unfinished  int   // So many submissions have not been seen to end.
	Callbacks   int   // So many callbacks are queued or running.
	StagedBytes int64 // Unfinished reads and writes hold this much.
	Abandoned   int   // The end of so many submissions could not be found out. What they hold is leaked.

	// Oldest describes the work that has been first in its stream for longest, and OldestAge
	// says for how long. With blame off it names only the stream. An idle device has neither.
	// With blame off, the age is that of up to 32 submissions together.
	Oldest    string
	OldestAge time.Duration
}

// Stats reads the counters without consuming anything.
func (d *Device) Stats() Stats {
	if !d.valid() {
		return Stats{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	st := Stats{
		Errors:     sum(sum(d.streamErrors, d.errs.Stats()), d.handler.failed.Stats()),
		Unfinished: d.unfinished, Callbacks: d.callbacks.unfinished, StagedBytes: d.staged, Abandoned: d.abandoned,
		Canceled: d.canceled, TraceDropped: d.tracer.dropped,
	}
	st.Oldest, st.OldestAge = d.oldestLocked()
	return st
}

func (d *Device) oldestLocked() (work string, age time.Duration) {
	var oldest *streamState
	for _, s := range d.poller.busy {
		if s.journal.len() > 0 && (oldest == nil || s.journal.headSince.Before(oldest.journal.headSince)) {
			oldest = s
		}
	}
	if oldest == nil {
		return "", 0
	}
	if work = "work on " + oldest.name(); d.blame {
		work = oldest.describeEntry(oldest.journal.oldest()).String()
	}
	return work, time.Since(oldest.journal.headSince)
}

func sum(a, b sink.Stats) sink.Stats {
	return sink.Stats{Recorded: a.Recorded + b.Recorded, Delivered: a.Delivered + b.Delivered, Dropped: a.Dropped + b.Dropped}
}
