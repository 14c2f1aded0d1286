package stream

import (
	"container/list"
	"context"

	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

// queueLock is the right to put things in a stream's queue.
//
// Its holder puts a marker behind the queue's work before it waits for anything or runs
// a Call. So another stream that needs a marker here never waits for long, and two
// streams that need each other's cannot deadlock.
type queueLock struct {
	holder    uint64 // This is the goroutine that has it, or 0.
	holds     uint64 // This counts the times that it was taken.
	open      uint64 // This is the first number of the holder's submission, or 0.
	unbound   bool   // The holder is on the fast path, and skips Config.Bind.
	published bool   // The holder is in jobs, which is filled only once somebody waits for it.

	followers []*callback // These name data that the holder's submission writes, and it may yet fail.

	changed wait.Cond // It is broadcast when the lock is given up, and when a marker is placed.
	waiters list.List // It holds a *queueWaiter for each, first come first served.
	jobs    wait.Jobs
}

type queueWaiter struct {
	goroutine uint64
	granted   bool
	wake      wait.Cond
}

func (q *queueLock) taken() bool { return q.holder != 0 }

func (q *queueLock) give(goroutine uint64) {
	q.holder = goroutine
	q.holds++
}

// heldBy is the target of a wait that depends on the present holder, if there is one.
func (q *queueLock) heldBy() wait.Target {
	if q.taken() && !q.published {
		q.published = true
		q.jobs.Start(q.holds, q.holder)
	}
	return q.jobs.UpTo(q.holds)
}

func (s *streamState) tryQueueLocked() bool {
	if s.queue.taken() || s.teardown != standing {
		return false
	}
	s.queue.give(rt.Goroutine())
	return true
}

// lockQueueUnlocks waits its turn for the queue lock. The stream must not be closed.
func (s *streamState) lockQueueUnlocks(ctx context.Context) error {
	if s.tryQueueLocked() {
		return nil
	}
	q, w := &s.queue, &queueWaiter{goroutine: rt.Goroutine()}
	place := q.waiters.PushBack(w)
	q.heldBy()
	for !w.granted {
		if err := w.wake.Wait(ctx, &s.dev.mu, q.jobs.All()); err != nil {
			q.waiters.Remove(place)
			return s.gaveUpLocked(err)
		}
	}
	return nil
}

func (s *streamState) unlockQueueLocked() {
	q := &s.queue
	if q.published {
		q.jobs.Stop(q.holds)
	}
	// Work that was retired while it was still being issued wakes nobody later.
	retired := q.open != 0 && q.open <= s.done
	q.holder, q.open, q.unbound, q.published = 0, 0, false, false
	q.changed.Broadcast()
	if q.waiters.Len() > 0 {
		w := q.waiters.Remove(q.waiters.Front()).(*queueWaiter)
		w.granted = true
		w.wake.Broadcast()
		q.give(w.goroutine)
		q.heldBy() // The other waiters now depend on this one.
	}
	if retired {
		s.wakeDependentsLocked()
	}
	if s.closed {
		s.settleLocked()
	}
}

// touchUnlocks calls the backend for the holder of the queue lock.
func (s *streamState) touchUnlocks(fn func() error) error {
	if s.queue.unbound {
		return s.dev.callUnlocks(fn)
	}
	return s.dev.callBoundUnlocks(fn)
}

// admitUnlocks asks whether the queue may be touched.
func (s *streamState) admitUnlocks() error {
	if s.admitter == nil {
		return nil
	}
	return s.touchUnlocks(s.admitter.Admit)
}

// awaitHolderUnlocks waits for the holder of the queue lock to place a marker or to finish.
func (s *streamState) awaitHolderUnlocks(ctx context.Context) error {
	return s.gaveUpLocked(s.queue.changed.Wait(ctx, &s.dev.mu, s.queue.heldBy()))
}
