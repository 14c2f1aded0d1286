package track

import "slices"

// Effects is what a series of uses does to one Data, so that they can be submitted as one.
type Effects[S, M any] struct {
	Filled Spans // The uses may write these very bytes.

	read, written, shared Spans // Each of these sets has whole parts, so that it does not grow with the series.
	overwritten           Spans // The uses replace these very bytes.
	replaced              Spans // The overwritten bytes cover these parts.
}

// Read takes what the next use reads. It yields the ranges that need a write from outside the series.
func (e *Effects[S, M]) Read(x *Data[S, M], u Use, needs func(Use)) {
	if x.Blank(u) && u.Has(Copies) {
		e.Filled.Gaps(u.Span, func(s Span) { needs(Use{s, u.Mode}) })
	} else if x.Blank(u) && !e.Filled.Serves(u) {
		needs(u)
	}
	e.overwritten.Gaps(u.Span, func(s Span) {
		if u.Has(Shares) {
			e.shared.Add(x.Widen(s))
		} else if u.Has(Reads) {
			e.read.Add(x.Widen(s))
		}
	})
}

// Write takes what the next use writes.
func (e *Effects[S, M]) Write(x *Data[S, M], u Use) {
	if u.Fills() {
		e.Filled.Add(u.Span)
	}
	if u.Has(Overwrites) {
		e.overwritten.Add(u.Span)
	}
	for _, p := range x.Written(u) {
		e.written.Add(p.Span)
		if e.overwritten.Covers(p.Span) {
			e.replaced.Add(p.Span)
		}
	}
}

// Uses gives at most one use for each part, and one more if it is shared.
func (e *Effects[S, M]) Uses(x *Data[S, M]) (uses []Use) {
	if x.all().Empty() { // No span can tell what is done to it, so it is taken as an input.
		return []Use{{Mode: Reads | Widened}}
	}
	var edges []int64
	for _, s := range slices.Concat(e.read, e.written, e.replaced) {
		edges = append(edges, s.Start, s.End)
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	for i := 1; i < len(edges); i++ {
		u := Use{Span{edges[i-1], edges[i]}, Widened}
		for mode, set := range map[Mode]Spans{Reads: e.read, Writes: e.written, Overwrites: e.replaced} {
			if set.Covers(u.Span) {
				u.Mode |= mode
			}
		}
		if u.Mode != Widened {
			uses = append(uses, u)
		}
	}
	for _, s := range e.shared {
		uses = append(uses, Use{s, Shares | Widened})
	}
	return uses
}
