package stream

import (
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

const (
	// blameTick is how often a device with several launches in flight is polled.
	// Markers cannot be read once a fault is reported, which for an assert is only
	// a millisecond after it happens, and a stall can take two ticks to show.
	blameTick = 300 * time.Microsecond
	// slowTick is how often it is otherwise, which is well inside the 50 ms in which a
	// fault is to be noticed.
	slowTick = 5 * time.Millisecond
	// The poller rests for each busy stream that it polled, up to longestRest. A stream's
	// poll costs the launches beside it some 15 µs, so while work is coming it rests longer
	// for each but the first few.
	restEach    = 25 * time.Microsecond
	restBeside  = 250 * time.Microsecond
	fewStreams  = 4
	longestRest = 25 * time.Millisecond
	// A parked waiter is polled for at this fraction of its age, so that it is late
	// by about 1% at most, but no more often than fastTick.
	ageFraction = 64
	fastTick    = 20 * time.Microsecond
	// notifyAfter is the age at which a wait asks the driver for a signal. That
	// holds the queue up for some 100 µs, too long to spend on a shorter wait.
	notifyAfter = 8 * time.Millisecond
)

// poller is the goroutine that polls a device's streams while they have work. It sweeps
// over all of them now and then, and in between polls only those that somebody waits for.
type poller struct {
	running bool
	dozing  bool           // The next sweep is a slowTick away, so more work has to bring it forward.
	busy    []*streamState // Each has work, or had at the last sweep.

	attended  []*streamState // Each is waited for, or was at the last pass.
	due       []*streamState // A pass reuses this list for the streams that it polls.
	nextSweep time.Time
	hurried   time.Time     // This is when a wait last began.
	asked     time.Time     // This is when it last had the sources asked.
	wake      chan struct{} // It holds one nudge, so that a nudge before the sleep is not lost.

	asking int       // This counts the markers that are being asked.
	began  time.Time // This is when a round of polls last began with none being asked.

	spinning, mostSpinning int
	notifying              int
}

func (p *poller) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *poller) beginRound() time.Time {
	now := time.Now()
	if p.asking == 0 {
		p.began = now
	}
	return now
}

// hurryLocked makes the poller poll the attended streams often for a while.
func (d *Device) hurryLocked() {
	d.poller.hurried = time.Now()
	d.poller.nudge()
}

// attendLocked tells the poller that somebody is waiting for the stream. It reports
// whether that is news.
func (s *streamState) attendLocked() bool {
	if s.polls.attended || s.journal.len() == 0 {
		return false
	}
	s.polls.attended = true
	s.dev.poller.attended = append(s.dev.poller.attended, s)
	return true
}

// awaitedLocked reports whether somebody is waiting for the stream's work to end.
func (s *streamState) awaitedLocked() bool {
	return s.polls.waiters > 0 || s.markers.wanted > s.done && (s.callbacks.waiting.len() > 0 || len(s.dependents) > 0)
}

// pollSoonLocked is called for each new entry of s.
func (d *Device) pollSoonLocked(s *streamState) {
	p := &d.poller
	if !s.polls.busy {
		s.polls.busy = true
		p.busy = append(p.busy, s)
	}
	if !p.running {
		p.running = true
		go d.runPoller()
	} else if p.dozing && d.ambiguousLocked() {
		p.dozing, p.nextSweep = false, time.Time{}
		p.nudge()
	}
}

// ambiguousLocked reports whether a fault now would have more than one suspect.
func (d *Device) ambiguousLocked() bool { return d.blame && d.unfinished > 1 }

func (d *Device) runPoller() {
	p := &d.poller
	var sleeper wait.Sleeper
	finished := false
	d.mu.Lock()
	defer func() {
		sleeper.Close()
		if p.running = !finished; p.running { // A backend has ended this goroutine.
			go d.runPoller()
		}
		d.quiet.Broadcast()
		d.mu.Unlock()
	}()
	p.dozing, p.nextSweep = false, time.Now().Add(blameTick)
	// It stays until a whole sweep has seen no new work, so that a loop of launch and
	// Sync does not start a goroutine each time round.
	for pause, clock, newWork := blameTick, d.clock, true; len(p.busy) > 0 || newWork && !d.closed; {
		d.runUnlocks(func() { sleeper.Sleep(pause, p.wake) })
		began := p.beginRound()
		if !began.Before(p.nextSweep) || d.closed {
			polled := d.sweepUnlocks()
			clock, newWork = d.clock, d.clock != clock
			d.planSweepLocked(polled, newWork, time.Since(began))
			began = time.Now()
		} else {
			d.pollAllUnlocks(p.attended)
		}
		// With very many waiters, this keeps polling to half of the time.
		pause = min(max(d.waitersPauseLocked(), time.Since(began)), time.Until(p.nextSweep))
		pause = max(pause, fastTick)
		newWork = newWork || d.clock != clock
	}
	p.attended = slices.DeleteFunc(p.attended, (*streamState).unattendLocked)
	finished = true
}

// sweepUnlocks polls the busy streams and has their sources asked.
func (d *Device) sweepUnlocks() (polled int) {
	p := &d.poller
	forget := func(s *streamState) bool {
		s.polls.busy, s.polls.moved = s.journal.len() > 0, false
		return !s.polls.busy
	}
	if d.unfinished > 0 && len(d.watching) > 0 && time.Since(p.asked) >= max(time.Millisecond, time.Duration(len(d.watching))*restEach) {
		p.asked = time.Now()
		for s := range d.watching {
			s.askSourcesLocked()
		}
	}
	polled = d.pollAllUnlocks(p.busy)
	p.busy = slices.DeleteFunc(p.busy, forget)
	return polled
}

func (d *Device) pollAllUnlocks(streams []*streamState) (polled int) {
	due := d.poller.due
	for _, s := range streams {
		// A fault stalls a stream, so one that is moving has none to be polled for. A poll
		// from here would keep the lock from its user, and take its journal to another processor.
		if s.journal.len() > 0 && s.polls.spinners == 0 && (!s.polls.moved || s.polls.attended) {
			due = append(due, s)
		}
	}
	if len(due) == 0 {
		return 0
	}
	next := 0
	defer func() {
		if next < len(due) { // Its backend is ending this goroutine.
			due[next].pollFailedLocked(report.Panic(nil))
		}
		d.poller.due = emptied(due)
	}()
	err := d.boundUnlocks(func() {
		for ; next < len(due); next++ {
			s := due[next]
			// Taking the queue lock from a busy submitter would cost it more than the poll is worth.
			s.pollUnlocks(s.polls.seen == s.issued || s.markers.wanted > s.done)
			s.polls.seen = s.issued
		}
	})
	for ; next < len(due); next++ {
		due[next].pollFailedLocked(err)
	}
	return len(due)
}

func (d *Device) planSweepLocked(polled int, newWork bool, took time.Duration) {
	p, pause := &d.poller, slowTick
	// More work is likely to follow new work, and waking the poller costs a launch.
	if d.ambiguousLocked() || newWork && d.blame {
		pause = max(blameTick, min(took, slowTick))
	}
	// Only the streams that are still busy count, so that one which is left alone is polled
	// often enough for its first suspect to be right.
	rest := restAfter(min(polled, len(p.busy)), newWork)
	p.dozing, p.nextSweep = pause == slowTick && rest < pause, time.Now().Add(max(pause, rest))
}

func restAfter(streams int, newWork bool) time.Duration {
	rest := time.Duration(streams) * restEach
	if newWork {
		rest = max(rest, time.Duration(streams-fewStreams)*restBeside)
	}
	return min(rest, longestRest)
}

func (s *streamState) unattendLocked() bool {
	s.polls.attended = s.journal.len() > 0 && (s.polls.starved || s.awaitedLocked())
	return !s.polls.attended
}

// waitersPauseLocked says how soon the attended streams need their next poll.
func (d *Device) waitersPauseLocked() time.Duration {
	p := &d.poller
	pause, age := longestRest, time.Since(p.hurried)
	p.attended = slices.DeleteFunc(p.attended, (*streamState).unattendLocked)
	for _, s := range p.attended {
		switch {
		case !s.awaitedLocked(): // A submitter only waits for room, and the GPU has plenty to do meanwhile.
			pause = min(pause, blameTick)
		case s.polls.notified == s.issued && age >= notifyAfter && !s.polls.starved:
			pause = min(pause, slowTick)
		default:
			pause = min(pause, max(fastTick, min(age/ageFraction, blameTick)))
			if age >= notifyAfter {
				s.startNotifyLocked()
			}
		}
	}
	return pause
}

// startNotifyLocked asks the driver for a signal, on a goroutine of its own, since that can
// block where a poll cannot.
func (s *streamState) startNotifyLocked() {
	d := s.dev
	if s.markers.wanted != s.issued || s.notifier == nil || d.poller.notifying >= mostAtOnce || d.dead != nil || !s.tryQueueLocked() {
		return
	}
	s.polls.notified = s.issued
	d.poller.notifying++
	d.spawnLocked(func() { s.notifyUnlocks() })
}

// notifyUnlocks asks the backend for a signal. It takes over the queue lock from startNotifyLocked.
func (s *streamState) notifyUnlocks() {
	d := s.dev
	s.queue.holder = rt.Goroutine()
	defer s.unlockQueueLocked()
	defer func() { d.poller.notifying-- }()
	unsupported := false
	err := d.callBoundUnlocks(func() error {
		if s.admitter != nil && s.admitter.Admit() != nil {
			return nil //nolint:nilerr // The slow tick finds the end.
		}
		err := s.notifier.Notify(d.signal)
		unsupported = errors.Is(err, errors.ErrUnsupported)
		return err
	})
	if err == nil {
		return
	}
	if s.notifier, s.polls.notified = nil, 0; !unsupported {
		s.reportPollErrorLocked(err)
	}
	d.poller.nudge()
}

// signal runs on the driver's thread.
func (d *Device) signal() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hurryLocked()
}
