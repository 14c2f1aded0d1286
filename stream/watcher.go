package stream

import (
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/wait"
)

const (
	// blameTick is how often a device with several launches in flight is polled.
	// Markers cannot be read once a fault is reported, which for an assert is only
	// a millisecond after it happens, and a stall can take two ticks to show.
	blameTick = 300 * time.Microsecond
	// slowTick is how often it is otherwise: well inside the 50 ms in which a fault
	// is to be noticed.
	slowTick = 5 * time.Millisecond
	// With nobody waiting, the watcher rests for each busy stream that it polled, up to
	// longestRest. A stream's poll costs the launches beside it some 15 µs, so while work
	// is coming it rests longer for each but the first few.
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

// watcher is the goroutine that polls a device's streams while they have work.
type watcher struct {
	running bool
	dozing  bool          // asleep for slowTick, so more work has to wake it
	resting bool          // asleep after polling many streams, so only a wait wakes it
	streams []*core       // each has work, or had at the last pass
	due     []*core       // room for those that a pass polls
	hurried time.Time     // when a wait last began
	wake    chan struct{} // holds one nudge

	spinning, mostSpinning int
	notifying              int
}

func (w *watcher) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// hurry makes the watcher poll often for a while.
func (w *watcher) hurry() {
	w.hurried = time.Now()
	w.nudge()
}

// watch is called for each new entry of s.
func (d *Device) watch(s *core) {
	w := &d.watcher
	if !s.tracker.watched {
		s.tracker.watched = true
		w.streams = append(w.streams, s)
	}
	if !w.running {
		w.running = true
		go d.runWatcher()
	} else if w.dozing && d.ambiguous() {
		w.rouse()
	}
}

// rouse ends a slow tick or a rest early.
func (w *watcher) rouse() {
	if w.dozing || w.resting {
		w.dozing, w.resting = false, false
		w.nudge()
	}
}

// ambiguous reports whether a fault now would have more than one suspect.
func (d *Device) ambiguous() bool { return d.blame && d.unfinished > 1 }

func (d *Device) runWatcher() {
	w := &d.watcher
	var sleeper wait.Sleeper
	d.mu.Lock()
	defer d.mu.Unlock()
	// It stays until a whole pass has seen no new work, so that a loop of launch and
	// Sync does not start a goroutine each time round.
	for pause, clock := blameTick, uint64(0); len(w.streams) > 0 || d.clock != clock && !d.closed; {
		clock, w.dozing = d.clock, pause == slowTick && !w.resting
		d.unlocked(func() { sleeper.Sleep(pause, w.wake) })
		w.dozing, w.resting = false, false
		began := time.Now()
		polled := d.pass()
		// With very many streams, spend at most half the time polling.
		pause = min(max(d.nextPause(d.clock != clock), time.Since(began)), slowTick)
		if rest := w.rest(polled, d.clock != clock); rest > pause {
			pause, w.resting = rest, true
		}
	}
	sleeper.Close()
	w.running = false
	d.quiet.Broadcast()
}

// rest counts only the streams that are still busy, so that one which is left alone is
// polled often enough for its first suspect to be right.
func (w *watcher) rest(polled int, newWork bool) time.Duration {
	if slices.ContainsFunc(w.streams, (*core).awaited) {
		return 0
	}
	busy := time.Duration(min(polled, len(w.streams)))
	rest := busy * restEach
	if newWork {
		rest = max(rest, (busy-fewStreams)*restBeside)
	}
	return min(rest, longestRest)
}

// awaited reports whether anybody waits for the stream's work, or for room in it.
func (s *core) awaited() bool { return s.tracker.wanted > s.done || s.tracker.starved }

func (d *Device) pass() (polled int) {
	w := &d.watcher
	forget := func(s *core) bool {
		t := &s.tracker
		t.watched = s.journal.len() > 0
		t.moved = t.moved && t.watched // it says nothing of the next work
		return !t.watched
	}
	if w.streams = slices.DeleteFunc(w.streams, forget); len(w.streams) == 0 {
		return 0
	}
	streams := w.due[:0]
	for _, s := range w.streams {
		// A fault stalls a stream, so one that is moving has none to be polled for. A poll
		// from here would keep the lock from its user, and take its journal to another processor.
		if t := &s.tracker; t.spinners == 0 && (!t.moved || s.awaited()) {
			streams = append(streams, s)
		}
		s.tracker.moved = false
	}
	defer func() { clear(streams); w.due = streams }()
	if len(streams) == 0 && len(d.sources) == 0 {
		return 0
	}
	err := d.bound(func() {
		d.pollSources()
		for _, s := range streams {
			t := &s.tracker
			// Taking the turn from a busy submitter would cost it more than the poll is worth.
			s.poll(t.seen == s.issued || t.wanted > s.done)
			t.seen = s.issued
		}
	})
	if err != nil {
		for _, s := range streams {
			s.pollFailed(err)
		}
	}
	w.streams = slices.DeleteFunc(w.streams, forget)
	return len(streams)
}

func (d *Device) nextPause(newWork bool) time.Duration {
	w := &d.watcher
	pause, age := slowTick, time.Since(w.hurried)
	// More work is likely to follow new work, and rousing the watcher costs a launch.
	if d.ambiguous() || newWork && d.blame {
		pause = blameTick
	}
	for _, s := range w.streams {
		t := &s.tracker
		if t.starved {
			pause = min(pause, blameTick)
		}
		awaited := t.waiters > 0 || t.wanted > s.done && s.callbacks.awaitsWork()
		if !awaited || t.notified == s.issued && age >= notifyAfter {
			continue
		}
		pause = min(pause, max(fastTick, min(age/ageFraction, blameTick)))
		if age >= notifyAfter && t.wanted == s.issued && s.notifier != nil && w.notifying < mostAtOnce && s.tryTurn() {
			t.notified = s.issued
			w.notifying++
			d.spawn(s.notify) // it can block where a poll cannot
		}
	}
	return pause
}

// notify has been given the turn.
func (s *core) notify() {
	defer s.endTurn()
	d := s.dev
	defer func() { d.watcher.notifying-- }()
	if err := d.callBound(func() error {
		if s.admitter != nil && s.admitter.Admit() != nil {
			return nil // the slow tick finds the end
		}
		return s.notifier.Notify(d.signal)
	}); err != nil {
		s.notifier, s.tracker.notified = nil, 0
		s.complain(err)
		d.watcher.nudge()
	}
}

// signal runs on the driver's thread.
func (d *Device) signal() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watcher.hurry()
}
