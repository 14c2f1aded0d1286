package stream

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/gpusink/gpusink/internal/report"
)

// suspects is the work of one stream that may have caused a fault.
type suspects struct {
	work   []Entry // Launches come first, in order.
	first  uint64  // The first of that work has this number. With none, first is 0.
	fit    bool    // Witnesses have tied the work to the fault.
	likely bool    // If the fault was on this stream, the first is its likely cause.
	hidden bool    // The stream had work in flight, and blame is off.
}

// suspectsLocked gives the work that fits the fault, if any does. Otherwise it gives the work from
// the last position known to have ended up to the next stamp, which the stream did not reach.
func (s *streamState) suspectsLocked(fault error) (l suspects) {
	stamped, readable := s.polls.stampedLocked()
	from, open := max(stamped, s.journal.ended), s.dev.blame
	var fitting, launches, copies suspects
	for seq := s.journal.Retired + 1; seq <= s.journal.entered(); seq++ {
		e := s.journal.atLocked(seq)
		running := open && seq > from
		if e.suspect && (running || e.rare().witness != nil) {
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
	if fitting.first != 0 {
		fitting.fit = true
		return fitting
	}
	l.work, l.first = append(launches.work, copies.work...), cmp.Or(launches.first, copies.first)
	l.likely = len(launches.work) == 1 || s.polls.stall.Shows(from, s.dev.poller.reportedLocked())
	l.hidden = !s.dev.blame && s.journal.ended < s.journal.entered()
	return l
}

func (l *suspects) add(e Entry, seq uint64) {
	l.work, l.first = append(l.work, e), cmp.Or(l.first, seq)
}

func suspectsLocked(streams []*streamState, fault error) []suspects {
	all := make([]suspects, len(streams))
	for i, s := range streams {
		all[i] = s.suspectsLocked(fault)
	}
	return all
}

// judge gives an error with all the suspects of a fault. It puts the streams with launches before those with only copies.
func judge(all []suspects) *PoisonedError {
	e := &PoisonedError{fit: slices.ContainsFunc(all, func(l suspects) bool { return l.fit })}
	var copiesOnly []Entry
	for _, l := range all {
		e.hidden = e.hidden || l.hidden
		switch {
		case l.fit != e.fit:
		case l.fit || len(l.work) > 0 && l.work[0].Launch != 0:
			e.Suspects, e.Likely = append(e.Suspects, l.work...), l.likely
			e.busy++
		default:
			copiesOnly = append(copiesOnly, l.work...)
		}
	}
	e.Suspects = append(e.Suspects, copiesOnly...)
	e.Likely = e.Likely && e.busy == 1 && !e.hidden
	if e.fit {
		e.Likely, e.Exact, e.Evidence = len(e.Suspects) == 1, len(e.Suspects) == 1, e.Suspects[0].Evidence
	}
	return e
}

// Fate is shared by devices that die together, as when two libraries each open the same GPU.
// Their fatal errors then have the same suspects, from all of their streams. The zero value is ready.
type Fate struct {
	mu        sync.Mutex
	devices   []weak.Pointer[Device]
	judgement atomic.Pointer[PoisonedError] // The first device to die sets it, before it empties its journals.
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
	var others []suspects
	for _, other := range d.config.Fate.members(nil) {
		if other != d {
			other.mu.Lock()
			others = append(others, suspectsLocked(other.sortedStreamsLocked(), fault)...)
			other.mu.Unlock()
		}
	}
	d.inquiry.CompareAndSwap(nil, &others)
}

// fatalErrorLocked makes the device's fatal error. own is its streams' suspects.
func (d *Device) fatalErrorLocked(cause error, own []suspects) *PoisonedError {
	v := judge(slices.Concat(own, *report.OrZero(d.inquiry.Load())))
	if f := d.config.Fate; f != nil && !f.judgement.CompareAndSwap(nil, v) {
		v = f.judgement.Load()
	}
	e := *v
	e.Device, e.Err, e.Suspects, e.blame, e.remedy = d.config.Name, cause, slices.Clone(v.Suspects), d.blame || v.fit, d.config.Remedy
	if !e.blame {
		e.Suspects, e.Likely = nil, false
	}
	return &e
}
