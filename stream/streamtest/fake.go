package streamtest

import (
	"errors"
	"sync"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// ErrFault is the fatal error of a [Fake].
var ErrFault = report.New("the fake device has faulted")

// Fake is a device whose work is Go functions. The zero value is ready, and it has
// goroutines only while work is running.
type Fake struct {
	mu      sync.Mutex   // mu guards the queues and their markers too.
	running int          // running counts the work that has started and not ended.
	dying   error        // No more work starts once this is set.
	fault   error        // The device dies of the fault, once the work that was running has ended.
	parked  []*FakeQueue // Each has work that must wait.
}

// Config describes the device to [stream.NewDevice].
func (f *Fake) Config() stream.Config {
	return stream.Config{Name: "the fake device", Fatal: isFault, FatalStops: true}
}

func isFault(err error) bool { return errors.Is(err, ErrFault) }

// NewQueue makes an empty queue.
func (f *Fake) NewQueue() *FakeQueue { return &FakeQueue{fake: f} }

// FakeQueue is a queue of a [Fake]. It is a [stream.Backend] and a [stream.Orderer].
type FakeQueue struct {
	fake   *Fake
	steps  []step
	active bool // The queue is running or parked.
	closed bool
	failed error // failed is the first failure since the queue passed a marker.
}

// step is one thing in a queue. Only work runs without the lock.
type step struct {
	ready  func() bool
	work   func() error
	passed func()
}

// Enqueue queues work, and fails if the device is dead or the queue is closed.
//
// If work returns an error or panics, it has failed after it was queued, and later work
// goes on. An error that matches [ErrFault] kills the device instead: no more work starts,
// and once the running work has ended, queues and unreached markers return that error.
func (q *FakeQueue) Enqueue(work func() error) error {
	if !q.valid() {
		return errNoFake
	}
	q.fake.mu.Lock()
	defer q.fake.mu.Unlock()
	return q.addLocked(step{work: work})
}

// Hold makes later work on the queue wait until release is called.
func (q *FakeQueue) Hold() (release func()) {
	if !q.valid() {
		return func() {}
	}
	f, released := q.fake, false
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = q.addLocked(step{ready: func() bool { return released }}) // A queue that takes no work has none to hold.
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		released = true
		f.wakeLocked()
	}
}

// NewMarker implements [stream.Backend].
func (q *FakeQueue) NewMarker() (stream.Marker, error) {
	if !q.valid() {
		return nil, errNoFake
	}
	q.fake.mu.Lock()
	defer q.fake.mu.Unlock()
	if err := q.usableLocked(); err != nil {
		return nil, err
	}
	return &fakeMarker{queue: q}, nil
}

// After implements [stream.Orderer].
func (q *FakeQueue) After(m stream.Marker) error {
	if !q.valid() {
		return errNoFake
	}
	q.fake.mu.Lock()
	defer q.fake.mu.Unlock()
	other, ok := m.(*fakeMarker)
	if !ok || other.queue.fake != q.fake || other.at == nil {
		return report.New("the marker is not placed in a queue of this fake device")
	}
	at := other.at
	return q.addLocked(step{ready: func() bool { return at.passed }})
}

// Close refuses new work. The work so far goes on.
func (q *FakeQueue) Close() error {
	if !q.valid() {
		return errNoFake
	}
	q.fake.mu.Lock()
	defer q.fake.mu.Unlock()
	if q.closed {
		return errQueueClosed
	}
	q.closed = true
	return nil
}

var (
	errQueueClosed = report.New("the fake queue is closed")
	errNoFake      = report.New("the fake queue is nil or was not made by a Fake")
)

func (q *FakeQueue) valid() bool { return q != nil && q.fake != nil }

func (q *FakeQueue) usableLocked() error {
	if q.fake.fault == nil && q.closed {
		return errQueueClosed
	}
	return q.fake.fault
}

func (q *FakeQueue) addLocked(s step) error {
	if err := q.usableLocked(); err != nil {
		return err
	}
	if q.steps = append(q.steps, s); !q.active {
		q.active = true
		q.advanceLocked()
	}
	return nil
}

// advanceLocked takes steps until the queue is empty, must wait, or has started some work.
func (q *FakeQueue) advanceLocked() {
	f := q.fake
	for len(q.steps) > 0 && f.dying == nil {
		s := q.steps[0]
		if s.ready != nil && !s.ready() {
			f.parked = append(f.parked, q)
			return
		}
		q.steps[0], q.steps = step{}, q.steps[1:]
		if s.work != nil {
			f.running++
			go report.Guard(s.work, func(err error, _ bool) { q.finish(err) })
			return
		}
		if s.passed != nil {
			s.passed()
			f.wakeLocked()
		}
	}
	q.active = false
}

func (q *FakeQueue) finish(err error) {
	f, fatal := q.fake, isFault(err)
	f.mu.Lock()
	defer f.mu.Unlock()
	if fatal && f.dying == nil {
		f.dying = err
	} else if q.failed == nil {
		q.failed = err
	}
	if f.running--; f.running == 0 {
		f.fault = f.dying
	}
	q.advanceLocked()
}

func (f *Fake) wakeLocked() {
	parked := f.parked
	f.parked = nil
	for _, q := range parked {
		q.advanceLocked()
	}
}

type fakeMarker struct {
	queue *FakeQueue
	at    *position
}

// position is one placing of a marker.
type position struct {
	passed bool
	failed error
}

func (m *fakeMarker) Place() error {
	q, at := m.queue, new(position)
	q.fake.mu.Lock()
	defer q.fake.mu.Unlock()
	m.at = at
	return q.addLocked(step{passed: func() { at.passed, at.failed, q.failed = true, q.failed, nil }})
}

func (m *fakeMarker) Reached() (bool, error) {
	f := m.queue.fake
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case m.at == nil:
		return false, report.New("the marker has not been placed")
	case m.at.passed:
		return m.at.failed == nil, stream.Failed(m.at.failed)
	}
	return false, f.fault
}

func (m *fakeMarker) Close() error { return nil }
