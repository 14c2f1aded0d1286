package stream

import (
	"io"

	"github.com/gpusink/gpusink/stream/internal/markers"
	"github.com/gpusink/gpusink/stream/internal/ring"
	"github.com/gpusink/gpusink/stream/internal/track"

	"github.com/gpusink/gpusink/internal/report"
)

// teardown is how far the closing of a stream's markers and backend has got.
type teardown uint8

const (
	standing teardown = iota
	tearingDown
	tornDown
)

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
	if !c.closeLocked() || !c.canTearDownLocked() {
		return nil
	}
	c.teardown = tearingDown
	defer c.dev.background.letGoLocked(c.dev.background.holdLocked())
	return c.tearDownUnlocks()
}

// collected runs on the runtime's cleanup goroutine, so it calls no backend.
func (s *streamState) collected() {
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	s.closeLocked()
	s.settleLocked()
}

func (s *streamState) closeLocked() (first bool) {
	if s.closed {
		return false
	}
	s.closed, s.callbacks.beforeClose = true, s.callbacks.turns.Added()
	if !s.dev.closed { // Otherwise Shutdown is about to return them.
		s.failures.handToDeviceLocked()
	}
	s.changed.Broadcast()
	return true
}

func (s *streamState) canTearDownLocked() bool {
	return s.closed && s.teardown == standing && s.journal.len() == 0 && !s.queue.lock.Taken() &&
		s.polls.markers.Pins == 0 && s.callbacks.turns.Done() >= s.callbacks.beforeClose
}

// settleLocked moves a closed stream on.
func (s *streamState) settleLocked() {
	if s.closed {
		s.continueClosingLocked()
	}
}

// continueClosingLocked starts the teardown once it is due. It takes the stream off the
// device's list once it has nothing to wait for or to drain.
func (s *streamState) continueClosingLocked() {
	switch d := s.dev; {
	case s.canTearDownLocked():
		s.teardown = tearingDown
		d.spawnLocked(func() {
			d.runUnlocks(func() { d.closing <- struct{}{} })
			defer func() { <-d.closing }()
			if err := s.tearDownUnlocks(); err != nil && !d.isDeadLocked(err) {
				d.recordUnownedLocked(err)
			}
		})
	case s.teardown == tornDown && s.failures.toDevice && !s.callbacks.turns.Busy():
		delete(d.streams, s)
	}
}

func (s *streamState) tearDownUnlocks() error {
	d, spare := s.dev, s.polls.markers.Spare()
	defer func() {
		s.teardown = tornDown
		d.background.doneLocked()
		s.continueClosingLocked()
	}()
	s.polls.markers, s.queue.after = markers.Set[Marker]{UpTo: s.journal.issued}, track.Latest[streamState]{}
	s.journal.entries, s.journal.spare = ring.Ring[entry]{}, nil
	for _, src := range s.sources.liveLocked() {
		s.sources.unwatchLocked(src)
	}
	if s.lost != nil { // A lost queue may still be using all of these.
		return nil
	}
	closed := false
	closeAll := func() error {
		closed = true
		var errs []error
		closeOne := func(c io.Closer) {
			if err := report.Call(c.Close); err != nil {
				errs = append(errs, err)
			}
		}
		for _, m := range spare {
			closeOne(m.Own)
		}
		if closer, ok := s.backend.(io.Closer); ok {
			closeOne(closer)
		}
		return report.Join(errs)
	}
	err := d.callBoundUnlocks(closeAll)
	if !closed { // The backend may hold the device, so it is closed even on an unprepared thread.
		if failed := d.callUnlocks(closeAll); failed != nil && d.dead == nil {
			err = report.Join([]error{err, failed})
		}
	}
	if err != nil && !d.isDeadLocked(err) {
		return report.Errorf("close %s: %w", s.name(), err)
	}
	return err
}
