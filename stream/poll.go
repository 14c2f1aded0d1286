package stream

import (
	"errors"
	"math/bits"
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	// A stream is given up once its polls have failed for this long, and this many times. The
	// count keeps a process that was stopped for a while from giving up at its first failure.
	longestOutage = 2 * time.Second
	fewestTries   = 16
)

// polls is how the polls of a stream are going, and who is waiting for them.
type polls struct {
	busy     bool   // The stream is on the poller's list of those with work.
	attended bool   // It is on the poller's list of those that somebody waits for.
	moved    bool   // One of its users has seen it move since the poller's last visit.
	starved  bool   // The holder of the queue lock is parked until there is room.
	waiters  int    // This counts the goroutines that are parked until some of its work ends.
	spinners int    // This counts the goroutines that wait by polling it themselves.
	seen     uint64 // This is the value that issued had at the poller's last visit.
	fenced   uint64 // This is one more than the fence that Stream.Poll is waiting for, or 0.
	notified uint64 // The driver will signal after the work up to here.
	stall    stall

	unvouched uint64 // This work was found to be waiting for a source, on this stream or on one that it follows.

	failures int       // This counts the polls in a row that failed.
	since    time.Time // This is when those failures began. On a dead device, it is when the queue last moved.
	reported bool      // A failure to follow the stream is reported only once until it moves on.
	doubt    error     // This poll's error is not reported yet, since it may prove to be the work's own.
}

var errUnchecked = report.New("it has ended, but no marker could be placed to tell whether it succeeded")

// pollUnlocks retires what has ended. It runs under Config.Bind. The work behind the last
// marker is looked at only if tail is true, since that takes the queue lock.
func (s *streamState) pollUnlocks(tail bool) {
	s.pollQueueUnlocks(tail)
	if s.done == s.ended {
		return
	}
	// What has ended here waits for the work that it follows, which has ended too but has
	// not been asked. That work may follow other work in turn.
	for chain := []position{{s, s.ended}}; len(chain) > 0; {
		last := chain[len(chain)-1]
		if last.seq <= last.stream.done {
			chain = chain[:len(chain)-1]
			continue
		}
		at, blocked := last.stream.blockerLocked()
		if !blocked || last.stream.polls.unvouched > last.stream.done {
			// It waits for sources, which have their own goroutine. No later poll need come this way.
			for _, link := range chain {
				link.stream.polls.unvouched = link.stream.done + 1
			}
			return
		}
		if at.seq > at.stream.ended {
			if at.stream.pollQueueUnlocks(true); at.seq > at.stream.ended {
				return
			}
		}
		chain = append(chain, at)
	}
}

// pollBoundUnlocks runs poll under Config.Bind.
func (s *streamState) pollBoundUnlocks(poll func()) {
	if err := s.dev.boundUnlocks(poll); err != nil {
		s.pollFailedLocked(err)
	}
}

func (s *streamState) pollQueueUnlocks(tail bool) {
	if s.dev.config.Sticky {
		s.searchMarkersUnlocks()
	} else {
		s.askInOrderUnlocks()
	}
	if tail && s.needsTailLocked() && s.tryQueueLocked() {
		defer s.unlockQueueLocked()
		s.pollTailUnlocks()
	}
	if s.dev.dead != nil && s.ended < s.issued && time.Since(s.polls.since) >= longestOutage {
		s.abandonLocked(s.dev.dead)
	}
}

// answer is what a marker said. At most one of its fields is set.
type answer struct {
	reached bool
	cause   error // The work has ended and failed.
	err     error // The poll failed.
}

func (s *streamState) askUnlocks(m *marker) (a answer) {
	s.markers.pin(m)
	defer s.unpinLocked(m)
	s.dev.poller.asking++
	defer func() { s.dev.poller.asking-- }()
	ended := false
	err := s.dev.callUnlocks(func() (err error) {
		if a.reached, err = m.Reached(); err != nil {
			ended = errors.As(err, new(*failedWork))
		}
		return err
	})
	switch {
	case err == nil:
		return a
	case ended && !s.dev.isDeadLocked(err):
		return answer{cause: err}
	}
	return answer{err: err}
}

// searchMarkersUnlocks is the poll of a sticky device. It asks the oldest marker, the newest,
// and then halves, so a stream that has not moved costs one query and one that has finished two.
func (s *streamState) searchMarkersUnlocks() {
	ms := &s.markers
	limit, stalled := s.issued, false // The markers above limit are known not to be reached.
	for step, began := 0, time.Now(); ; step++ {
		n := ms.before(limit + 1)
		if n == 0 {
			if stalled && s.ended <= limit {
				s.sawStallLocked(began)
			}
			return
		}
		m := ms.at([]int{0, n - 1, n / 2}[min(step, 2)])
		seq := m.seq
		switch a := s.askUnlocks(m); {
		case a.cause != nil: // Any piece up to here may be the first that failed.
			s.askInOrderUnlocks()
			return
		case a.err != nil:
			// The markers themselves may be what is broken, so start afresh, unless the
			// holder of the queue lock is counting on them.
			if !s.queue.taken() {
				ms.recycle(s.issued)
				ms.upTo = s.ended
			}
			s.pollFailedLocked(a.err)
			return
		case a.reached && !m.placed:
			// Another poll has dropped it meanwhile. The marker that took its place must be
			// reached too, or the backend could be closed under it.
		case a.reached:
			s.endLocked(seq)
		default:
			s.polls.failures, limit, stalled = 0, seq-1, true
		}
	}
}

// askInOrderUnlocks asks every marker, since a failure may show on only one.
func (s *streamState) askInOrderUnlocks() {
	for limit, began := s.issued, time.Now(); s.ended < limit && s.markers.placed.len() > 0; {
		m := s.markers.at(0)
		seq := m.seq
		a := s.askUnlocks(m)
		if a.err != nil && s.dev.dead == nil && seq > s.ended {
			a = s.askAgainUnlocks(seq, a.err)
		} else if a.err != nil && !m.failed { // Another poll has found the work good, so the error was this poll's.
			s.reportPollErrorLocked(a.err)
		}
		switch {
		case seq <= s.ended: // Another poll has found out meanwhile, and has dealt with any failure.
			continue
		case a.err != nil:
			s.pollFailedLocked(a.err)
			return
		case !a.reached && a.cause == nil:
			s.polls.failures = 0
			s.sawStallLocked(began)
			return
		}
		for unended := s.ended + 1; unended <= seq; unended++ {
			if e := s.entryLocked(unended); a.cause != nil {
				e.cause = a.cause
			} else if unended < seq && !s.dev.config.Sticky {
				e.cause = errUnchecked
			}
		}
		m.failed = a.cause != nil
		s.endLocked(seq)
	}
}

// askAgainUnlocks finds out what the oldest marker's error means. If the marker fails each
// time that a later one has just been reached, the driver is answering and the work has
// ended, so the error is the work's own.
func (s *streamState) askAgainUnlocks(seq uint64, err error) answer {
	if s.polls.doubt == nil && !s.polls.reported {
		s.polls.doubt = err
	}
	for range 2 {
		if later := s.askLaterUnlocks(answer{err: err}); !later.reached && later.cause == nil {
			return later
		}
		m := s.markers.first(seq)
		if m == nil || seq <= s.ended {
			return answer{err: err}
		}
		a := s.askUnlocks(m)
		if err = a.err; err == nil || s.dev.dead != nil || seq <= s.ended {
			return a
		}
	}
	s.polls.doubt = nil
	return answer{cause: err}
}

// askLaterUnlocks asks the second marker and then the newest, since the work behind a failure
// often fails too. It gives the first answer that is no error, or else failed.
func (s *streamState) askLaterUnlocks(failed answer) answer {
	ms := &s.markers
	for try := 0; try < 2 && ms.placed.len() > try+1; try++ {
		if a := s.askUnlocks(ms.at([]int{1, ms.placed.len() - 1}[try])); a.err == nil {
			return a
		}
	}
	return failed
}

// needsTailLocked reports whether the markers in place cannot show the end of the work.
func (s *streamState) needsTailLocked() bool {
	if s.ended == s.issued || s.dev.config.Sticky {
		return s.ended < s.issued && s.markers.placed.len() == 0
	}
	// A failing marker needs a later one to be judged by. Few are added, since they pile up in an outage.
	return s.markers.upTo < s.issued || bits.OnesCount(uint(s.polls.failures)) == 1
}

// pollTailUnlocks needs the queue lock. It prefers Idle, which does not block where placing a
// marker can. After failures it takes turns between the two.
func (s *streamState) pollTailUnlocks() {
	var err error
	asks := s.idler != nil && s.polls.failures%2 == 0
	if asks {
		seq, idle := s.issued, false
		err = s.dev.callUnlocks(func() (err error) {
			if idle, err = s.idler.Idle(); errors.Is(err, errors.ErrUnsupported) {
				asks, err = false, nil
			}
			return err
		})
		if !asks {
			s.idler = nil
		} else if err == nil {
			if s.polls.failures = 0; idle {
				s.endLocked(seq)
			}
		}
	}
	if !asks {
		err = s.placeMarkerUnlocks()
	}
	if err != nil {
		s.pollFailedLocked(err)
	}
}

// pollSucceededLocked is called when the queue is seen to move.
func (s *streamState) pollSucceededLocked() {
	p := &s.polls
	if doubt := p.doubt; doubt != nil {
		p.doubt = nil
		s.reportPollErrorLocked(doubt)
	}
	if p.failures, p.reported = 0, false; s.dev.dead != nil {
		p.since = time.Now()
	}
}

// reportPollErrorLocked reports a failure to follow the stream. The work itself may be fine.
func (s *streamState) reportPollErrorLocked(err error) {
	if s.dev.dead != nil || s.lost != nil || s.polls.reported {
		return
	}
	s.polls.reported = true
	s.recordLocked(report.Errorf("follow the progress of %s: %w", s.name(), err))
}

func (s *streamState) pollFailedLocked(err error) {
	p, d := &s.polls, s.dev
	if p.doubt == nil || s.ended == s.issued {
		p.doubt = nil
		s.reportPollErrorLocked(err)
	}
	if s.ended == s.issued || s.lost != nil {
		return
	}
	if p.failures++; p.failures == 1 && d.dead == nil {
		p.since = time.Now()
		s.progress.Broadcast() // A submitter that waits for room has the queue lock, so it must place any marker.
	}
	if d.isDeadLocked(err) || p.failures >= fewestTries && time.Since(p.since) >= longestOutage {
		s.abandonLocked(err)
	}
}

// abandonLocked gives up a stream whose work may still be running.
func (s *streamState) abandonLocked(cause error) {
	s.lost = report.Errorf("cannot tell whether the work on %s has ended, so what it uses is leaked: %w", s.name(), cause)
	if s.dev.dead == nil {
		s.failAllLocked(s.lost)
	}
	s.endLocked(s.issued)
	s.wakeAllLocked()
}
