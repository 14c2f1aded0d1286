package stream

import (
	"io"

	"github.com/gpusink/gpusink/internal/report"
)

// teardown is how far the closing of a stream's markers and backend has got.
type teardown uint8

const (
	standing teardown = iota
	tearingDown
	tornDown
)

// teardowns queues the teardowns that no caller runs. One collection can make thousands due,
// so only a few run at once.
type teardowns struct {
	due     ring[*streamState]
	running int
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
	if !c.closeLocked() || !c.canTearDownLocked() {
		return nil
	}
	c.teardown = tearingDown
	defer c.dev.letGoLocked(c.dev.holdLocked())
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
	s.closed, s.callbacks.beforeClose = true, s.callbacks.queued
	if !s.dev.closed { // Otherwise Shutdown is about to return them.
		s.handErrorsToDeviceLocked()
	}
	s.progress.Broadcast()
	return true
}

func (s *streamState) canTearDownLocked() bool {
	return s.closed && s.teardown == standing && s.journal.len() == 0 && !s.queue.taken() &&
		s.markers.pins == 0 && s.callbacks.finished >= s.callbacks.beforeClose
}

// continueClosingLocked starts the teardown once it is due. It takes the stream off the
// device's list once it has nothing to wait for or to drain.
func (s *streamState) continueClosingLocked() {
	switch d := s.dev; {
	case s.canTearDownLocked():
		s.teardown = tearingDown
		*d.teardowns.due.push() = s
		d.startTeardownsLocked()
	case s.teardown == tornDown && s.failures.toDevice && s.callbacks.queued == s.callbacks.finished:
		delete(d.streams, s)
	}
}

func (d *Device) startTeardownsLocked() {
	t := &d.teardowns
	for ; t.running < mostAtOnce && t.due.len() > 0; t.running++ {
		s := t.due.take()
		d.spawnLocked(func() {
			defer func() {
				t.running--
				d.startTeardownsLocked()
			}()
			if err := s.tearDownUnlocks(); err != nil && !d.isDeadLocked(err) {
				d.recordUnownedLocked(err)
			}
		})
	}
}

func (s *streamState) tearDownUnlocks() error {
	d, markers := s.dev, s.markers.spare
	defer func() {
		s.teardown = tornDown
		d.standing--
		s.continueClosingLocked()
	}()
	s.markers.spare, s.journal, s.after = nil, ring[entry]{}, lastWork{}
	for _, src := range s.liveSourcesLocked() {
		s.unwatchLocked(src)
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
		for _, m := range markers {
			closeOne(m)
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
