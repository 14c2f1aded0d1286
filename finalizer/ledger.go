package finalizer

import (
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/door"
)

// entrance lets package streamtest reach a queue's ledger.
type entrance = door.Queue

// ledger tells a test which resources nobody closed, whether or not they were collected.
type ledger struct {
	queue   *Queue
	started atomic.Bool
	dropped []string // dropped is guarded by queue.mu.
}

func (l *ledger) Start() { l.started.Store(true) }

func (l *ledger) Forgive() {
	l.queue.mu.Lock()
	defer l.queue.mu.Unlock()
	l.dropped = nil
}

// abandon ends r under the lock, so that List finds it either open or dropped.
func (l *ledger) abandon(r *Resource) (unused bool) {
	if !l.started.Load() {
		_, unused = r.end(ended)
		return unused
	}
	l.queue.mu.Lock()
	defer l.queue.mu.Unlock()
	first, unused := r.end(ended)
	if first {
		l.dropped = append(l.dropped, r.Info().String())
	}
	return unused
}

func (l *ledger) List() (all []string) {
	q := l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed.Load() {
		return nil
	}
	for r := q.live; r != nil; r = r.next {
		if !r.hasEnded() && (r.owner == nil || !r.owner.cancelled()) {
			all = append(all, r.Info().String())
		}
	}
	return append(all, l.dropped...)
}
