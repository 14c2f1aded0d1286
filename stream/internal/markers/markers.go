// Package markers keeps a queue's markers: those that are placed in it, in order, and those that are
// spare. M is the backend's marker, which this package never calls. Nothing here is safe for concurrent use.
package markers

import (
	"sort"

	"github.com/gpusink/gpusink/stream/internal/ring"
)

// Marker is a backend's marker, and its place.
type Marker[M any] struct {
	Own    M
	Seq    uint64 // The marker is behind the work up to this number.
	placed bool   // The marker is in the queue, and has not been seen to be reached.
	pins   int
}

// Set is a queue's markers. Each is placed, spare, taken, or pinned since it was placed.
type Set[M any] struct {
	UpTo   uint64 // The work up to this number has ended, or has a marker behind it.
	Pins   int    // Pins counts the calls that are using any of the markers.
	placed ring.Ring[*Marker[M]]
	spare  []*Marker[M]
}

// Spare gives the markers that are free to be placed.
func (s *Set[M]) Spare() []*Marker[M] { return s.spare }

// Take gives a spare marker, or nil. The caller gives it to File or to Keep.
func (s *Set[M]) Take() *Marker[M] {
	n := len(s.spare) - 1
	if n < 0 {
		return nil
	}
	m := s.spare[n]
	s.spare = s.spare[:n]
	return m
}

// Keep makes a marker spare.
func (s *Set[M]) Keep(m *Marker[M]) { s.spare = append(s.spare, m) }

// File takes a marker that has been placed behind the work up to seq, which is the newest.
func (s *Set[M]) File(m *Marker[M], seq uint64) {
	m.Seq, m.placed, s.UpTo = seq, true, seq
	*s.placed.Push() = m
}

// Pin keeps a placed marker from being taken until Unpin, so that a call can use it meanwhile.
func (s *Set[M]) Pin(m *Marker[M]) {
	m.pins++
	s.Pins++
}

// Unpin ends one Pin.
func (s *Set[M]) Unpin(m *Marker[M]) {
	m.pins--
	s.Pins--
	if m.pins == 0 && !m.placed {
		s.Keep(m)
	}
}

// Passed says that the work up to seq has ended, which frees its markers.
func (s *Set[M]) Passed(seq uint64) {
	for s.placed.Len() > 0 {
		m := *s.placed.At(0)
		if m.Seq > seq {
			break
		}
		s.placed.Pop() // The slot still points to m, which lives as long as the set.
		m.placed = false
		if m.pins == 0 {
			s.Keep(m)
		}
	}
	s.UpTo = max(s.UpTo, seq)
}

// Len counts the placed markers.
func (s *Set[M]) Len() int { return s.placed.Len() }

// At gives the i-th oldest placed marker.
func (s *Set[M]) At(i int) *Marker[M] { return *s.placed.At(i) }

// Before counts the placed markers that are not behind the work seq.
func (s *Set[M]) Before(seq uint64) int {
	return sort.Search(s.Len(), func(i int) bool { return s.At(i).Seq >= seq })
}

// First gives the oldest marker behind the work seq, or nil.
func (s *Set[M]) First(seq uint64) *Marker[M] {
	if i := s.Before(seq); i < s.Len() {
		return s.At(i)
	}
	return nil
}
