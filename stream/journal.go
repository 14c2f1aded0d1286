package stream

import "time"

const (
	// mostUnfinished keeps a stream well inside the CUDA driver's own queue of
	// about 1,020, so that a full stream waits in Go, where a context can end it.
	mostUnfinished = 256
	mostStaged     = 32 << 20
)

// entry is a piece of work that has not been seen to end. It is never overwritten.
type entry struct {
	work    Work
	launch  uint64
	clock   uint64   // the device's, when it was submitted
	uses    []Use    // each retained; the array is reused
	code    Resource // a kernel's, retained too; or nil
	suspect bool     // it may be running on the device
	stamped bool     // the progress word is written after it
	staged  int64
	piece   *heldPiece
	point   *Point // told of a failure found late
}

func (s *core) describeEntry(e *entry) Entry { return s.describe(&e.work, e.launch, e.uses) }

func (s *core) full(staged int64) bool {
	return s.journal.len() >= mostUnfinished || s.staged+staged > mostStaged
}

// retire lets go of the work up to seq, which has ended.
func (s *core) retire(seq uint64) {
	if seq <= s.done {
		return
	}
	for ; s.done < seq; s.done++ {
		e := s.journal.at(0)
		if s.lost == nil {
			release(e.uses)
			if e.code != nil {
				e.code.Release()
			}
			e.piece.drop()
		} else {
			s.dev.abandoned++
		}
		clear(e.uses)
		s.staged -= e.staged
		e.uses, e.code, e.piece, e.point = e.uses[:0], nil, nil, nil
		s.journal.pop()
		s.dev.unfinished--
	}
	s.tracker.passed(seq)
	if s.journal.len() > 0 {
		s.headSince = time.Now()
	} else if len(s.after) > 0 {
		clear(s.after)
	}
	s.progress.Broadcast()
	s.settle()
	s.callbacks.wakeDependents()
}
