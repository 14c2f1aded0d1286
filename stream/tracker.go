package stream

import (
	"errors"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	// coarseEvery is how much work shares a marker when blame is off.
	coarseEvery = 32
	// mostFailures is how many polls in a row may fail before a stream is given up.
	mostFailures = 16
)

// tracker follows a stream's progress with markers.
type tracker struct {
	placed    ring[*marker] // not yet seen to be reached, oldest first
	spare     []*marker
	pins      int    // the sum of the markers' pins
	covered   uint64 // the work up to here has ended or has a marker behind it
	wanted    uint64 // somebody waits for the work up to here, and no further
	allocated uint64 // the latest allocation
	freed     uint64 // the latest free

	unstamped uint // suspects since the last stamp
	noStamps  bool // the backend cannot stamp after all

	failures   int  // polls in a row that failed
	complained bool // a failure to follow the stream is reported once until it moves on

	watched  bool   // the stream is on the watcher's list
	waiters  int    // goroutines parked until some of its work ends
	spinners int    // goroutines that wait by polling it themselves
	moved    bool   // one of its users has seen it move since the watcher's last visit
	starved  bool   // the holder of the turn is parked until there is room
	seen     uint64 // issued, at the watcher's last visit
	polled   uint64 // one more than the fence that Poll is waiting for, or 0
	notified uint64 // the driver will signal after the work up to here
}

type marker struct {
	Marker
	seq    uint64 // it is behind the work up to here
	pins   int    // calls that are using it without the lock; it is not moved meanwhile
	placed bool
}

func (t *tracker) pin(m *marker) {
	m.pins++
	t.pins++
}

func (s *core) unpin(m *marker) {
	t := &s.tracker
	m.pins--
	t.pins--
	if m.pins == 0 && !m.placed {
		t.spare = append(t.spare, m)
		s.settle()
	}
}

// passed recycles the markers up to seq.
func (t *tracker) passed(seq uint64) {
	t.recycle(seq)
	t.covered, t.failures, t.complained = max(t.covered, seq), 0, false
}

func (t *tracker) recycle(seq uint64) {
	for t.placed.len() > 0 && (*t.placed.at(0)).seq <= seq {
		m := t.placed.take()
		if m.placed = false; m.pins == 0 {
			t.spare = append(t.spare, m)
		}
	}
}

// first gives the oldest marker behind the work up to seq, or nil.
func (t *tracker) first(seq uint64) *marker {
	for i := range t.placed.len() {
		if m := *t.placed.at(i); m.seq >= seq {
			return m
		}
	}
	return nil
}

// spareMarker needs the turn.
func (s *core) spareMarker() (*marker, error) {
	t := &s.tracker
	if n := len(t.spare) - 1; n >= 0 {
		m := t.spare[n]
		t.spare = t.spare[:n]
		return m, nil
	}
	m := new(marker)
	err := s.dev.callBound(func() (err error) { m.Marker, err = s.backend.NewMarker(); return err })
	if err == nil && m.Marker == nil {
		err = report.New("the backend returned a nil marker")
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// keep files a marker that was placed behind the work up to seq, or was not.
func (s *core) keep(m *marker, seq uint64, placed bool) {
	t := &s.tracker
	if !placed || seq <= s.done {
		t.spare = append(t.spare, m)
		return
	}
	m.seq, m.placed = seq, true
	*t.placed.push() = m
	t.covered = seq
	s.turn.changed.Broadcast()
}

// cover puts a marker behind all issued work that has none. It needs the turn.
func (s *core) cover() error {
	if s.tracker.covered >= s.issued {
		return nil
	}
	m, err := s.spareMarker()
	if err != nil {
		return err
	}
	err = s.touch(func() error {
		if s.admitter != nil {
			if err := s.admitter.Admit(); err != nil {
				return err
			}
		}
		return m.Place()
	})
	s.keep(m, s.issued, err == nil)
	return err
}

// poll retires what has ended. It runs under bound. The work behind the last
// marker is looked at only if tail is true, since that takes the turn.
func (s *core) poll(tail bool) {
	t := &s.tracker
	// The oldest marker, the newest, then halves: one query for a stream that has
	// not moved, two for one that has finished.
	limit := s.issued // markers above this are known not to be reached
	for step := 0; ; step++ {
		n := t.placed.len()
		for n > 0 && (*t.placed.at(n - 1)).seq > limit {
			n--
		}
		if n == 0 {
			break
		}
		m := *t.placed.at([]int{0, n - 1, n / 2}[min(step, 2)])
		seq := m.seq
		reached, ok := s.query(m)
		if !ok {
			return
		}
		if !reached {
			limit = seq - 1
		}
	}
	if tail && s.done < s.issued && t.placed.len() == 0 && s.tryTurn() {
		defer s.endTurn()
		s.pollTail()
	}
}

// query retires the work up to m if that has been reached.
func (s *core) query(m *marker) (reached, ok bool) {
	t, seq := &s.tracker, m.seq
	t.pin(m)
	err := s.dev.call(func() (err error) { reached, err = m.Reached(); return err })
	s.unpin(m)
	if err != nil {
		// The markers themselves may be what is broken, so start afresh, unless the
		// holder of the turn is counting on them.
		if !s.turn.taken {
			t.recycle(s.issued)
			t.covered = s.done
		}
		s.pollFailed(err)
		return false, false
	}
	if t.failures = 0; reached {
		s.confirm(seq)
	}
	return reached, true
}

// pollTail prefers Idle, which does not block where placing a marker can. After
// failures it takes turns between the two.
func (s *core) pollTail() {
	var err error
	if s.idler != nil && s.tracker.failures%2 == 0 {
		seq, idle := s.issued, false
		if err = s.dev.call(func() (err error) { idle, err = s.idler.Idle(); return err }); err == nil {
			s.tracker.failures = 0
			if idle {
				s.confirm(seq)
			}
		}
	} else {
		err = s.cover()
	}
	if err != nil {
		s.pollFailed(err)
	}
}

// confirm retires work that the queue has finished. A source that failed can make
// a queue finish with bad results, so the sources are asked first.
func (s *core) confirm(seq uint64) {
	s.dev.pollSources()
	s.retire(seq)
}

// complain reports a failure to follow the stream. The work itself may be fine.
func (s *core) complain(err error) {
	if s.dev.dead != nil || s.tracker.complained {
		return
	}
	s.tracker.complained = true
	s.record(report.Errorf("follow the progress of %s: %w", s.name(), err))
}

func (s *core) pollFailed(err error) {
	s.complain(err)
	if s.tracker.failures++; s.tracker.failures < mostFailures || s.dev.dead != nil || s.lost != nil || s.journal.len() == 0 {
		return
	}
	s.lost = report.Errorf("cannot tell whether the work on %s has ended, so what it uses is leaked: %w", s.name(), err)
	s.failLate(s.lost)
	s.retire(s.issued)
	s.wakeAll()
}

// stampsNext counts a suspect, and reports whether the word is written after it.
func (s *core) stampsNext() bool {
	t := &s.tracker
	if s.stamper == nil || t.noStamps {
		return false
	}
	t.unstamped = (t.unstamped + 1) % stampEvery
	return t.unstamped == 0
}

// stampedEntries is how many of the journal's entries the progress word shows to have ended.
func (s *core) stampedEntries() (n int, err error) {
	word := uint32(s.done)
	if s.stamper != nil && s.journal.len() > 0 {
		err = report.Call(func() error { word = s.stamper.Stamped(); return nil })
	}
	if ahead := uint64(word - uint32(s.done)); ahead >= 1 && ahead <= uint64(s.journal.len()) && s.journal.at(int(ahead-1)).stamped {
		n = int(ahead)
	}
	return n, err
}

// catchUp lets a busy submitter retire its own work, by the progress word. That takes
// no driver call, keeps the journal in one processor's cache, and spares the stream the
// watcher's next poll.
func (s *core) catchUp() {
	t := &s.tracker
	// A source has to be asked first, and a backend may want to see a marker behind a free.
	if s.stamper == nil || len(s.dev.sources) > 0 || t.freed > s.done {
		return
	}
	if n, _ := s.stampedEntries(); n > 0 { // without the word, the watcher polls
		s.retire(min(s.done+uint64(n), s.issued))
		t.moved = true
	}
}

// stampFailed leaves the entry without a stamp, which only widens the suspects.
func (s *core) stampFailed(err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		s.tracker.noStamps = true
		return
	}
	s.tracker.unstamped = stampEvery - 1 // try again after the next launch
	s.complain(err)
}
