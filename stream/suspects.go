package stream

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/gpusink/gpusink/internal/report"
)

// A fault stalls its stream for a while before it is reported. So the first work that was not seen
// to end is the likely cause, but only if a poll found the stream stalled there shortly before the
// report. The longer it had been stalled, the older that poll may be.
const (
	freshPoll   = 10 * time.Millisecond
	stalestPoll = 500 * time.Millisecond
	// The poll that reports a fault can itself block for some 350 ms, so its start is what counts.
	longestReport = time.Second
)

// stall is the last place at which polls found that a queue had not moved on.
type stall struct {
	ended       uint64
	first, last time.Time
}

// sawStallLocked takes a time from before the marker was asked, since the process may have been
// stopped after the answer.
func (s *streamState) sawStallLocked(asked time.Time) {
	st := &s.polls.stall
	if st.ended != s.ended || st.first.IsZero() {
		*st = stall{s.ended, asked, asked}
	} else if asked.After(st.last) {
		st.last = asked
	}
}

func (st stall) isFresh(p *poller) bool {
	reported := time.Now()
	if p.asking > 0 && reported.Sub(p.began) <= longestReport {
		reported = p.began
	}
	return reported.Sub(st.last) <= max(freshPoll, min(st.last.Sub(st.first), stalestPoll))
}

// lineup is one stream's suspects.
type lineup struct {
	suspects []Entry // Launches come first, in order.
	first    uint64  // This is the number of the first of them, or 0.
	fit      bool    // Their witnesses have tied them to the fault.
	likely   bool    // If the fault was on this stream, the first is its likely cause.
	hidden   bool    // The stream had work in flight, and blame is off.
}

// lineupLocked gives the work that fits the fault, if any does. Otherwise it gives the work from
// the last position known to have ended up to the next stamp, which the stream did not reach.
func (s *streamState) lineupLocked(fault error) (l lineup) {
	stamped, readable := s.stampedLocked()
	from, open := max(stamped, s.ended), s.dev.blame
	var fitting, launches, copies lineup
	for seq := s.done + 1; seq <= s.enteredLocked(); seq++ {
		e := s.entryLocked(seq)
		running := open && seq > from
		if e.suspect && (running || e.witness != nil) {
			switch described, fits := s.examineLocked(e, fault); {
			case fits:
				fitting.add(described, seq)
			case !running:
			case e.work.Kind.launches():
				launches.add(described, seq)
			default:
				copies.add(described, seq)
			}
		}
		open = open && (seq <= from || !e.stamped || !readable)
	}
	if fitting.fit = fitting.first != 0; fitting.fit {
		return fitting
	}
	l.suspects, l.first = append(launches.suspects, copies.suspects...), cmp.Or(launches.first, copies.first)
	l.likely = len(launches.suspects) == 1 || s.polls.stall.ended == from && s.polls.stall.isFresh(&s.dev.poller)
	l.hidden = !s.dev.blame && s.ended < s.enteredLocked()
	return l
}

func (l *lineup) add(e Entry, seq uint64) {
	l.suspects, l.first = append(l.suspects, e), cmp.Or(l.first, seq)
}

func (l *lineup) hasLaunches() bool { return len(l.suspects) > 0 && l.suspects[0].Launch != 0 }

func lineupsLocked(streams []*streamState, fault error) []lineup {
	lineups := make([]lineup, len(streams))
	for i, s := range streams {
		lineups[i] = s.lineupLocked(fault)
	}
	return lineups
}

// verdict is all the suspects of a fault.
type verdict struct {
	suspects            []Entry
	fit, likely, hidden bool
	busy                int // This counts the streams with launches among the suspects.
}

// judge puts the streams with launches before those with only copies.
func judge(lineups []lineup) *verdict {
	v := &verdict{fit: slices.ContainsFunc(lineups, func(l lineup) bool { return l.fit })}
	var copiesOnly []Entry
	for _, l := range lineups {
		switch v.hidden = v.hidden || l.hidden; {
		case l.fit != v.fit:
		case l.fit || l.hasLaunches():
			v.suspects, v.likely = append(v.suspects, l.suspects...), l.likely
			v.busy++
		default:
			copiesOnly = append(copiesOnly, l.suspects...)
		}
	}
	v.suspects = append(v.suspects, copiesOnly...)
	if v.likely = v.likely && v.busy == 1 && !v.hidden; v.fit {
		v.likely = len(v.suspects) == 1
	}
	return v
}

// Fate is shared by devices that die together, as when two libraries each open the same GPU.
// Their fatal errors then have the same suspects, from all of their streams. The zero value is ready.
type Fate struct {
	mu      sync.Mutex
	devices []weak.Pointer[Device]
	verdict atomic.Pointer[verdict] // The first device to die sets it, before it empties its journals.
}

// members adds a device, unless it is nil, and gives all that are still reachable.
func (f *Fate) members(joining *Device) (devices []*Device) {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if joining != nil {
		f.devices = append(f.devices, weak.Make(joining))
	}
	f.devices = slices.DeleteFunc(f.devices, func(p weak.Pointer[Device]) bool {
		d := p.Value()
		if d != nil {
			devices = append(devices, d)
		}
		return d == nil
	})
	return devices
}

// inquire runs with no device's lock held, when an error proves to be fatal.
func (d *Device) inquire(fault error) {
	if d.inquiry.Load() != nil {
		return
	}
	var others []lineup
	for _, other := range d.config.Fate.members(nil) {
		if other != d {
			other.mu.Lock()
			others = append(others, lineupsLocked(other.sortedStreamsLocked(), fault)...)
			other.mu.Unlock()
		}
	}
	d.inquiry.CompareAndSwap(nil, &others)
}

// fatalErrorLocked makes the device's fatal error. own is its streams' lineups.
func (d *Device) fatalErrorLocked(cause error, own []lineup) *PoisonedError {
	v := judge(slices.Concat(own, *report.OrZero(d.inquiry.Load())))
	if f := d.config.Fate; f != nil && !f.verdict.CompareAndSwap(nil, v) {
		v = f.verdict.Load()
	}
	e := &PoisonedError{
		Device: d.config.Name, Err: cause,
		blame: d.blame || v.fit, fit: v.fit, hidden: v.hidden, busy: v.busy, remedy: d.config.Remedy,
	}
	if e.blame {
		e.Suspects, e.Likely, e.Exact = slices.Clone(v.suspects), v.likely, v.fit && len(v.suspects) == 1
	}
	if v.fit && v.suspects[0].Evidence != nil {
		e.Evidence = v.suspects[0].Evidence
	}
	return e
}
