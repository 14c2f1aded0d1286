package stream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/pace"
	"github.com/gpusink/gpusink/stream/internal/serial"
)

// poller polls a device's streams while they have work, on a goroutine of its own. It sweeps over all
// of them now and then, and in between polls only those that somebody waits for. Device.mu guards it.
type poller struct {
	dev     *Device
	turns   serial.Queue // A turn lasts until the device has no work.
	running bool
	dozing  bool           // The next sweep is far off, so more work has to bring it forward.
	busy    []*streamState // Each busy stream has work, or had at the last sweep.

	attended  []*streamState // Each attended stream is waited for, or was at the last pass.
	nextSweep time.Time
	hurried   time.Time     // A wait last began at this time.
	asked     time.Time     // The sources were last asked at this time.
	wake      chan struct{} // wake holds one nudge, so that a nudge before the sleep is not lost.

	asking int       // So many markers are being asked.
	began  time.Time // A round of polls last began at this time, with no marker being asked.

	spinning, mostSpinning int
	notifying              int
}

// mostNotifying bounds the requests for a signal that are in the driver at once, since each holds a thread.
const mostNotifying = 8

func (p *poller) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *poller) beginRoundLocked() time.Time {
	now := time.Now()
	if p.asking == 0 {
		p.began = now
	}
	return now
}

// reportedLocked gives the time at which a fault counts as reported. The poll that reports one
// can itself block, so its start is what counts.
func (p *poller) reportedLocked() time.Time {
	if p.asking > 0 && time.Since(p.began) <= pace.LongestReport {
		return p.began
	}
	return time.Now()
}

// hurryLocked has the attended streams polled often for a while.
func (p *poller) hurryLocked() {
	p.hurried = time.Now()
	p.nudge()
}

// attendLocked says that somebody is waiting for a stream. It reports whether that is news.
func (p *poller) attendLocked(s *streamState) bool {
	if s.polls.attended || s.journal.len() == 0 {
		return false
	}
	s.polls.attended, p.attended = true, append(p.attended, s)
	return true
}

func unattendLocked(s *streamState) bool {
	s.polls.attended = s.journal.len() > 0 && s.polls.parked > 0
	return !s.polls.attended
}

// pollSoonLocked is called for each new entry of s.
func (p *poller) pollSoonLocked(s *streamState) {
	if !s.polls.busy {
		s.polls.busy, p.busy = true, append(p.busy, s)
	}
	if !p.running {
		p.running = true
		p.dev.background.count++
		p.turns.Add()
	} else if p.dozing && p.dev.blame && p.dev.unfinished > 1 { // A fault now would have more than one suspect.
		p.dozing, p.nextSweep = false, time.Time{}
		p.nudge()
	}
}

func (p *poller) runUnlocks() {
	d := p.dev
	var sleeper wait.Sleeper
	defer sleeper.Close()
	p.dozing, p.nextSweep = false, time.Now().Add(pace.Blame)
	// It stays until a whole sweep has seen no new work, so that a loop of launch and
	// Sync does not start a goroutine each time round.
	for pause, clock, newWork := pace.Blame, d.clock, true; len(p.busy) > 0 || newWork && !d.closed; {
		d.runUnlocks(func() { sleeper.Sleep(pause, p.wake) })
		began := p.beginRoundLocked()
		if !began.Before(p.nextSweep) || d.closed {
			polled := p.sweepUnlocks()
			clock, newWork = d.clock, d.clock != clock
			// More work is likely to follow new work, and waking the poller costs a launch.
			sweep := pace.Sweep{Took: time.Since(began), Polled: polled, NewWork: newWork, Blame: d.blame && (newWork || d.unfinished > 1)}
			began = time.Now()
			pause, p.dozing = sweep.Next()
			p.nextSweep = began.Add(pause)
		} else {
			d.pollAllUnlocks(p.attended)
		}
		pause = pace.Sleep(p.waitersPauseLocked(), time.Since(began), time.Until(p.nextSweep))
		newWork = newWork || d.clock != clock
	}
	p.attended, p.running = slices.DeleteFunc(p.attended, unattendLocked), false
	d.background.doneLocked()
}

// sweepUnlocks polls the busy streams and has their sources asked.
func (p *poller) sweepUnlocks() (polled int) {
	if d := p.dev; d.unfinished > 0 && len(d.watching) > 0 && time.Since(p.asked) >= pace.Sources(len(d.watching)) {
		p.asked = time.Now()
		for s := range d.watching {
			s.sources.askLocked()
		}
	}
	polled = p.dev.pollAllUnlocks(p.busy)
	p.busy = slices.DeleteFunc(p.busy, func(s *streamState) bool {
		s.polls.busy, s.polls.moved = s.journal.len() > 0, false
		return !s.polls.busy
	})
	return polled
}

// dueLocked reports whether a pass should poll the stream. A fault stalls a stream, so one that is moving has none to be
// polled for. That poll would keep the lock from its user, and take its journal to another processor.
func dueLocked(s *streamState) bool {
	return s.journal.len() > 0 && s.polls.spinning == 0 && (!s.polls.moved || s.polls.attended)
}

// pollAllUnlocks polls the streams that are due, under one Config.Bind.
func (d *Device) pollAllUnlocks(streams []*streamState) (polled int) {
	first := slices.IndexFunc(streams, dueLocked)
	if first < 0 {
		return 0
	}
	polling := streams[first]
	defer func() {
		if polling != nil { // Its backend is ending this goroutine.
			polling.polls.failedLocked(report.Panic(nil))
		}
	}()
	err := d.boundUnlocks(func() {
		for _, polling = range streams {
			if p, jn := &polling.polls, &polling.journal; dueLocked(polling) {
				// Taking the queue lock from a busy submitter would cost it more than the poll is worth.
				p.pollUnlocks(p.seen == jn.issued || p.wanted > jn.Retired)
				p.seen = jn.issued
				polled++
			}
		}
	})
	polling = nil
	for i := 0; i < len(streams) && err != nil; i++ {
		if dueLocked(streams[i]) {
			streams[i].polls.failedLocked(err)
		}
	}
	return polled
}

// waitersPauseLocked says how soon the attended streams need their next poll.
func (p *poller) waitersPauseLocked() time.Duration {
	pause, age := pace.Longest, time.Since(p.hurried)
	p.attended = slices.DeleteFunc(p.attended, unattendLocked)
	for _, s := range p.attended {
		signalled := s.polls.notified == s.journal.issued
		if pause = min(pause, pace.Waiter(age, signalled)); age >= pace.NotifyAfter && !signalled {
			p.notifyLocked(s)
		}
	}
	return pause
}

// notifyLocked asks the driver for a signal, on a goroutine of its own, since that can block where a poll cannot.
func (p *poller) notifyLocked(s *streamState) {
	d, sp, q := p.dev, &s.polls, &s.queue
	if sp.wanted != s.journal.issued || sp.notifier == nil || p.notifying >= mostNotifying || d.dead != nil || q.gate.IsShut() || q.lock.Taken() {
		return
	}
	sp.notified = s.journal.issued
	p.notifying++
	d.spawnLocked(func() {
		defer func() { p.notifying-- }()
		if sp.notified != s.journal.issued || sp.notifier == nil || !q.tryLocked() {
			sp.notified = 0
			p.nudge()
			return
		}
		defer q.leaveLocked()
		if q.admitUnlocks() != nil { // A slow poll finds the end.
			return
		}
		unsupported := false
		err := q.putUnlocks(context.Background(), func() error {
			err := sp.notifier.Notify(p.signal)
			unsupported = errors.Is(err, errors.ErrUnsupported)
			return err
		})
		if err != nil {
			sp.notifier, sp.notified = nil, 0
			p.nudge()
		}
		if err != nil && !unsupported {
			sp.reportLocked(err)
		}
	})
}

// signal runs on the driver's thread.
func (p *poller) signal() {
	p.dev.mu.Lock()
	defer p.dev.mu.Unlock()
	p.hurryLocked()
}
