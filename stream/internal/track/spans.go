package track

import (
	"slices"
	"sort"
)

// Span is the bytes from Start up to End.
type Span struct{ Start, End int64 }

// Empty reports whether the span has no bytes.
func (s Span) Empty() bool { return s.Start == s.End }

// Covers reports whether all of other lies in s.
func (s Span) Covers(other Span) bool { return s.Start <= other.Start && other.End <= s.End }

// Overlaps reports whether a byte lies in both spans.
func (s Span) Overlaps(other Span) bool { return max(s.Start, other.Start) < min(s.End, other.End) }

// Spans is a set of bytes, as sorted spans that neither touch nor are empty.
type Spans []Span

// find gives the indexes of the spans that overlap s.
func (set Spans) find(s Span) (first, end int) {
	first = sort.Search(len(set), func(i int) bool { return set[i].End > s.Start })
	return first, first + sort.Search(len(set)-first, func(i int) bool { return set[first+i].Start >= s.End })
}

// Add puts the bytes of s in the set.
func (set *Spans) Add(s Span) {
	if s.Empty() {
		return
	}
	first, end := set.find(Span{s.Start - 1, s.End + 1})
	if first < end {
		s = Span{min(s.Start, (*set)[first].Start), max(s.End, (*set)[end-1].End)}
	}
	*set = slices.Replace(*set, first, end, s)
}

// Gaps yields the stretches of s that are not in the set.
func (set Spans) Gaps(s Span, yield func(Span)) {
	first, end := set.find(s)
	for _, known := range set[first:end] {
		if s.Start < known.Start {
			yield(Span{s.Start, known.Start})
		}
		s.Start = known.End
	}
	if s.Start < s.End {
		yield(s)
	}
}

// Overlaps reports whether any byte of s is in the set.
func (set Spans) Overlaps(s Span) bool {
	first, end := set.find(s)
	return first < end && !s.Empty()
}

// Covers reports whether every byte of s is in the set.
func (set Spans) Covers(s Span) bool {
	first, end := set.find(s)
	return s.Empty() || first < end && set[first].Covers(s)
}
