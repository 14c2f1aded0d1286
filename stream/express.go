package stream

import (
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

// express is Submit for the usual kernel: one with nothing to wait for and nothing
// wrong. It reports false, having changed nothing, for any other.
//
// It repeats in one piece what begin, prepare, enter and commit do in many. A driver
// call evicts our code from the processor's cache, so what a launch costs us is mostly
// the number of functions that it passes through.
func (s *core) express(w *Work, issue func() error, uses []Use) (taken bool) {
	d, t := s.dev, &s.tracker
	d.mu.Lock()
	seq := s.issued + 1
	marks := d.blame || seq-t.covered >= coarseEvery
	if s.turn.taken || !s.exclusive || s.admitter != nil || s.closed || s.lost != nil || d.closed || d.dead != nil ||
		s.journal.len() >= mostUnfinished || t.wanted > t.covered || t.allocated > t.covered ||
		marks && len(t.spare) == 0 || d.blame && w.PC == 0 || s.ctx.Err() != nil || !s.takeUses(uses) {
		d.mu.Unlock()
		return false
	}
	var m *marker
	if marks {
		m, t.spare = t.spare[len(t.spare)-1], t.spare[:len(t.spare)-1]
	}
	s.turn.taken, s.turn.unbound, s.open = true, true, seq
	s.launches++
	d.clock++
	d.unfinished++
	if s.journal.len() == 0 {
		s.headSince = time.Now()
	}
	stamp := s.stampsNext()
	e := s.journal.push()
	e.work = *w
	e.launch, e.clock, e.suspect, e.stamped, e.staged = s.launches, d.clock, true, stamp, 0
	e.uses = e.uses[:0]
	for i := range uses {
		u := &uses[i]
		if e.uses = append(e.uses, *u); u.data != nil {
			u.data.whole[0].register(u, position{s, seq}, d.clock)
		}
	}
	if !t.watched || d.watcher.dozing {
		d.watch(s)
	}
	d.mu.Unlock()

	var o outcome
	returned := false
	taken = true // also if issue panics
	defer func() {
		if !returned {
			recovered := recover()
			o.err, o.exiting = report.Panic(recovered), recovered == nil
		}
		if marks {
			o.place, o.stamp = s.trail(m, stamp)
		}
		d.mu.Lock()
		s.finishExpress(w, uses, m, &o)
		d.mu.Unlock()
	}()
	o.err = issue()
	returned = true
	return true
}

// takeUses retains uses if none of them needs a closer look.
func (s *core) takeUses(uses []Use) bool {
	covered := s.tracker.covered
	for i := range uses {
		u := &uses[i]
		r := u.resource
		if x := u.data; x != nil {
			p := &x.whole[0]
			w := p.writer
			if u.mode&(invalid|allocates) != 0 || x.dev != s.dev || len(x.parts) != 1 || x.sealed || x.onHost > 0 ||
				x.ruined != nil || p.mark != nil ||
				w.stream != s && w.pending() ||
				u.mode&writes == 0 && w.stream == s && w.seq > covered ||
				u.mode&writes != 0 && (len(p.readers) > 0 || p.reader.stream != s && p.reader.pending()) {
				release(uses[:i])
				return false
			}
			r = x.options.Resource
		}
		if u.mode&invalid != 0 || r != nil && !r.Retain() {
			release(uses[:i])
			return false
		}
	}
	return true
}

func (s *core) finishExpress(w *Work, uses []Use, m *marker, o *outcome) {
	if o.err == nil && o.place == nil && o.stamp == nil && s.dev.dead == nil && s.lost == nil {
		if s.issued++; m != nil {
			s.keep(m, s.issued, true)
		}
		s.endTurn()
		if s.issued%stampEvery == 0 {
			s.catchUp()
		}
		return
	}
	j := job{work: *w, launch: s.journal.at(s.journal.len() - 1).launch}
	err := s.commit(&j, uses, m, o)
	if s.endTurn(); err != nil && !o.exiting {
		_ = s.fail(&j, uses, err)
	}
}
