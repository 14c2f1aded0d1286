package cumem

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Frees counts the frees in one stream's order.
//
// The pool can reuse freed memory at once, but can give it back only after a synchronize has
// shown it that the free is done. A query will not do. That call costs as much as an allocation
// and its free, so a wait leaves it to the next trim unless too much memory is idle.
type Frees struct {
	allocator *Allocator
	stream    driver.Stream

	queued, synced atomic.Uint64
	surplus        atomic.Uint64 // surplus is the latest one that went over the limit.

	// Foreign is held while foreign code has the stream. That code may capture it, and the
	// query of a trim would ruin the capture.
	Foreign sync.RWMutex
	closed  bool
}

// Start ties f to its stream.
func (f *Frees) Start(a *Allocator, s driver.Stream) { f.allocator, f.stream = a, s }

// Add counts a free. Its caller has the stream's queue lock.
func (f *Frees) Add(surplus bool) {
	n := f.queued.Add(1)
	if surplus {
		f.surplus.Store(n)
	}
	if a := f.allocator; n == 1 {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.freers[f] = struct{}{}
	}
}

// Queued counts the frees so far.
func (f *Frees) Queued() uint64 { return f.queued.Load() }

// SyncEvent tells the pool that the first n frees are done. The event is behind them and has
// been reached, so this does not wait.
func (f *Frees) SyncEvent(n uint64, e driver.Event) error {
	cu := f.allocator.caches.cu
	return f.sync(n, "cuEventSynchronize", func() driver.Result { return cu.Driver.EventSynchronize(e) })
}

// SyncSurplus tells the pool of every free, if one of them went over the limit. The stream is idle.
func (f *Frees) SyncSurplus() error {
	if f.surplus.Load() <= f.synced.Load() {
		return nil
	}
	return f.syncStream()
}

func (f *Frees) syncStream() error {
	cu := f.allocator.caches.cu
	return f.sync(f.Queued(), "cuStreamSynchronize", func() driver.Result { return cu.Driver.StreamSynchronize(f.stream) })
}

func (f *Frees) sync(n uint64, call string, synchronize func() driver.Result) error {
	if n <= f.synced.Load() {
		return nil
	}
	err := f.allocator.caches.cu.OnStream(f.stream, call, synchronize)
	if err == nil {
		f.synced.Store(n) // If this undoes a later store, it costs one more synchronize.
	}
	return err
}

// syncIdleStreams prepares a trim. It passes over a busy stream, whose unsynced frees are
// within the limit, and reports whether there was none.
func (a *Allocator) syncIdleStreams() (all bool, err error) {
	a.mu.Lock()
	streams := slices.Collect(maps.Keys(a.freers))
	a.mu.Unlock()
	all = true
	for _, f := range streams {
		n := f.Queued()
		if n <= f.synced.Load() {
			continue
		}
		idle, err := f.syncIfIdle(n)
		if err != nil {
			return false, err
		}
		all = all && idle
	}
	return all, nil
}

// syncIfIdle waits for an event rather than the stream. A launch may follow the
// query, and then the wait must not keep foreign work from being queued.
func (f *Frees) syncIfIdle(n uint64) (idle bool, err error) {
	cu, events := f.allocator.caches.cu, &f.allocator.caches.Events
	e, err := events.Get()
	if err != nil {
		return false, err
	}
	if f.Foreign.TryRLock() {
		if !f.closed {
			if idle, err = cu.Idle(f.stream); idle {
				err = cu.OnStream(f.stream, "cuEventRecord", func() driver.Result { return cu.Driver.EventRecord(e, f.stream) })
			}
		}
		f.Foreign.RUnlock()
	}
	if idle && err == nil {
		err = f.SyncEvent(n, e)
	}
	return idle, errors.Join(err, events.Put(e))
}

// End comes before the stream is destroyed, when its work has ended. A dead device gives
// nothing back, so it is not asked to.
func (f *Frees) End(dead bool) error {
	a := f.allocator
	f.Foreign.Lock()
	defer f.Foreign.Unlock()
	f.closed = true
	a.mu.Lock()
	delete(a.freers, f)
	a.mu.Unlock()
	if dead {
		return nil
	}
	return f.syncStream()
}
