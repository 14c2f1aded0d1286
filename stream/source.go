package stream

import (
	"context"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/pace"
	"github.com/gpusink/gpusink/stream/internal/serial"
)

// Source is something that a stream's work depends on and that fails out of band,
// such as a communicator whose peer has gone.
type Source struct {
	// Name says what it is, in its failure and in timeouts.
	Name string
	// Poll returns its failure, if any. It is called while the device has work in flight,
	// before the stream's work counts as good, and by each of the stream's synchronization
	// points. So it should not wait: one that does holds up that stream, and work that uses
	// its outputs. It runs under [Config.Bind] on a goroutine of ours, perhaps shortly after stop.
	Poll func() error
	// Abort, if set, makes the work that is waiting on the source end. It is called
	// once, on a goroutine of its own, after that work's outputs are marked.
	Abort func(cause error) error
}

type source struct {
	Source
	stopped bool
}

func (src *source) name() string { return report.Named("source", src.Name) }

// sources is a stream's sources. They are asked in rounds, on a goroutine that nothing else
// depends on, so that one which blocks or exits harms no other stream. Device.mu guards it.
type sources struct {
	stream    *streamState
	live      int
	askedUpTo uint64    // The work up to this number had ended when the last whole round began.
	list      []*source // Stopped sources stay for a while, so that stopping takes a constant time.
	rounds    serial.Queue
}

// Watch attaches a source until stop is called or the source fails. Its failure
// is handled as by [Stream.Fail].
func (s *Stream) Watch(src Source) (stop func(), err error) {
	c := s.lock()
	if c == nil {
		return nil, errNilStream
	}
	defer s.unlock()
	watched := &source{Source: src}
	if src.Poll == nil {
		return nil, report.Errorf("watch %s: %w", watched.name(), errNilFunc)
	}
	if err := c.unusableLocked(); err != nil {
		return nil, err
	}
	c.sources.list = append(c.sources.list, watched)
	c.sources.live++
	c.dev.watching[c] = struct{}{}
	return func() {
		c.dev.mu.Lock()
		defer c.dev.mu.Unlock()
		c.sources.unwatchLocked(watched)
		c.journal.retireLocked()
	}, nil
}

func (ss *sources) liveLocked() []*source {
	return slices.DeleteFunc(slices.Clone(ss.list), func(src *source) bool { return src.stopped })
}

func (ss *sources) unwatchLocked(src *source) {
	if src.stopped {
		return
	}
	src.stopped = true
	ss.live--
	if ss.live == 0 {
		delete(ss.stream.dev.watching, ss.stream)
		ss.stream.changed.Broadcast()
	}
	if len(ss.list) > 2*ss.live {
		ss.list = ss.liveLocked() // A round may be reading the old list.
	}
}

// askLocked makes sure that another round begins.
func (ss *sources) askLocked() {
	if d := ss.stream.dev; ss.live > 0 && d.dead == nil && ss.rounds.Again() {
		d.background.count++
	}
}

func (ss *sources) roundUnlocks() {
	s, d := ss.stream, ss.stream.dev
	defer d.background.holding.Stop(d.background.holding.Enter())
	defer d.background.asking.Stop(d.background.asking.Enter())
	ended, list := s.journal.ended, ss.list
	err := ss.boundUnlocks(func() {
		for _, src := range list {
			if !src.stopped && d.dead == nil {
				d.guardUnlocks(src.Poll, func(o outcome, _ bool) { ss.failedLocked(src, o) })
			}
		}
	})
	for i := 0; i < len(list) && err != nil && d.dead == nil; i++ { // Work whose sources cannot be asked must not read clean.
		ss.failedLocked(list[i], outcome{own: err})
	}
	ss.askedUpTo = ended
}

func (ss *sources) endedLocked() {
	ss.stream.changed.Broadcast()
	ss.stream.journal.retireLocked()
	ss.stream.dev.background.doneLocked()
}

// boundUnlocks bears with a failing Config.Bind for as long as with failing polls, and reports it once.
func (ss *sources) boundUnlocks(fn func()) error {
	s := ss.stream
	for outage := (pace.Outage{}); ; {
		err := s.dev.boundUnlocks(fn)
		if err == nil || s.dev.dead != nil || outage.Fail(time.Now()) {
			return err
		}
		if outage.Failures == 1 {
			s.failures.recordLocked(report.Errorf("prepare a thread for the sources of %s: %w", s.name(), err))
		}
		s.dev.runUnlocks(func() { time.Sleep(pace.Blame) })
	}
}

func (ss *sources) failedLocked(src *source, o outcome) {
	if !o.failed() || src.stopped {
		return
	}
	if o.own != nil {
		o.own = report.Errorf("%s: %w", src.name(), o.own)
	}
	cause := o.own
	if o.fatal != nil {
		cause = report.Errorf("%s: %w", src.name(), ss.stream.dev.dead)
	}
	ss.abortLocked(cause, o.own, []*source{src})
}

// abortLocked fails the stream's unfinished work, and then aborts some sources with cause.
// own is what is left of cause without the device's death, and may be nil.
func (ss *sources) abortLocked(cause, own error, some []*source) {
	s, d := ss.stream, ss.stream.dev
	if own != nil {
		s.failAllLocked(own)
	}
	for _, src := range some {
		ss.unwatchLocked(src)
		if src.Abort != nil {
			d.spawnLocked(func() { ss.abortOneUnlocks(src, cause) })
		}
	}
	s.journal.retireLocked()
}

func (ss *sources) abortOneUnlocks(src *source, cause error) {
	d := ss.stream.dev
	failed := func(o outcome, _ bool) {
		if o.own != nil {
			ss.stream.failures.recordLocked(report.Errorf("abort %s: %w", src.name(), o.own))
		}
	}
	if err := ss.boundUnlocks(func() { d.guardUnlocks(func() error { return src.Abort(cause) }, failed) }); !d.isDeadLocked(err) {
		failed(outcome{own: err}, false)
	}
}

// awaitRoundUnlocks waits until a round after the one with this number has asked every source.
func (ss *sources) awaitRoundUnlocks(ctx context.Context, begun uint64) error {
	for s := ss.stream; ss.rounds.Done() <= begun && ss.live > 0 && s.dev.dead == nil; {
		if ss.rounds.Begun() == begun {
			ss.askLocked()
		}
		if err := s.changed.Wait(ctx, &s.dev.mu, s.dev.background.asking.All()); err != nil {
			return s.gaveUpLocked(err)
		}
	}
	return nil
}
