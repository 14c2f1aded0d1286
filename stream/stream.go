package stream

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"github.com/gpusink/gpusink/internal/door"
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
// work do not keep that alive. Each of its jobs has a type of its own, which says what always holds of its fields.
//
// A stream is open, then closed, and is torn down once it is closed and nothing uses its backend.
type streamState struct {
	// The first fields never change.
	dev       *Device
	ctx       context.Context
	mayEnd    bool // ctx can end.
	exclusive bool

	// Device.mu guards the rest. What every launch touches comes first, in few cache lines.
	closed   bool
	teardown teardown
	lost     error      // The stream's progress can no longer be followed, for this reason.
	broken   *WorkError // Vital work has failed since the last drain, so later work is skipped.
	rank     *rank      // A stream has a rank only while it is in a group.
	launches uint64
	changed  wait.Cond // changed is broadcast when work is retired or fails, when room is given back, and when a round of sources ends.

	journal   journal
	queue     queue
	polls     polls
	sources   sources
	callbacks callbacks
	reads     reads
	failures  failures

	backend Backend
	id      uint64
	label   string
}

// NewStream starts following b. If it fails, b is not closed.
func (d *Device) NewStream(b Backend, o Options) (*Stream, error) {
	if !d.valid() {
		return nil, errNilDevice
	}
	if b == nil {
		return nil, misuse("new stream: the backend is nil")
	}
	s := d.newStreamState(b, o)
	collected := rt.Cleanup((*streamState).collected)

	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.unusableLocked(); err != nil {
		return nil, err
	}
	d.made++
	d.background.count++
	s.id, s.label = d.made, cmp.Or(o.Label, fmt.Sprintf("#%d", d.made))
	d.streams[s] = struct{}{}
	handle := &Stream{state: s}
	handle.cleanup = runtime.AddCleanup(handle, collected, s)
	return handle, nil
}

func (d *Device) newStreamState(b Backend, o Options) *streamState {
	s := &streamState{dev: d, backend: b, ctx: o.Context, exclusive: o.Exclusive}
	if s.ctx == nil {
		s.ctx = context.Background()
	}
	s.mayEnd = s.ctx.Done() != nil
	s.journal.Stream, s.queue.stream, s.polls.stream, s.sources.stream, s.callbacks.stream, s.failures.stream = s, s, s, s, s, s
	s.sources.rounds.Init(&d.mu, s.sources.roundUnlocks)
	s.callbacks.turns.Init(&d.mu, s.callbacks.runUnlocks)
	s.sources.rounds.Ended, s.callbacks.turns.Ended = s.sources.endedLocked, s.callbacks.endedLocked
	s.queue.orderer, _ = b.(Orderer)
	s.queue.admitter, _ = b.(Admitter)
	if gated, ok := b.(door.Gated); ok {
		s.queue.gate = gated.Gate()
	}
	if d.blame {
		s.polls.stamper, _ = b.(Stamper)
	}
	if s.exclusive {
		s.polls.notifier, _ = b.(Notifier)
	}
	if s.exclusive && d.config.Sticky {
		s.polls.idler, _ = b.(Idler)
	}
	return s
}

func (s *streamState) busyLocked() bool { return s.journal.len() > 0 || s.callbacks.turns.Busy() }

func (s *streamState) unusableLocked() error {
	if s.dev.dead == nil && !s.dev.closed && !s.closed {
		return s.lost
	}
	return s.closedErrorLocked()
}

func (s *streamState) closedErrorLocked() error {
	return cmp.Or[error](s.dev.unusableLocked(), &ClosedError{What: s.name()})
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

func (s *streamState) wakeAllLocked() {
	s.changed.Broadcast()
	s.queue.changed.Broadcast()
	s.settleLocked()
}
