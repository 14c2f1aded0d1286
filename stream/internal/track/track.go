// Package track keeps, for each range of some memory, who last used it, whether anything has
// written it, and its mark. S is the type of a stream and M that of a mark; it looks inside neither.
// Nothing here is safe for concurrent use.
package track

import (
	"slices"
	"sort"
)

// Mode is what work does with a range.
type Mode uint8

// The modes, which combine.
const (
	Reads      Mode = 1 << iota // A mark skips the work.
	Writes                      // Failure marks the range.
	Overwrites                  // Success clears the mark of each part that the range covers.
	Allocates                   // Failure marks the data for good.
	Shares                      // A mark skips the work, which waits only for the allocation. No other mode comes with this one.
	Copies                      // The work reads every byte, so each must have been written.
	Widened                     // The range may be wider than what the work touches, so it says nothing of what is written.
)

// Use is what some work does with a range of the data.
type Use struct {
	Span
	Mode Mode
}

// Has reports whether the use has any of these modes.
func (u Use) Has(m Mode) bool { return u.Mode&m != 0 }

// Replaces reports whether the use leaves nothing of what a part held.
func (u Use) Replaces(part Span) bool { return u.Has(Overwrites) && u.Covers(part) }

// Fills reports whether the work may write the range, so that it is blank no more.
func (u Use) Fills() bool { return u.Has(Writes|Shares) && !u.Has(Allocates|Widened) }

// Needs reports whether the work only reads the range, so that something must have written it.
func (u Use) Needs() bool { return u.Mode&(Reads|Writes|Widened) == Reads }

// Part is a range of the data, with its own mark and its own history.
type Part[S, M any] struct {
	Span
	Mark    *M     // Mark is on the contents that the queued work will leave.
	CleanAt uint64 // The mark was last cleared at this time.
	Writer  Position[S]

	reader  Position[S] // The reader read the part last. Most data has one reader at a time.
	readers users[S]    // The other readers since Writer are here.
	sharers users[S]    // No writer replaces the sharers, since none is ordered after them.
}

// Data is one allocation. It must not be copied after Init.
type Data[S, M any] struct {
	parts  []*Part[S, M] // The parts are sorted, and cover the data.
	Ruined *M            // Nothing clears this mark.
	blank  bool          // Some bytes are not in written.
	split  bool          // Split has been called, even if it left one part.

	first      Part[S, M]
	room       [1]*Part[S, M]
	ahead      []*Part[S, M] // The array of parts has this free room in front.
	written    Spans
	allocation Position[S]
	CutAt      uint64 // The last cut was made at this time.
	searches   uint64
}

// Init makes unmarked data of one part. If it is blank, nothing has written it.
func (x *Data[S, M]) Init(bytes int64, blank bool) {
	x.first.End, x.room[0], x.parts, x.blank = bytes, &x.first, x.room[:], blank && bytes > 0
}

func (x *Data[S, M]) all() Span { return Span{0, x.parts[len(x.parts)-1].End} }

// Parts gives the parts that a span touches. An empty span touches the part that it lies in.
func (x *Data[S, M]) Parts(s Span) []*Part[S, M] {
	if len(x.parts) == 1 {
		return x.parts
	}
	return x.search(s)
}

func (x *Data[S, M]) search(s Span) []*Part[S, M] {
	first := x.index(s.Start)
	return x.parts[first : max(first, x.index(s.End-1))+1]
}

// index finds the part that holds an offset, or the last part for the end of the data.
func (x *Data[S, M]) index(offset int64) int {
	return sort.Search(len(x.parts)-1, func(i int) bool { return x.parts[i].End > offset })
}

// Widen gives the span of the parts that s touches.
func (x *Data[S, M]) Widen(s Span) Span {
	parts := x.Parts(s)
	return Span{parts[0].Start, parts[len(parts)-1].End}
}

// Split makes a part start at each offset, with the state of the one that it is cut from.
// Offsets outside the data are ignored.
func (x *Data[S, M]) Split(now uint64, offsets []int64) {
	offsets = slices.DeleteFunc(slices.Sorted(slices.Values(offsets)), func(at int64) bool { return !x.all().Covers(Span{at, at}) })
	for len(offsets) > 0 {
		i := x.index(offsets[0])
		head, tails := x.parts[i], []*Part[S, M]{}
		for ; len(offsets) > 0 && offsets[0] <= head.End; offsets = offsets[1:] {
			if at := offsets[0]; head.Start < at && at < head.End {
				tail := *head
				tail.Start, head.End, tail.readers, tail.sharers = at, at, head.readers.fork(), head.sharers.fork()
				head, tails, x.CutAt = &tail, append(tails, &tail), now
			}
		}
		x.insert(i+1, tails)
		x.split = true
	}
}

// insert moves the shorter side of the list, so that cuts from either end take a constant time.
func (x *Data[S, M]) insert(i int, added []*Part[S, M]) {
	n := len(x.parts) + len(added)
	if len(x.ahead) < len(added) || cap(x.parts) < n {
		x.ahead = make([]*Part[S, M], n, 3*n)
		x.parts = append(x.ahead[n:], x.parts...)
	}
	if i > len(x.parts)/2 {
		x.parts = slices.Insert(x.parts, i, added...)
		return
	}
	x.ahead = x.ahead[:len(x.ahead)-len(added)]
	grown := x.ahead[len(x.ahead):][:n]
	copy(grown[copy(grown, x.parts[:i]):], added)
	x.parts = grown
}

// Conflicts yields the pending work that a use must come after. That is the last writer, and
// also the readers if the use writes.
func (x *Data[S, M]) Conflicts(u Use, yield func(Position[S])) {
	if u.Has(Shares) {
		if x.allocation.Pending() {
			yield(x.allocation)
		}
		return
	}
	x.searches++
	for _, p := range x.Parts(u.Span) {
		if p.Writer.Pending() {
			yield(p.Writer)
		}
		if u.Has(Writes) && p.reader.Pending() {
			yield(p.reader)
		}
		if u.Has(Writes) && !p.readers.empty() {
			p.readers.each(x.searches, yield)
		}
	}
}

// Users gives all pending work that may touch a span.
func (x *Data[S, M]) Users(s Span) (pending []Position[S]) {
	add := func(at Position[S]) { pending = append(pending, at) }
	x.Conflicts(Use{s, Writes}, add)
	for _, p := range x.Parts(s) {
		p.sharers.each(x.searches, add)
	}
	return pending
}

// Register makes the work at a position the latest reader or writer. A writer replaces all that came
// before, because it was ordered after them. follow gets the unretired work on other lines that
// last wrote the range, and whether the use was ordered after that work.
func (x *Data[S, M]) Register(u Use, at Position[S], now uint64, follow func(writer Position[S], ordered bool)) {
	elsewhere := func(w Position[S]) bool { return w.Line != at.Line && w.Line != nil && w.Seq > w.Retired }
	if u.Has(Allocates) {
		x.allocation = at
	} else if u.Has(Shares) && elsewhere(x.allocation) {
		follow(x.allocation, true)
	}
	if x.blank && u.Fills() {
		x.Fill(u.Span)
	}
	for _, p := range x.Parts(u.Span) {
		if elsewhere(p.Writer) {
			follow(p.Writer, !u.Has(Shares))
		}
		switch {
		case u.Has(Writes):
			p.Writer, p.reader, p.readers = at, Position[S]{}, users[S]{}
			if u.Replaces(p.Span) {
				p.Mark, p.CleanAt = nil, now
			}
		case u.Has(Shares):
			p.sharers.Set(at)
		default:
			if last := p.reader; last.Line != at.Line && last.Pending() {
				p.readers.Set(last)
			}
			p.reader = at
		}
	}
}

// Fill counts a span as written.
func (x *Data[S, M]) Fill(s Span) {
	if x.blank && s != x.all() {
		x.written.Add(s)
	}
	if s == x.all() || x.written.Covers(x.all()) {
		x.blank, x.written = false, nil
	}
}

// Blank reports whether a use would read what nothing can have written. Work that is no
// copy may read only some of its range, so one written byte is enough for it.
func (x *Data[S, M]) Blank(u Use) bool { return x.blank && u.Needs() && !x.written.Serves(u) }

// Serves reports whether the set has enough of the bytes that a use reads.
func (set Spans) Serves(u Use) bool {
	return set.Covers(u.Span) || !u.Has(Copies) && set.Overlaps(u.Span)
}

// Mark gives the mark that stops a use, if any.
func (x *Data[S, M]) Mark(u Use) *M {
	if x.Ruined != nil || !u.Has(Reads|Shares) {
		return x.Ruined
	}
	for _, p := range x.Parts(u.Span) {
		if p.Mark != nil {
			return p.Mark
		}
	}
	return nil
}

// Written gives the parts whose contents a use would change. An empty range changes none,
// unless the data has no bytes.
func (x *Data[S, M]) Written(u Use) []*Part[S, M] {
	if !u.Has(Writes) || u.Empty() && !x.all().Empty() {
		return nil
	}
	return x.Parts(u.Span)
}

// SetMark marks what a use should have written. A part that the work would have read keeps its earlier mark.
func (x *Data[S, M]) SetMark(u Use, mark *M) {
	if u.Has(Allocates) {
		x.Ruined = mark
	}
	for _, p := range x.Written(u) {
		if p.Mark == nil || !u.Has(Reads) {
			p.Mark = mark
		}
	}
}

// Clear removes the marks of the parts that a span touches, and counts the span as written.
// It shows each part to before first.
func (x *Data[S, M]) Clear(s Span, now uint64, before func(*Part[S, M])) {
	parts := x.Parts(s)
	if s.Empty() && x.split && (s.Start == parts[0].Start || s.Start == parts[0].End) {
		return // The span may be an empty part, and then the mark is its neighbour's.
	}
	x.Fill(s)
	for _, p := range parts {
		before(p)
		p.Mark, p.CleanAt = nil, now
	}
}
