package stream

import (
	"cmp"
	"slices"
)

// unfinished is a piece of work or a callback, for the replay in failLate.
type unfinished struct {
	stream *core
	clock  uint64
	uses   []Use
	point  *Point
	entry  *entry // nil for a callback
}

// taint is a mark, and when the work that left it was submitted.
type taint struct {
	mark  *WorkError
	clock uint64
}

// failLate fails work that was accepted as good. Whatever was computed from it is
// unfinished too, so replaying the device's unfinished work in the order it was
// submitted finds every output that is bad, and every read of one.
func (s *core) failLate(cause error) {
	var first *WorkError
	tainted := map[*part]taint{}
	spoilt := map[*core]error{} // each other stream's first work that was computed from it
	for _, u := range s.dev.unfinishedWork() {
		var mark *WorkError
		upstream, input := taintedInput(u.uses, tainted)
		switch {
		case u.stream == s && u.entry != nil:
			mark = &WorkError{Work: s.describeEntry(u.entry), Err: cause}
			if first == nil {
				first = mark
			}
		case upstream != nil && u.entry != nil:
			mark = &WorkError{Work: u.stream.describeEntry(u.entry), Err: input}
		}
		if u.point != nil {
			u.point.tell(input)
			if u.stream == s && u.point.seq > s.done {
				u.point.tell(first)
			}
			if u.entry == nil || u.entry.work.Kind != Copy { // a read answers only for its data
				u.point.tell(spoilt[u.stream])
			}
		}
		if u.entry == nil {
			continue
		}
		if wrote := u.propagate(mark, tainted, s.lost != nil && u.stream == s); wrote && u.stream != s {
			u.stream.failed(mark)
			if spoilt[u.stream] == nil {
				spoilt[u.stream] = mark
			}
		}
	}
	for p, t := range tainted {
		if p.cleanAt <= t.clock { // otherwise overwritten since, by work that has ended
			p.mark = t.mark
		}
	}
	if first != nil {
		s.workFailed(first)
	} else {
		s.failed(cause)
	}
	s.interrupts++
	s.progress.Broadcast()
}

func (d *Device) unfinishedWork() []unfinished {
	var all []unfinished
	for s := range d.streams {
		for i := range s.journal.len() {
			e := s.journal.at(i)
			all = append(all, unfinished{s, e.clock, e.uses, e.point, e})
		}
		for i := range s.callbacks.waiting.len() {
			cb := *s.callbacks.waiting.at(i)
			all = append(all, unfinished{s, cb.clock, cb.uses, &cb.Point, nil})
		}
	}
	slices.SortFunc(all, func(a, b unfinished) int { return cmp.Compare(a.clock, b.clock) })
	return all
}

// taintedInput finds an input that holds bad data at this step of the replay.
func taintedInput(uses []Use, tainted map[*part]taint) (mark *WorkError, input error) {
	for i := range uses {
		u := &uses[i]
		if u.data == nil || u.mode&reads == 0 {
			continue
		}
		parts := u.parts()
		for k := range parts {
			if t, ok := tainted[&parts[k]]; ok {
				return t.mark, &MarkedError{Data: u.data.name(), Mark: t.mark}
			}
		}
	}
	return nil, nil
}

// propagate taints the outputs of work with a mark, and cleans what work with none
// overwrites. Work that may never end ruins its outputs for good.
func (u unfinished) propagate(mark *WorkError, tainted map[*part]taint, ruin bool) (wrote bool) {
	for i := range u.uses {
		use := &u.uses[i]
		if use.data == nil || use.mode&writes == 0 {
			continue
		}
		if ruin {
			use.data.ruined = mark
		}
		parts := use.parts()
		for k := range parts {
			p := &parts[k]
			earlier, already := tainted[p]
			switch {
			case mark != nil && already && use.mode&reads != 0: // the first cause, but the latest write
				tainted[p] = taint{earlier.mark, u.clock}
			case mark != nil && use.mode&allocates == 0:
				tainted[p] = taint{mark, u.clock}
			case mark == nil && use.mode&overwrites != 0 && use.covers(p):
				delete(tainted, p)
			}
		}
		wrote = mark != nil
	}
	return wrote
}
