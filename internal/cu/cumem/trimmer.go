package cumem

import (
	"context"
	"sync"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
)

// retryEvery is how often the trimmer looks whether a busy device has gone idle.
const retryEvery = 10 * time.Millisecond

// Trimmer gives memory back when a cache is over its limit, on a goroutine that nothing else
// depends on. It is a stream.Releaser.
//
// Most frees wait for the running kernels and stall every launch meanwhile. A kernel that is
// waiting for a later one would then never end. So those frees are put off until the device is
// idle, and are made one at a time, so that new work waits for at most one.
type Trimmer struct {
	caches *Caches

	mu              sync.Mutex
	running         bool
	due             bool      // Something has gone over its limit since the last round began.
	putOff          bool      // The last round found the device busy.
	hurry           bool      // Somebody is waiting for the next round.
	begun, finished uint64    // begun and finished count the rounds.
	changed         wait.Cond // changed is broadcast when a round ends, and when hurry is set.
}

// Wake never waits, and may be called with any lock held.
func (t *Trimmer) Wake() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = true
	if !t.running && t.caches.owner.Retain() { // Otherwise the device's release frees it all.
		t.running = true
		go t.run()
	}
}

func (t *Trimmer) run() {
	owner := t.caches.owner
	defer owner.Release()
	for t.beginRound() {
		// A device that is shutting down frees everything soon, and a dead one nothing.
		done := true
		if owner.Usable() == nil {
			if err := t.caches.cu.Bound(func() (err error) { done, err = t.trim(); return err }); err != nil {
				owner.Record(report.Errorf("give cached memory back: %w", err))
			}
		}
		t.mu.Lock()
		t.finished, t.putOff = t.begun, !done
		t.changed.Broadcast()
		t.mu.Unlock()
	}
}

// beginRound reports false if nothing is left to do.
func (t *Trimmer) beginRound() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.putOff && !t.hurry {
		rest, cancel := context.WithTimeout(context.Background(), retryEvery)
		defer cancel()
		_ = t.changed.Wait(rest, &t.mu) // Either way it is time for a round.
	}
	if t.running = t.due || t.putOff; t.running {
		t.begun++
	}
	t.due, t.hurry = false, false
	t.changed.Broadcast()
	return t.running
}

// trim reports false if it had to put something off.
func (t *Trimmer) trim() (done bool, err error) {
	c := t.caches
	var errs []error
	done = true
	// eachWhenIdle calls free until it has nothing left to free.
	eachWhenIdle := func(free func() (found bool, err error)) {
		for found := true; found && done; {
			done = c.owner.WhenIdle(func() {
				if found, err = free(); err != nil {
					errs = append(errs, err)
				}
			})
		}
	}
	switch {
	case !c.Device.OverLimit(0):
	case c.Device.Pooled():
		if err := c.Device.trimPool(c.limits.KeepDevice); err != nil {
			errs = append(errs, err)
		}
	default:
		eachWhenIdle(func() (bool, error) {
			if p := c.Device.takeSurplus(c.limits.KeepDevice); p != 0 {
				return true, c.Device.freePlain(p)
			}
			return false, nil
		})
	}
	if c.Pinned.overLimit() {
		eachWhenIdle(func() (bool, error) {
			// Going well below the limit makes the next trim rare.
			slabs := c.Pinned.takeSurplus(c.limits.KeepPinned/2, 1)
			return len(slabs) > 0, c.Pinned.freeSlabs(slabs)
		})
	}
	if c.Graphs.due.Swap(false) {
		if over, err := c.Graphs.exceeds(c.limits.KeepDevice); err != nil {
			errs = append(errs, err)
		} else if over {
			c.Graphs.due.Store(true) // The trim may be put off.
			eachWhenIdle(func() (bool, error) { return false, c.Graphs.trim(c.limits.KeepDevice) })
		}
	}
	if c.Modules.overLimit() {
		eachWhenIdle(func() (bool, error) {
			modules := c.Modules.take(1)
			return len(modules) > 0, c.Modules.unload(modules)
		})
	}
	return done, report.Join(errs)
}

// Flush waits for a round that sees the caches as they are now. It does not wait for the
// device to go idle.
func (t *Trimmer) Flush(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for begun := t.begun; t.running && t.finished <= begun; {
		if t.begun == begun && !t.hurry {
			t.hurry = true
			t.changed.Broadcast()
		}
		if err := t.changed.Wait(ctx, &t.mu); err != nil {
			return report.Errorf("cached memory is still being given back: %w", err)
		}
	}
	return nil
}

// Shutdown is Flush, since the round that it waits for finds the device closed and is the last.
func (t *Trimmer) Shutdown(ctx context.Context) error { return t.Flush(ctx) }
