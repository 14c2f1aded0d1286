package stream

import (
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

// express is Submit for the usual kernel: one with nothing to wait for and nothing
// wrong. It reports false, having changed nothing, for any other.
//
// It repeats in one piece what begin, prepare, enter and commit do in many. A driver
// call evicts our code from the processor's cache, so what a launch costs us is mostly
// the length of the code that it passes through.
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
	x := expressed{stream: s}
	if marks {
		x.marker, t.spare = t.spare[len(t.spare)-1], t.spare[:len(t.spare)-1]
	}
	s.turn.taken, s.turn.unbound, s.open = true, true, seq
	s.launches++
	d.clock++
	d.unfinished++
	x.stamps = s.stampsNext()
	e := s.journal.push()
	e.launch, e.clock, e.suspect, e.stamped, e.staged = s.launches, d.clock, true, x.stamps, 0
	e.work = *w
	e.uses = append(e.uses[:0], uses...)
	if s.journal.len() == 1 {
		s.headSince = time.Now()
	}
	for i := range uses {
		if u := &uses[i]; u.data != nil {
			u.data.whole[0].register(u, position{s, seq}, d.clock)
		}
	}
	if !t.watched || d.watcher.dozing && d.blame {
		d.watch(s)
	}
	d.mu.Unlock()

	taken = true // also if issue panics
	defer x.finish()
	x.err = issue()
	x.returned = true
	return true
}

// takeUses retains uses if none of them needs a closer look.
func (s *core) takeUses(uses []Use) bool {
	for i := range uses {
		u := &uses[i]
		x := u.data
		if u.mode&(invalid|allocates) != 0 {
			return false
		}
		if x == nil {
			continue
		}
		p := &x.whole[0]
		w := &p.writer
		if x.dev != s.dev || len(x.parts) != 1 || x.sealed || x.onHost > 0 || x.ruined != nil || p.mark != nil ||
			w.stream != s && w.pending() ||
			u.mode&writes == 0 && w.stream == s && w.seq > s.tracker.covered ||
			u.mode&writes != 0 && (len(p.readers) > 0 || p.reader.stream != s && p.reader.pending()) {
			return false
		}
	}
	for i := range uses {
		if r := uses[i].held(); r != nil && !r.Retain() {
			release(uses[:i])
			return false
		}
	}
	return true
}

// expressed is a kernel that express is issuing.
type expressed struct {
	outcome
	stream           *core
	marker           *marker
	stamps, returned bool
}

// finish must itself be deferred, so that it can recover.
func (x *expressed) finish() {
	s := x.stream
	if !x.returned {
		recovered := recover()
		x.err, x.exiting = report.Panic(recovered), recovered == nil
	}
	if x.marker != nil {
		x.place, x.stamp = s.trail(x.marker, x.stamps)
	}
	d := s.dev
	d.mu.Lock()
	if x.err == nil && x.place == nil && x.stamp == nil && d.dead == nil && s.lost == nil {
		if s.issued++; x.marker != nil {
			s.keep(x.marker, s.issued, true)
		}
		s.endTurn()
		if s.issued%stampEvery == 0 {
			s.catchUp()
		}
	} else {
		x.fail()
	}
	d.mu.Unlock()
}

func (x *expressed) fail() {
	s := x.stream
	e := s.journal.at(s.journal.len() - 1)
	j, uses := job{work: e.work, launch: e.launch}, slices.Clone(e.uses) // commit may retire the entry
	err := s.commit(&j, uses, x.marker, &x.outcome)
	if s.endTurn(); err != nil && !x.exiting {
		_ = s.fail(&j, uses, err)
	}
}
