package stream

import (
	"sort"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	// coarseEvery is how much work shares a marker when blame is off.
	coarseEvery = 32
	// stampEvery bounds a stream's suspects. A stamp after every launch would cost
	// a 20 µs kernel 9%; after every 16th, 0.6%.
	stampEvery = 16
)

// markerSet is a stream's markers and stamps, which show how far its queue has got.
type markerSet struct {
	placed ring[*marker] // These are not yet seen to be reached, oldest first.
	spare  []*marker     // Only the holder of the queue lock takes one.
	pins   int           // This is the sum of the markers' pins.

	upTo      uint64 // The work up to here has ended or has a marker behind it.
	wanted    uint64 // Somebody waits for the work up to here, and no further.
	allocated uint64 // This is the latest allocation.
	freed     uint64 // This is the latest free.
	unstamped uint   // This counts the suspects since the last stamp.
	noStamps  bool   // The backend cannot stamp after all.
}

type marker struct {
	Marker
	seq    uint64 // It is behind the work up to here.
	pins   int    // This counts the calls that are using it without the lock. It is not moved meanwhile.
	placed bool
	failed bool // The latest work that it was seen to end had failed.
}

func (ms *markerSet) want(seq uint64) { ms.wanted = max(ms.wanted, seq) }

func (ms *markerSet) pin(m *marker) {
	m.pins++
	ms.pins++
}

func (s *streamState) unpinLocked(m *marker) {
	ms := &s.markers
	m.pins--
	ms.pins--
	if m.pins == 0 && !m.placed {
		ms.spare = append(ms.spare, m)
		s.settleLocked()
	}
}

// passed makes the markers up to seq spare.
func (ms *markerSet) passed(seq uint64) {
	ms.recycle(seq)
	ms.upTo = max(ms.upTo, seq)
}

func (ms *markerSet) recycle(seq uint64) {
	for ms.placed.len() > 0 && ms.at(0).seq <= seq {
		m := ms.placed.take()
		if m.placed = false; m.pins == 0 {
			ms.spare = append(ms.spare, m)
		}
	}
}

func (ms *markerSet) at(i int) *marker { return *ms.placed.at(i) }

// before counts the placed markers that are not behind the work seq.
func (ms *markerSet) before(seq uint64) int {
	return sort.Search(ms.placed.len(), func(i int) bool { return ms.at(i).seq >= seq })
}

// first gives the oldest marker behind the work up to seq, or nil.
func (ms *markerSet) first(seq uint64) *marker {
	if i := ms.before(seq); i < ms.placed.len() {
		return ms.at(i)
	}
	return nil
}

// behindOldestLocked gives the later work that shares the oldest entry's marker. Nothing shows
// how far among them the queue has got.
func (s *streamState) behindOldestLocked() (later []*entry) {
	if s.ended > s.done {
		return nil
	}
	last := s.issued
	if m := s.markers.first(s.done + 1); m != nil {
		last = m.seq
	}
	for seq := s.done + 2; seq <= last; seq++ {
		if e := s.entryLocked(seq); e.suspect {
			later = append(later, e)
		}
	}
	return later
}

// takeSpare gives a marker that is free to be placed, or nil.
func (ms *markerSet) takeSpare() *marker {
	n := len(ms.spare) - 1
	if n < 0 {
		return nil
	}
	m := ms.spare[n]
	ms.spare = ms.spare[:n]
	return m
}

// ensureSpareUnlocks makes a marker if none is spare. It needs the queue lock, so that nobody else takes it.
func (s *streamState) ensureSpareUnlocks() error {
	if len(s.markers.spare) > 0 {
		return nil
	}
	m := new(marker)
	if err := s.dev.callBoundUnlocks(func() (err error) { m.Marker, err = s.backend.NewMarker(); return err }); err != nil {
		return err
	}
	if m.Marker == nil {
		return report.New("the backend returned a nil marker")
	}
	s.markers.spare = append(s.markers.spare, m)
	return nil
}

// fileMarkerLocked takes back a marker that was placed behind all issued work, or was not.
func (s *streamState) fileMarkerLocked(m *marker, placed bool) {
	ms := &s.markers
	if !placed || s.issued <= s.ended {
		ms.spare = append(ms.spare, m)
		return
	}
	m.seq, m.placed = s.issued, true
	*ms.placed.push() = m
	ms.upTo = s.issued
	s.queue.changed.Broadcast()
}

// placeMarkerUnlocks puts a marker behind all issued work. It needs the queue lock.
func (s *streamState) placeMarkerUnlocks() error {
	if err := s.ensureSpareUnlocks(); err != nil {
		return err
	}
	m, placed := s.markers.takeSpare(), false
	defer func() { s.fileMarkerLocked(m, placed) }()
	err := s.touchUnlocks(func() error {
		if s.admitter != nil {
			if err := s.admitter.Admit(); err != nil {
				return err
			}
		}
		return m.Place()
	})
	placed = err == nil
	return err
}

// stampsNextLocked counts a suspect, and reports whether the word is written after it.
func (s *streamState) stampsNextLocked() bool {
	ms := &s.markers
	if s.stamper == nil || ms.noStamps {
		return false
	}
	ms.unstamped = (ms.unstamped + 1) % stampEvery
	return ms.unstamped == 0
}

// stampedLocked gives the work that the progress word shows to have ended, or done.
func (s *streamState) stampedLocked() (seq uint64, readable bool) {
	word := uint32(s.done)
	if s.stamper != nil && s.journal.len() > 0 && report.Call(func() error { word = s.stamper.Stamped(); return nil }) != nil {
		return s.done, false
	}
	if seq = s.done + uint64(word-uint32(s.done)); seq > s.done && seq <= s.enteredLocked() && s.entryLocked(seq).stamped {
		return seq, true
	}
	return s.done, true
}

// afterStampLocked lets a busy submitter retire its own work by the progress word. That takes
// no driver call, keeps the journal in one processor's cache, and spares the stream the
// poller's next visit. A stamp that failed only widens the suspects.
func (s *streamState) afterStampLocked(c *calls) {
	ms := &s.markers
	switch {
	case c.noStamps:
		ms.noStamps = true
	case c.stamping.own != nil:
		ms.unstamped = stampEvery - 1 // The next launch tries again.
		s.reportPollErrorLocked(c.stamping.own)
	case s.dev.config.Sticky && s.dev.dead == nil && ms.freed <= s.ended: // A pending free is left to a poll, in which the backend can give its memory back.
		done := s.done
		seq, _ := s.stampedLocked()
		s.endLocked(seq)
		s.polls.moved = s.polls.moved || s.done > done
	}
}
