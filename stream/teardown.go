package stream

import (
	"errors"
	"io"

	"github.com/gpusink/gpusink/internal/report"
)

type teardown uint8

const (
	standing teardown = iota
	tearingDown
	tornDown
)

// teardowns are those that have no caller. One collection can make thousands due.
type teardowns struct {
	due     ring[*core]
	running int
}

func (d *Device) startTeardowns() {
	t := &d.teardowns
	for ; t.running < mostAtOnce && t.due.len() > 0; t.running++ {
		s := t.due.take()
		d.spawn(func() {
			defer func() {
				t.running--
				d.startTeardowns()
			}()
			if err := s.tearDown(); err != nil && !d.isFatal(err) {
				d.orphan(err)
			}
		})
	}
}

func (s *core) canTearDown() bool {
	return s.closed && s.teardown == standing && s.journal.len() == 0 && !s.turn.taken &&
		s.tracker.pins == 0 && s.callbacks.queued == s.callbacks.finished
}

func (s *core) tearDown() error {
	d := s.dev
	markers := s.tracker.spare
	s.tracker.spare, s.journal, s.after = nil, ring[entry]{}, nil
	d.unwatch(func(src *source) bool { return src.stream == s })
	var err error
	if s.lost == nil { // a lost queue may still be using all of these
		closed := false
		closeAll := func() error {
			closed = true
			var errs []error
			for _, m := range markers {
				errs = append(errs, report.Call(m.Close))
			}
			if closer, ok := s.backend.(io.Closer); ok {
				errs = append(errs, report.Call(closer.Close))
			}
			return errors.Join(errs...)
		}
		// The backend may hold the device, so it is closed even on an unprepared thread.
		if err = d.callBound(closeAll); !closed {
			err = errors.Join(err, d.call(closeAll))
		}
	}
	s.teardown = tornDown
	s.forget()
	if err != nil && !d.isFatal(err) {
		err = report.Errorf("close %s: %w", s.name(), err)
	}
	return err
}
