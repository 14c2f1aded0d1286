package cuda

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/driver"
)

// The pool can reuse freed memory at once, but give it back only after a synchronize
// has observed the free; a query will not do. That call costs as much as an allocation
// and its free, so a Sync leaves it to the next trim unless too much memory is idle.

// frees counts the frees in a queue's order.
type frees struct {
	queued, observed atomic.Uint64
	surplus          atomic.Uint64 // the latest one that went over the limit

	// private keeps a trim, which has no turn on the stream, away from it. Foreign work
	// may capture the stream, and a query would ruin that.
	private sync.RWMutex
	closed  bool
}

// freed counts a free, in the stream's turn.
func (q *queue) freed(surplus bool) {
	n := q.frees.queued.Add(1)
	if surplus {
		q.frees.surplus.Store(n)
	}
	if n == 1 {
		a := &q.dev.memory
		a.mu.Lock()
		defer a.mu.Unlock()
		a.freers[q] = struct{}{}
	}
}

// observe tells the pool that the first n frees are done. The synchronize is of
// something that has ended, so it does not wait.
func (q *queue) observe(n uint64, call string, synchronize func() driver.Result) error {
	if n <= q.frees.observed.Load() {
		return nil
	}
	err := q.dev.anyContext(call, synchronize)
	if err == nil {
		q.frees.observed.Store(n) // if that undoes a later store, it costs one more synchronize
	}
	return err
}

func (q *queue) observeStream(n uint64) error {
	return q.observe(n, "cuStreamSynchronize", func() driver.Result { return q.dev.drv.StreamSynchronize(q.handle) })
}

func (q *queue) observeEvent(n uint64, e driver.Event) error {
	return q.observe(n, "cuEventSynchronize", func() driver.Result { return q.dev.drv.EventSynchronize(e) })
}

// observeIdle prepares a trim. It passes over a busy stream, which holds no more than
// the limit unobserved, and reports whether there was none.
func (d *device) observeIdle() (all bool, err error) {
	a := &d.memory
	a.mu.Lock()
	queues := slices.Collect(maps.Keys(a.freers))
	a.mu.Unlock()
	all = true
	for _, q := range queues {
		n := q.frees.queued.Load()
		if n <= q.frees.observed.Load() {
			continue
		}
		idle, err := q.observeIfIdle(n)
		if err != nil {
			return false, err
		}
		all = all && idle
	}
	return all, nil
}

// observeIfIdle waits for an event rather than the stream. A launch may follow the
// query, and then the wait must not keep foreign work from being queued.
func (q *queue) observeIfIdle(n uint64) (idle bool, err error) {
	d := q.dev
	e, err := d.events.get(d)
	if err != nil {
		return false, err
	}
	if f := &q.frees; f.private.TryRLock() {
		if !f.closed {
			if idle, err = d.idle(q.handle); idle {
				err = q.record(e)
			}
		}
		f.private.RUnlock()
	}
	if idle && err == nil {
		err = q.observeEvent(n, e)
	}
	return idle, errors.Join(err, d.events.put(d, e))
}

// endFrees comes before the stream is destroyed, when its work has ended.
func (q *queue) endFrees() error {
	f, a := &q.frees, &q.dev.memory
	f.private.Lock()
	defer f.private.Unlock()
	f.closed = true
	a.mu.Lock()
	delete(a.freers, q)
	a.mu.Unlock()
	if q.dev.core.Err() != nil {
		return nil //nolint:nilerr // a dead device gives nothing back, and Close says so
	}
	return q.observeStream(f.queued.Load())
}
