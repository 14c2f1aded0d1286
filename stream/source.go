package stream

import (
	"context"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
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
// depends on, so that one which blocks or exits harms no other stream.
type sources struct {
	list []*source // Stopped ones stay for a while, so that stopping takes a constant time.
	live int

	running   bool
	due       bool   // Another round is wanted.
	begun     uint64 // This counts the rounds that have begun.
	finished  uint64 // This is the number of the last round that asked every source.
	askedUpTo uint64 // The work up to here had ended when that round began.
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
		c.unwatchLocked(watched)
		c.retireLocked()
	}, nil
}

func (s *streamState) liveSourcesLocked() []*source {
	return slices.DeleteFunc(slices.Clone(s.sources.list), func(src *source) bool { return src.stopped })
}

func (s *streamState) unwatchLocked(src *source) {
	if src.stopped {
		return
	}
	ss := &s.sources
	src.stopped = true
	if ss.live--; ss.live == 0 {
		delete(s.dev.watching, s)
		s.progress.Broadcast()
	}
	if len(ss.list) > 2*ss.live {
		ss.list = s.liveSourcesLocked() // A round may be reading the old list.
	}
}

// askSourcesLocked makes sure that another round begins.
func (s *streamState) askSourcesLocked() {
	ss := &s.sources
	if ss.live == 0 || s.dev.dead != nil {
		return
	}
	if ss.due = true; !ss.running {
		ss.running = true
		s.dev.spawnLocked(func() { s.runRoundsUnlocks() })
	}
}

func (s *streamState) runRoundsUnlocks() {
	d, ss := s.dev, &s.sources
	defer d.asking.Stop(d.asking.Enter())
	defer func() {
		if ss.running = false; ss.finished < ss.begun { // A Poll has ended this goroutine.
			s.askSourcesLocked()
		}
	}()
	for ss.due {
		ss.due = false
		ss.begun++
		ended, list := s.ended, ss.list
		if err := s.boundPatientlyUnlocks(func() {
			for _, src := range list {
				s.askSourceUnlocks(src)
			}
		}); err != nil && d.dead == nil { // Work that cannot be vouched for must not read clean.
			for _, src := range list {
				s.sourceFailedLocked(src, outcome{own: err})
			}
		}
		ss.finished, ss.askedUpTo = ss.begun, ended
		s.progress.Broadcast()
		s.retireLocked()
	}
}

// boundPatientlyUnlocks bears with a failing Config.Bind for as long as with failing polls, and reports it once.
func (s *streamState) boundPatientlyUnlocks(fn func()) error {
	for start, tries := time.Now(), 1; ; tries++ {
		err := s.dev.boundUnlocks(fn)
		if err == nil || s.dev.dead != nil || tries >= fewestTries && time.Since(start) >= longestOutage {
			return err
		}
		if tries == 1 {
			s.recordLocked(report.Errorf("prepare a thread for the sources of %s: %w", s.name(), err))
		}
		s.dev.runUnlocks(func() { time.Sleep(blameTick) })
	}
}

func (s *streamState) askSourceUnlocks(src *source) {
	if !src.stopped {
		s.dev.guardUnlocks(src.Poll, func(o outcome) { s.sourceFailedLocked(src, o) })
	}
}

func (s *streamState) sourceFailedLocked(src *source, o outcome) {
	if !o.failed() || src.stopped {
		return
	}
	if o.own != nil {
		o.own = report.Errorf("%s: %w", src.name(), o.own)
	}
	cause := o.own
	if s.dev.poisonLocked(o.fatal); o.fatal != nil {
		cause = report.Errorf("%s: %w", src.name(), s.dev.dead)
	}
	s.abortLocked(cause, o, []*source{src})
}

// abortLocked fails the stream's unfinished work, and then aborts these sources with cause.
// o is what Device.sort made of cause, since that cannot run under the lock.
func (s *streamState) abortLocked(cause error, o outcome, sources []*source) {
	d := s.dev
	if d.poisonLocked(o.fatal); o.own != nil {
		s.failAllLocked(o.own)
	}
	for _, src := range sources {
		if s.unwatchLocked(src); src.Abort == nil {
			continue
		}
		failed := func(o outcome) {
			if d.poisonLocked(o.fatal); o.own != nil {
				s.recordLocked(report.Errorf("abort %s: %w", src.name(), o.own))
			}
		}
		d.spawnLocked(func() {
			if err := s.boundPatientlyUnlocks(func() { d.guardUnlocks(func() error { return src.Abort(cause) }, failed) }); !d.isDeadLocked(err) {
				failed(outcome{own: err})
			}
		})
	}
	s.retireLocked()
}

// awaitRoundUnlocks waits until a round after the one with this number has asked every source.
func (s *streamState) awaitRoundUnlocks(ctx context.Context, begun uint64) error {
	ss := &s.sources
	for ss.finished <= begun && ss.live > 0 && s.dev.dead == nil {
		if ss.begun == begun || !ss.running { // A round whose Poll ended its goroutine never finishes.
			s.askSourcesLocked()
		}
		if err := s.progress.Wait(ctx, &s.dev.mu, s.dev.asking.All()); err != nil {
			return s.gaveUpLocked(err)
		}
	}
	return nil
}
