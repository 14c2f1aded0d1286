package main

import (
	"errors"
	"time"

	"github.com/hashicorp/golang-lru/v2/expirable"

	"github.com/gpusink/gpusink/cuda"
)

const mostRemembered = 1 << 16

// verdicts holds requests by id. Each verdict lapses, since a worker can also be killed from outside.
type verdicts struct {
	suspects *expirable.LRU[string, struct{}] // A suspect runs alone, even after it passes, since it may fault only beside others.
	culprits *expirable.LRU[string, struct{}] // A culprit is refused.
}

func newVerdicts() verdicts {
	return verdicts{
		suspects: expirable.NewLRU[string, struct{}](mostRemembered, nil, time.Minute),
		culprits: expirable.NewLRU[string, struct{}](mostRemembered, nil, 10*time.Minute),
	}
}

// blame judges a request that a worker had begun when it died.
func (v verdicts) blame(id string, triedAlone bool, cause error) {
	named, others, certain := false, false, triedAlone
	if fault := new(cuda.PoisonedError); errors.As(cause, &fault) {
		for _, work := range fault.Suspects {
			named = named || work.Label == id
			others = others || work.Label != id && work.Label != ""
		}
		// The culprit is known if a fatal check names it, or only one request had kernels in flight.
		certain = certain || named && !others && (fault.Exact || fault.Suspects[0].Launch != 0)
	}
	switch {
	case others && !named: // The fault lies with other requests.
	case certain:
		v.culprits.Add(id, struct{}{})
		v.suspects.Purge() // A second culprit among them will be suspected again.
	default:
		v.suspects.Add(id, struct{}{})
	}
}
