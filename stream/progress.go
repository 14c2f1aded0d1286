package stream

import (
	"time"

	"github.com/gpusink/gpusink/internal/door"
)

type entrance = door.Stream

// Progress is a view of how far a stream has got, for packages that coordinate it
// with others. It does not keep the stream alive. Two views of one stream are equal.
type Progress struct{ entrance }

// Progress gives the view of this stream. A nil stream's is the zero Progress.
func (s *Stream) Progress() Progress {
	if !s.valid() {
		return Progress{}
	}
	return Progress{door.ToStream(s.state)}
}

// Read counts the pieces of work that were queued, one that is being issued
// included, and those that were seen to end. since is when the oldest of the rest
// became the oldest. Read calls no backend, so a [Source] may use it in its Poll.
func (p Progress) Read() (queued, ended uint64, since time.Time) {
	s, ok := door.OpenStream(p).(*streamState)
	if !ok {
		return 0, 0, time.Time{}
	}
	s.dev.mu.Lock()
	defer s.dev.mu.Unlock()
	return s.enteredLocked(), s.done, s.headSince
}
