package stream

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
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
	state   *streamState
	cleanup runtime.Cleanup
	scope   *scope
	first   *Stream // A handle from WithContext keeps alive the one that has the cleanup.
}

// streamState is a stream without its user's handle, so that the device and unfinished
// work do not keep that alive. What every launch reads comes first, in few cache lines.
type streamState struct {
	dev       *Device
	exclusive bool
	closed    bool
	lost      error // This is why its progress can no longer be followed.
	ctx       context.Context
	observer  observer

	// Each of these is nil if the backend does not have it.
	stamper  Stamper
	admitter Admitter

	// Work is numbered from 1, and done <= ended <= markers.upTo <= issued.
	done   uint64 // The work up to here is retired: nothing can fail it any more.
	ended  uint64 // The queue has been seen to pass here.
	issued uint64 // The work up to here is in the queue.
	// The journal holds the numbers above done: those up to issued, and one more while
	// its issue function runs.
	journal    ring[entry]
	launches   uint64
	staged     int64
	headSince  time.Time // This is when the oldest entry became the oldest.
	readsAside int       // This counts the long reads that are waiting for room.

	queue      queueLock
	markers    markerSet
	polls      polls
	progress   wait.Cond      // It is broadcast when work is retired or fails, and when a callback or a round of sources ends.
	dependents []*streamState // These streams look again when work here is retired.
	blockedOn  *streamState   // This stream is among that one's dependents, for its oldest work.
	after      lastWork       // The queue already waits for this much of other streams' work.
	conflicts  []position     // The holder of the queue lock reuses this list.

	orderer  Orderer
	idler    Idler
	notifier Notifier
	backend  Backend
	id       uint64
	label    string

	callbacks callbacks
	sources   sources
	failures  failures
	ctxEnded  error // This is why its context skips work. It is made once, so that it can be compared.
	teardown  teardown
}

// NewStream starts following b. If it fails, b is not closed.
func (d *Device) NewStream(b Backend, o Options) (*Stream, error) {
	if !d.valid() {
		return nil, errNilDevice
	}
	if b == nil {
		return nil, misuse("new stream: the backend is nil")
	}
	s := &streamState{dev: d, backend: b, ctx: o.Context, exclusive: o.Exclusive}
	if s.ctx == nil {
		s.ctx = context.Background()
	}
	s.failures.next = new(notice)
	s.orderer, _ = b.(Orderer)
	s.admitter, _ = b.(Admitter)
	if d.blame {
		s.stamper, _ = b.(Stamper)
	}
	if s.exclusive {
		s.notifier, _ = b.(Notifier)
	}
	if s.exclusive && d.config.Sticky {
		s.idler, _ = b.(Idler)
	}
	collected := rt.Cleanup((*streamState).collected)

	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.unusableLocked(); err != nil {
		return nil, err
	}
	d.made++
	d.standing++
	s.id, s.label = d.made, cmp.Or(o.Label, fmt.Sprintf("#%d", d.made))
	d.streams[s] = struct{}{}
	handle := &Stream{state: s}
	handle.cleanup = runtime.AddCleanup(handle, collected, s)
	return handle, nil
}

func (s *streamState) unusableLocked() error {
	if err := s.dev.unusableLocked(); err != nil {
		return err
	}
	if s.closed {
		return &ClosedError{What: s.name()}
	}
	return s.lost
}

func (s *streamState) name() string { return report.Named("stream", s.label) }

func (s *Stream) valid() bool { return s != nil && s.state != nil }

// lock takes the device's lock and returns the state, or nil for a nil or zero
// stream. The handle stays alive until unlock.
func (s *Stream) lock() *streamState {
	if !s.valid() {
		return nil
	}
	s.state.dev.mu.Lock()
	return s.state
}

func (s *Stream) unlock() {
	s.state.dev.mu.Unlock()
	runtime.KeepAlive(s)
}

// settleLocked starts whatever has become due: callbacks, then the teardown.
func (s *streamState) settleLocked() {
	s.startCallbacksLocked()
	if s.closed {
		s.continueClosingLocked()
	}
}

func (s *streamState) wakeAllLocked() {
	s.progress.Broadcast()
	s.queue.changed.Broadcast()
	s.settleLocked()
}
