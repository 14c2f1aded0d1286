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
	count map[string]int
	order []string // It has each key of count once, oldest first.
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
		// Without exact blame, the culprit is known if only one request had kernels in flight.
		if len(suspects) == 1 && (fault.Exact || fault.Suspects[0].Launch != 0) {
			weight = guilty
		}
	}
	if len(suspects) == 0 { // The worker crashed or stalled, or blame is off.
		suspects = running
	}
	if s.count == nil {
		s.count = map[string]int{}
	}
	for id := range suspects {
		if s.count[id] == 0 {
			s.order = append(s.order, id)
		}
		s.count[id] = min(s.count[id]+weight, guilty)
	}
	for ; len(s.order) > mostRemembered; s.order = s.order[1:] {
		delete(s.count, s.order[0])
	}
}

// acquit forgets a request that has run alone and done no harm.
func (s *strikes) acquit(id string) {
	delete(s.count, id)
	s.order = slices.DeleteFunc(s.order, func(other string) bool { return other == id })
}
