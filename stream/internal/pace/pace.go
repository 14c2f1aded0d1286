// Package pace says when to poll next, and what past polls are worth. It reads no clock.
package pace

import "time"

const (
	// Blame is how often a device with several launches in flight is polled. Markers cannot be
	// read once a fault is reported, which for an assert is only a millisecond after it happens,
	// and a stall can take two polls to show.
	Blame = 300 * time.Microsecond
	// Slow is how often a device is polled otherwise, which is well inside the 50 ms in which a
	// fault is to be noticed.
	Slow = 5 * time.Millisecond
	// Spin is how long a waiter polls for itself before it parks. Waking a parked
	// goroutine takes several times as long as a short kernel.
	Spin = 100 * time.Microsecond
	// NotifyAfter is the age at which a wait asks the driver for a signal. That
	// holds the queue up for some 100 µs, too long to spend on a shorter wait.
	NotifyAfter = 8 * time.Millisecond
	// Longest bounds every pause.
	Longest = 25 * time.Millisecond

	// The poller rests for each stream that it polled. A stream's poll costs the launches
	// beside it some 15 µs, so while work is coming it rests longer for each but the first few.
	restEach   = 25 * time.Microsecond
	restBeside = 250 * time.Microsecond
	fewStreams = 4
	// A parked waiter is polled for at this fraction of its age, so that it is late by about 1% at most.
	ageFraction = 64
	fastest     = 20 * time.Microsecond
)

// Sweep is one poll of all of a device's busy streams.
type Sweep struct {
	Took    time.Duration
	Polled  int  // Polled counts the streams that were polled, whether or not work was left on them.
	NewWork bool // Work has come since the sweep before.
	Blame   bool // A fault would have several suspects, or soon will.
}

// Next gives the time to the next sweep. dozing says that more work has to bring it forward.
func (s Sweep) Next() (pause time.Duration, dozing bool) {
	pause, rest := Slow, time.Duration(s.Polled)*restEach
	if s.Blame {
		pause = max(Blame, min(s.Took, Slow))
	}
	if s.NewWork {
		rest = max(rest, time.Duration(s.Polled-fewStreams)*restBeside)
	}
	return max(pause, min(rest, Longest)), pause == Slow && rest < Slow
}

// Waiter gives the time between the polls for a wait of this age. signalled says that the driver will tell of its end.
func Waiter(age time.Duration, signalled bool) time.Duration {
	if signalled && age >= NotifyAfter {
		return Slow
	}
	return max(fastest, min(age/ageFraction, Blame))
}

// Sleep gives the poller's next sleep. With very many waiters, it keeps polling to half of the time.
func Sleep(wanted, polled, untilSweep time.Duration) time.Duration {
	return max(fastest, min(max(wanted, polled), untilSweep))
}

// Sources gives the time between the rounds in which so many streams have their sources asked.
func Sources(streams int) time.Duration {
	return max(time.Millisecond, time.Duration(streams)*restEach)
}

const (
	// LongestOutage is how long a stream's polls may fail before it is given up.
	LongestOutage = 2 * time.Second
	// fewestTries keeps a process that was stopped for a while from giving up at its first failure.
	fewestTries = 16
)

// Outage is a run of failures. The zero value is none.
type Outage struct {
	Failures int
	since    time.Time
}

// Fail counts a failure, and reports whether it is time to give up.
func (o *Outage) Fail(now time.Time) (giveUp bool) {
	o.Failures++
	if o.Failures == 1 {
		o.since = now
	}
	return o.Failures >= fewestTries && now.Sub(o.since) >= LongestOutage
}

// A fault stalls its stream for a while before it is reported. So the first work that was not seen
// to end is the likely cause, but only if a poll found the stream stalled there shortly before the
// report. The longer it had been stalled, the older that poll may be.
const (
	freshPoll   = 10 * time.Millisecond
	stalestPoll = 500 * time.Millisecond
	// LongestReport is how long the poll that reports a fault may block, with its start still
	// counting as the time of the report. It has been seen to take 350 ms.
	LongestReport = time.Second
)

// Stall is the last place at which polls found that a queue had not moved on.
type Stall struct {
	ended       uint64
	first, last time.Time
}

// Saw takes a time from before the marker was asked, since the process may have been stopped after the answer.
func (s *Stall) Saw(ended uint64, asked time.Time) {
	if !s.At(ended) {
		*s = Stall{ended, asked, asked}
	} else if asked.After(s.last) {
		s.last = asked
	}
}

// At reports whether the queue was last found standing behind the work ended.
func (s Stall) At(ended uint64) bool { return s.ended == ended && !s.first.IsZero() }

// Shows reports whether the queue is known to have stood behind the work ended when a fault was reported.
func (s Stall) Shows(ended uint64, reported time.Time) bool {
	return s.At(ended) && reported.Sub(s.last) <= max(freshPoll, min(s.last.Sub(s.first), stalestPoll))
}
