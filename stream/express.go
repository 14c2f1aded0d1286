package stream

import (
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/inside"
)

// The express path is for the usual kernel: one with nothing to wait for and nothing
// wrong. It repeats in two pieces what begin, prepare, enter and commit do in many. A
// driver call evicts our code from the processor's cache, so what a launch costs us is
// mostly the length of the code that it passes through.
//
// Package cuda reaches the exported methods through package inside.

// SetUse is *u = x.In().Range(offset, bytes), or Out or InOut, for a range that lies
// in x. Copying a Use that was just built would stall the processor.
func (*core) SetUse(u *Use, x *Data, access inside.Access, offset, bytes int64) {
	u.data, u.start, u.end, u.mode = x, offset, offset+bytes, modes[access%4]
}

var modes = [4]mode{0: invalid, inside.Reads: reads, inside.Overwrites: writes | overwrites, inside.Updates: reads | writes}

// BeginKernel takes the turn and enters a kernel in the journal, holding code if that is
// not nil. The caller must then issue it and call EndKernel. In between, if there is a
// marker, it may queue the trail: the stamp, unless that is 0, and then the marker.
// For an unusual kernel, BeginKernel changes nothing.
func (s *core) BeginKernel(w *Work, code Resource, uses []Use) (behind Marker, stamp uint64, begun bool) {
	d, t := s.dev, &s.tracker
	d.mu.Lock()
	seq := s.issued + 1
	marks := d.blame || seq-t.covered >= coarseEvery
	if s.turn.taken || !s.exclusive || s.admitter != nil || s.closed || s.lost != nil || d.closed || d.dead != nil ||
		s.journal.len() >= mostUnfinished || !s.journal.hasRoom() || t.wanted > t.covered || t.allocated > t.covered ||
		marks && len(t.spare) == 0 || d.blame && w.PC == 0 || !s.endless && s.ctx.Err() != nil ||
		code != nil && !code.Retain() {
		d.mu.Unlock()
		return nil, 0, false
	}
	if len(uses) > 0 && !s.takeUses(uses) {
		if code != nil {
			code.Release()
		}
		d.mu.Unlock()
		return nil, 0, false
	}
	stamps := s.stampsNext()
	s.turn.taken, s.turn.unbound, s.turn.stamps, s.open = true, true, stamps, seq
	if marks {
		last := len(t.spare) - 1
		s.turn.marker, t.spare = t.spare[last], t.spare[:last]
		behind = s.turn.marker.Marker
	}
	if stamps {
		stamp = seq
	}
	s.launches++
	d.clock++
	d.unfinished++
	e := s.journal.add()
	e.work = *w
	e.launch, e.clock, e.code, e.suspect, e.stamped, e.staged = s.launches, d.clock, code, true, stamps, 0
	for i := range uses {
		u := &uses[i]
		e.uses = append(e.uses, *u)
		if u.data != nil {
			u.data.whole[0].register(u, position{s, seq}, d.clock)
		}
	}
	if s.journal.len() == 1 || !t.watched || d.watcher.dozing && d.blame {
		s.startWatching()
	}
	d.mu.Unlock()
	return behind, stamp, true
}

func (s *core) startWatching() {
	if s.journal.len() == 1 {
		s.headSince = time.Now()
	}
	s.dev.watch(s)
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

// EndKernel takes the result of issuing the kernel, and whether all of its trail was queued.
func (s *core) EndKernel(err error, trailed bool) {
	if err != nil || !trailed && s.turn.marker != nil {
		s.finishKernel(&outcome{err: err})
		return
	}
	s.dev.mu.Lock()
	s.commitKernel(nil)
	s.dev.mu.Unlock()
}

// EndTrail is EndKernel for a kernel that was issued, and whose trail may have failed.
func (s *core) EndTrail(stampErr, placeErr error) {
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	s.commitKernel(&outcome{stamp: stampErr, place: placeErr})
}

func (s *core) finishKernel(o *outcome) {
	o.place, o.stamp = s.trail(s.turn.marker, s.turn.stamps)
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	s.commitKernel(o)
}

func (s *core) commitKernel(o *outcome) {
	m := s.turn.marker
	s.turn.marker = nil
	if o != nil && (o.err != nil || o.place != nil || o.stamp != nil) || s.dev.dead != nil || s.lost != nil {
		s.failKernel(m, o)
		return
	}
	if s.issued++; m != nil {
		s.keep(m, s.issued, true)
	}
	s.endTurn()
	if s.turn.stamps {
		s.catchUp()
	}
}

func (s *core) failKernel(m *marker, o *outcome) {
	if o == nil {
		o = new(outcome)
	}
	e := s.journal.at(s.journal.len() - 1)
	j, uses := job{work: e.work, launch: e.launch}, slices.Clone(e.uses) // commit may retire the entry
	err := s.commit(&j, uses, m, o)
	if s.endTurn(); err != nil && !o.exiting {
		_ = s.fail(&j, uses, err)
	}
}
