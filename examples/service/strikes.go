package main

import (
	"errors"
	"slices"

	"github.com/gpusink/gpusink/cuda"
)

const (
	suspected = 1
	guilty    = 2
	// mostRemembered bounds the strikes that are kept. The oldest are forgotten.
	mostRemembered = 1 << 16
)

// strikes counts the deaths of workers that each request may have caused. A request with two is
// refused, so none kills more than two workers.
type strikes struct {
	records map[string]*record
	order   []string // It has each key of records once, oldest first.
}

type record struct {
	strikes int
	passed  bool  // It has since run alone and done no harm.
	solved  *bool // A suspect of the same death has been found guilty.
}

// count clears a suspect only once another has been found guilty. Passing alone is not enough,
// since a request that races with others would kill a worker each time that it was sent.
func (s *strikes) count(id string) int {
	r := s.records[id]
	if r == nil || r.strikes == suspected && r.passed && *r.solved {
		return 0
	}
	return r.strikes
}

func (s *strikes) pass(id string) {
	if r := s.records[id]; r != nil {
		r.passed = true
	}
}

// blame takes the cause of a worker's death, and the requests that it had.
func (s *strikes) blame(cause error, running map[string]int) {
	suspects, weight := map[string]int{}, suspected
	if fault := new(cuda.PoisonedError); errors.As(cause, &fault) {
		for _, work := range fault.Suspects {
			if work.Label != "" {
				suspects[work.Label]++
			}
		}
		// The culprit is known if a fatal check names it, or only one request had kernels in flight.
		if len(suspects) == 1 && (fault.Exact || fault.Suspects[0].Launch != 0) {
			weight = guilty
		}
	}
	if len(suspects) == 0 { // The worker crashed or stalled, or blame is off.
		suspects = running
	}
	if s.records == nil {
		s.records = map[string]*record{}
	}
	solved := new(bool)
	for id := range suspects {
		r := s.records[id]
		if s.count(id) > 0 {
			r.strikes, *r.solved = guilty, true
			continue
		}
		if r != nil { // It had been cleared.
			s.order = slices.DeleteFunc(s.order, func(other string) bool { return other == id })
		}
		s.records[id], s.order = &record{strikes: weight, solved: solved}, append(s.order, id)
	}
	for ; len(s.order) > mostRemembered; s.order = s.order[1:] {
		delete(s.records, s.order[0])
	}
}
