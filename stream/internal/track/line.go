package track

import "maps"

// Line is a stream, as far as order goes. Its work is numbered from 1.
type Line[S any] struct {
	Retired uint64 // The work up to this number is retired.
	Issuing uint64 // The submission that is being issued starts at this number. With none, Issuing is 0.
	Stream  *S
}

// Position is some work on a line. The zero Position is no work.
type Position[S any] struct {
	*Line[S]
	Seq uint64
}

// BeingIssued is true until the whole submission is in the queue, or has failed.
func (at Position[S]) BeingIssued() bool { return at.Issuing != 0 && at.Seq >= at.Issuing }

// Pending is true of work that is unretired or being issued.
func (at Position[S]) Pending() bool {
	return at.Line != nil && (at.Seq > at.Retired || at.BeingIssued())
}

// Latest holds one position for each line. It forgets retired work as it grows, so that
// it keeps few old streams alive and costs a constant time for each addition.
type Latest[S any] struct {
	seqs    map[*Line[S]]uint64
	pruneAt int
}

// Set replaces the position on its line.
func (l *Latest[S]) Set(at Position[S]) {
	if l.seqs == nil {
		l.seqs = map[*Line[S]]uint64{}
	}
	if len(l.seqs) >= l.pruneAt {
		maps.DeleteFunc(l.seqs, func(line *Line[S], seq uint64) bool { return !Position[S]{line, seq}.Pending() })
		l.pruneAt = 2*len(l.seqs) + 4
	}
	l.seqs[at.Line] = at.Seq
}

// Covers reports whether the position on at's line is at, or later.
func (l *Latest[S]) Covers(at Position[S]) bool { return at.Seq <= l.seqs[at.Line] }

// Clear forgets every position.
func (l *Latest[S]) Clear() {
	if len(l.seqs) > 0 {
		clear(l.seqs)
	}
}

// users is the work that uses a part. What came before a cut is shared with the part on its
// other side, since a copy would make n cuts under n users cost n squared.
type users[S any] struct {
	Latest[S]
	older   *users[S]
	visited uint64 // The last search to come here had this number.
}

func (u *users[S]) empty() bool { return len(u.seqs) == 0 && u.older == nil }

// fork gives a second set with the same work.
func (u *users[S]) fork() users[S] {
	if len(u.seqs) > 0 {
		shared := *u
		*u = users[S]{older: &shared}
	}
	return users[S]{older: u.older}
}

// each yields the pending work that this search has not met yet, and forgets the retired work.
func (u *users[S]) each(search uint64, yield func(Position[S])) {
	for ; u != nil && u.visited != search; u = u.older {
		u.visited = search
		for line, seq := range u.seqs {
			if at := (Position[S]{line, seq}); at.Pending() {
				yield(at)
			} else {
				delete(u.seqs, line)
			}
		}
		if len(u.seqs) == 0 {
			u.Latest = Latest[S]{} // A map that was once large stays slow to walk.
		}
		for u.older != nil && len(u.older.seqs) == 0 {
			u.older = u.older.older
		}
	}
}
