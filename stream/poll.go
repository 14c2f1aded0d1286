package stream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/pace"
)

var errUnchecked = report.New("it has ended, but no marker could be placed to tell whether it succeeded")

// pollUnlocks retires what has ended. It runs under Config.Bind. The work behind the last
// marker is looked at only if tail is true, since that takes the queue lock.
func (p *polls) pollUnlocks(tail bool) {
	p.pollQueueUnlocks(tail)
	if jn := &p.stream.journal; jn.Retired < jn.ended {
		pollFollowedUnlocks(position{Line: &jn.Line, Seq: jn.ended})
	}
}

// pollFollowedUnlocks is for work that has ended and waits for the work that it follows, which
// has ended too but has not been asked. That work may follow other work in turn.
func pollFollowedUnlocks(ended position) {
	for chain := []position{ended}; len(chain) > 0; {
		last := chain[len(chain)-1]
		if last.Seq <= last.Retired {
			chain = chain[:len(chain)-1]
			continue
		}
		jn := &last.Stream.journal
		blocker := jn.blockerLocked()
		if blocker == nil || last.Stream.polls.awaitsSource > last.Retired {
			// It waits for sources, which have their own goroutine. No later poll need come this way.
			for _, at := range chain {
				at.Stream.polls.awaitsSource = at.Retired + 1
			}
			return
		}
		writer, retired := *blocker, jn.Retired
		other := writer.Stream
		if writer.Seq > other.journal.ended {
			other.polls.pollQueueUnlocks(true)
		}
		switch {
		case writer.Seq <= other.journal.ended:
			chain = append(chain, writer.position)
		case writer.ordered || other.polls.outage.Failures > 0:
			return
		case jn.Retired == retired: // The writer has not ended though the shared use has, so that did not wait for its output.
			more := jn.oldest().more
			more.follows = slices.DeleteFunc(more.follows, func(l link) bool { return l == writer })
			jn.retireLocked()
		}
	}
}

// boundUnlocks runs poll under Config.Bind.
func (p *polls) boundUnlocks(poll func()) {
	if err := p.stream.dev.boundUnlocks(poll); err != nil {
		p.failedLocked(err)
	}
}

func (p *polls) pollQueueUnlocks(tail bool) {
	s, jn := p.stream, &p.stream.journal
	p.askMarkersUnlocks()
	if tail && p.needsTailLocked() && s.queue.tryLocked() {
		defer s.queue.leaveLocked()
		p.pollTailUnlocks()
	}
	if s.dev.dead != nil && jn.ended < jn.issued && time.Since(p.lastMove) >= pace.LongestOutage {
		p.abandonLocked(s.dev.dead)
	}
}

// askUnlocks asks a marker. With a cause, the work has ended and failed. With err, the poll has.
func (p *polls) askUnlocks(m *marker) (reached bool, cause, err error) {
	d := p.stream.dev
	p.markers.Pin(m)
	defer p.unpinLocked(m)
	d.poller.asking++
	defer func() { d.poller.asking-- }()
	failed := false
	err = d.callUnlocks(func() (err error) {
		reached, err = m.Own.Reached()
		failed = err != nil && errors.As(err, new(*failedWork))
		return err
	})
	if failed && !d.isDeadLocked(err) {
		return true, err, nil
	}
	return reached, nil, err
}

// askMarkersUnlocks asks the markers in order, since a failure may show on only one. Where one answer
// vouches for all earlier work, both ends are tried and then the halves. The oldest comes first only if the last poll stopped there.
func (p *polls) askMarkersUnlocks() {
	jn, sticky := &p.stream.journal, p.stream.dev.config.Sticky
	limit, leaps, stalled := jn.issued, sticky, false // The markers above limit are not asked.
	step, began := 0, time.Now()
	for oldestFirst := p.stall.At(jn.ended); ; step++ {
		n, i := p.markers.Before(limit+1), 0
		if n == 0 {
			if stalled && jn.ended <= limit {
				p.stall.Saw(jn.ended, began)
			}
			return
		}
		if leaps && step > 1 {
			i = n / 2
		} else if leaps && oldestFirst == (step == 1) {
			i = n - 1
		}
		m := p.markers.At(i)
		seq := m.Seq
		switch reached, cause, err := p.askUnlocks(m); {
		case err != nil:
			p.failedLocked(err)
			return
		case seq <= jn.ended: // Another poll has found out meanwhile, and has dealt with any failure.
		case !reached:
			p.outage, limit, stalled = pace.Outage{}, seq-1, true
		case cause != nil && i > 0: // Any work up to here may be the first that failed.
			leaps = false
		default:
			for unended := jn.ended + 1; unended <= seq; unended++ {
				if cause != nil || unended < seq && !sticky {
					jn.extraLocked(jn.atLocked(unended)).cause = cmp.Or(cause, errUnchecked)
				}
			}
			jn.endLocked(seq)
		}
	}
}

// needsTailLocked reports whether the markers in place cannot show the end of the work.
func (p *polls) needsTailLocked() bool {
	return p.markers.UpTo < p.stream.journal.issued && (p.markers.Len() == 0 || !p.stream.dev.config.Sticky)
}

// noWait makes a call that would wait give up at once.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// pollTailUnlocks needs the queue lock. It prefers Idle, which does not block where placing a
// marker can. After failures it takes turns between the two.
func (p *polls) pollTailUnlocks() {
	jn := &p.stream.journal
	if p.idler != nil && p.outage.Failures%2 == 0 {
		seq, idle, unsupported := jn.issued, false, false
		err := p.stream.dev.callUnlocks(func() (err error) {
			idle, err = p.idler.Idle()
			unsupported = errors.Is(err, errors.ErrUnsupported)
			return err
		})
		switch {
		case unsupported:
			p.idler = nil
		case err != nil:
			p.failedLocked(err)
		case idle:
			jn.endLocked(seq)
		default:
			p.outage = pace.Outage{}
		}
		if !unsupported {
			return
		}
	}
	if err := p.placeUnlocks(noWait); err != nil && !timedOut(err) {
		p.failedLocked(err)
	}
}

// movedLocked is called when the queue is seen to pass the work up to seq.
func (p *polls) movedLocked(seq uint64) {
	p.markers.Passed(seq)
	p.outage, p.reported = pace.Outage{}, false
	if p.stream.dev.dead != nil {
		p.lastMove = time.Now()
	}
}

// reportLocked reports a failure to follow the stream. The work itself may be fine.
func (p *polls) reportLocked(err error) {
	if s := p.stream; s.dev.dead == nil && s.lost == nil && !p.reported {
		p.reported = true
		s.failures.recordLocked(report.Errorf("follow the progress of %s: %w", s.name(), err))
	}
}

func (p *polls) failedLocked(err error) {
	s := p.stream
	p.reportLocked(err)
	if s.journal.ended == s.journal.issued || s.lost != nil {
		return
	}
	if p.outage.Fail(time.Now()) || s.dev.isDeadLocked(err) {
		p.abandonLocked(err)
	}
}

// abandonLocked gives up a stream whose work may still be running.
func (p *polls) abandonLocked(cause error) {
	s := p.stream
	s.lost = report.Errorf("cannot tell whether the work on %s has ended, so what it uses is leaked: %w", s.name(), cause)
	if s.dev.dead == nil {
		s.failAllLocked(s.lost)
	}
	s.journal.endLocked(s.journal.issued)
	s.wakeAllLocked()
}
