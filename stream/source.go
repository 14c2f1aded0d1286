package stream

import (
	"cmp"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// Source is something that a stream's work depends on and that fails out of band,
// such as a communicator whose peer has gone.
type Source struct {
	// Name says what it is, in its failure and in timeouts.
	Name string
	// Poll returns its failure, if any. It must not wait. It is called while the
	// device has work in flight and by each synchronization point, under
	// [Config.Bind], perhaps from several goroutines and shortly after stop.
	Poll func() error
	// Abort, if set, makes the work that is waiting on the source end. It is called
	// once, on a goroutine of its own, after that work's outputs are marked.
	Abort func(cause error) error
}

type source struct {
	Source
	stream *core
}

// Watch attaches a source until stop is called or the source fails. Its failure
// is handled as by [Stream.Fail].
func (s *Stream) Watch(src Source) (stop func(), err error) {
	c := s.lock()
	if c == nil {
		return nil, errNilStream
	}
	defer s.unlock()
	src.Name = cmp.Or(src.Name, "a source")
	if src.Poll == nil {
		return nil, report.Errorf("watch %s: %w", src.Name, errNilFunc)
	}
	if err := c.unusable(); err != nil {
		return nil, err
	}
	d, watched := c.dev, &source{src, c}
	d.sources = append(slices.Clip(d.sources), watched)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unwatch(func(other *source) bool { return other == watched })
	}, nil
}

// unwatch removes the matching sources and returns them.
func (d *Device) unwatch(match func(*source) bool) (removed []*source) {
	var kept []*source
	for _, src := range d.sources {
		if match(src) {
			removed = append(removed, src)
		} else {
			kept = append(kept, src)
		}
	}
	d.sources = kept
	return removed
}

// Fail declares that the stream's unfinished work has failed, though the queue may
// yet finish it without complaint. The failure goes to the sink and wakes the
// waiters. It marks the outputs of that work and all that was computed from them.
// Then the stream's sources are aborted. The stream stays usable.
func (s *Stream) Fail(cause error) {
	c := s.lock()
	if c == nil {
		return
	}
	defer s.unlock()
	if cause != nil {
		c.abort(cause, c.dev.unwatch(func(src *source) bool { return src.stream == c }))
	}
}

// pollSources asks all the device's sources, since work on any stream may have
// been computed from theirs. It runs under bound.
func (d *Device) pollSources() {
	if len(d.sources) == 0 {
		return
	}
	d.busy()
	defer d.idle()
	for _, src := range d.sources {
		if err := d.call(src.Poll); err != nil {
			if failed := d.unwatch(func(other *source) bool { return other == src }); failed != nil {
				src.stream.abort(report.Errorf("%s: %w", src.Name, err), failed)
			}
		}
	}
}

func (s *core) abort(cause error, sources []*source) {
	d := s.dev
	if d.isFatal(cause) {
		_ = d.poison(cause) // kept by the device
	} else {
		s.failLate(cause)
	}
	for _, src := range sources {
		if src.Abort == nil {
			continue
		}
		d.spawn(func() {
			if err := d.callBound(func() error { return src.Abort(cause) }); err != nil && !d.isFatal(err) {
				s.record(report.Errorf("abort %s: %w", src.Name, err))
			}
		})
	}
}
