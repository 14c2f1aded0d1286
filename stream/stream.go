package stream

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/sink"
)

// Options configures a stream. The zero value will do.
type Options struct {
	// Label names the stream in errors; the default numbers it.
	Label string
	// Context, once it ends, makes the stream skip new work. Callbacks get a
	// context derived from it.
	Context context.Context
	// Exclusive promises that all work reaches the queue through this stream,
	// which then needs fewer markers. Otherwise Sync and Callback also wait for
	// work that was put in the queue directly.
	Exclusive bool
}

// Stream follows the work in one [Backend], and keeps its failures, up to 16,
// until a synchronization point. It is safe for concurrent use. One that becomes
// unreachable is closed.
type Stream struct {
	core    *core
	cleanup runtime.Cleanup
}

// core is a stream without its user's handle, so that the device and unfinished
// work do not keep that alive. All that changes is guarded by dev.mu.
type core struct {
	// What every launch reads comes first, in few cache lines.
	dev       *Device
	endless   bool // ctx cannot end
	exclusive bool
	closed    bool
	lost      error // why its progress can no longer be followed

	stamper  Stamper // each nil if the backend is none
	admitter Admitter
	orderer  Orderer
	idler    Idler
	notifier Notifier
	backend  Backend

	id    uint64
	label string
	ctx   context.Context

	turn turn

	// Work is numbered from 1. The journal holds the numbers above done: those up
	// to issued, and one more while its issue function runs.
	journal      ring[entry]
	done, issued uint64
	open         uint64 // the first number of the submission in progress, or 0
	launches     uint64
	staged       int64
	headSince    time.Time        // when the oldest entry became so
	after        map[*core]uint64 // how far the queue already waits for each other stream
	progress     wait.Cond        // broadcast when done, or finished callbacks, advance
	tracker      tracker
	callbacks    callbacks

	errs        sink.Sink
	undelivered error   // the first failure of work since the last drain
	causes      []error // the roots of the failures since the last drain
	interrupts  uint64  // counts failures found late

	ended      error // why its context skips work; made once, so it can be compared
	bequeathed bool  // its failures go to the device
	teardown   teardown
}

// NewStream starts following b. If it fails, b is not closed.
func (d *Device) NewStream(b Backend, o Options) (*Stream, error) {
	if !d.valid() {
		return nil, errNilDevice
	}
	if b == nil {
		return nil, misuse("new stream: the backend is nil")
	}
	s := &core{dev: d, backend: b, ctx: o.Context, exclusive: o.Exclusive}
	if s.ctx == nil {
		s.ctx = context.Background()
	}
	s.endless = s.ctx.Done() == nil
	s.orderer, _ = b.(Orderer)
	s.admitter, _ = b.(Admitter)
	if d.blame {
		s.stamper, _ = b.(Stamper)
	}
	if s.exclusive {
		s.idler, _ = b.(Idler)
		s.notifier, _ = b.(Notifier)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.unusable(); err != nil {
		return nil, err
	}
	d.made++
	s.id, s.label = d.made, cmp.Or(o.Label, fmt.Sprintf("#%d", d.made))
	d.streams[s] = struct{}{}
	handle := &Stream{core: s}
	handle.cleanup = runtime.AddCleanup(handle, (*core).collected, s)
	return handle, nil
}

func (d *Device) unusable() error {
	if d.dead != nil {
		return d.dead
	}
	if d.closed {
		return &ClosedError{What: d.config.Name}
	}
	return nil
}

func (s *core) unusable() error {
	if err := s.dev.unusable(); err != nil {
		return err
	}
	if s.closed {
		return &ClosedError{What: s.name()}
	}
	return s.lost
}

func (s *core) name() string { return report.Named("stream", s.label) }

// lock takes the device's lock and returns the core, or nil for a nil or zero
// stream. The handle stays alive until unlock.
func (s *Stream) lock() *core {
	if s == nil || s.core == nil {
		return nil
	}
	s.core.dev.mu.Lock()
	return s.core
}

func (s *Stream) unlock() {
	s.core.dev.mu.Unlock()
	runtime.KeepAlive(s)
}

// Record takes a failure of this stream's work that was found elsewhere, say in
// the library's own callback. Otherwise it is like [Device.Record].
func (s *Stream) Record(err error) {
	c := s.lock()
	if c == nil {
		return
	}
	defer s.unlock()
	if c.dev.isFatal(err) {
		_ = c.dev.poison(err) // kept by the device
	} else if err != nil {
		c.failed(err)
	}
}

// failed records a failure of the stream's work, and tells later callbacks.
func (s *core) failed(err error) {
	if s.undelivered == nil {
		s.undelivered = err
	}
	s.record(err)
}

// mostCauses bounds the search for a cause that is already waiting in the sink.
const mostCauses = 16

// workFailed is failed, except that skipped work is reported only if its cause
// is news to this stream. Otherwise one failure would fill the sink.
func (s *core) workFailed(err *WorkError) {
	root := err.root()
	if slices.Contains(s.causes, root) {
		return
	}
	if len(s.causes) < mostCauses && !s.bequeathed {
		s.causes = append(s.causes, root)
	}
	s.failed(err)
}

func (s *core) record(err error) {
	if s.bequeathed {
		s.dev.orphan(err)
	} else {
		s.errs.Record(err)
	}
}

func (s *core) drain() []error {
	s.undelivered, s.causes = nil, nil
	return report.Split(s.errs.Drain())
}

// Close refuses new work and hands the stream's undelivered failures to the
// device. It never waits: unfinished work and callbacks go on, and the backend is
// closed after them. Close returns what fails at once; later calls return nil.
func (s *Stream) Close() error {
	c := s.lock()
	if c == nil {
		return errNilStream
	}
	defer s.unlock()
	s.cleanup.Stop()
	if !c.close() || !c.canTearDown() {
		return nil
	}
	c.teardown = tearingDown
	c.dev.busy()
	defer c.dev.idle()
	return c.tearDown()
}

// collected runs on the runtime's cleanup goroutine, so it calls no backend.
func (s *core) collected() {
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	s.close()
	s.settle()
}

func (s *core) close() (first bool) {
	if s.closed {
		return false
	}
	s.closed = true
	if !s.dev.closed { // otherwise Shutdown is about to return them
		s.bequeath()
	}
	s.progress.Broadcast()
	return true
}

// bequeath moves the sink's contents to the device, counting each error once.
func (s *core) bequeath() {
	kept := s.errs.Stats()
	for _, err := range report.Split(s.errs.Drain()) {
		if overflow, ok := err.(*sink.OverflowError); ok { //nolint:errorlint // the sink's own
			kept.Dropped -= overflow.Dropped
		}
		s.dev.orphan(err)
	}
	kept.Recorded = kept.Delivered + kept.Dropped
	s.dev.gone = sum(s.dev.gone, kept)
	s.bequeathed, s.causes = true, nil
}

// settle starts whatever has become due: callbacks, then the teardown.
func (s *core) settle() {
	s.startCallbacks()
	s.forget()
	if s.canTearDown() {
		s.teardown = tearingDown
		*s.dev.teardowns.due.push() = s
		s.dev.startTeardowns()
	}
}

// forget takes the stream off the device's list, once it has nothing to wait for or drain.
func (s *core) forget() {
	if s.teardown == tornDown && s.bequeathed && s.callbacks.queued == s.callbacks.finished {
		delete(s.dev.streams, s)
	}
}

func (s *core) wakeAll() {
	s.progress.Broadcast()
	s.turn.changed.Broadcast()
	s.settle()
}
