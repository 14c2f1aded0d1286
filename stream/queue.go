package stream

import (
	"context"

	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/track"
)

// queue is the right to put things in a stream's backend, which is called the queue lock, and what
// only its holder may touch. Device.mu guards every field that can change.
//
// The holder puts a marker behind the queue's work before it waits for anything or runs
// a Call. So another stream that needs a marker here never waits for long, and two
// streams that need each other's cannot deadlock.
//
// What every launch touches comes first, since with many streams each cache line is a miss.
type queue struct {
	stream   *streamState
	admitter Admitter   // The admitter, the gate and the orderer are nil unless the backend has them.
	gate     *wait.Gate // The gate is shut while the driver would stall a call, which then waits where a context can end it.

	unbound   bool        // The holder is on the fast path, and skips Config.Bind.
	trailing  []*callback // The trailing callbacks name data that the holder's submission writes, and that may yet fail.
	conflicts []position  // The holder's work has yet to be ordered after these.
	changed   wait.Cond   // changed is broadcast when the queue lock is given up, and when a marker is placed.
	lock      wait.Turn

	orderer Orderer
	after   track.Latest[streamState] // The backend already waits for so much of other streams' work.
}

func (q *queue) tryLocked() bool { return q.stream.teardown == standing && q.lock.TryTake() }

func (q *queue) leaveLocked() {
	q.unbound, q.stream.journal.Issuing = false, 0
	q.changed.Broadcast()
	q.lock.Leave()
	q.stream.settleLocked()
}

// callUnlocks calls the backend for the holder of the queue lock.
func (q *queue) callUnlocks(fn func() error) error {
	if q.unbound {
		return q.stream.dev.callUnlocks(fn)
	}
	return q.stream.dev.callBoundUnlocks(fn)
}

// putUnlocks is callUnlocks for a call that puts something in the queue, and so has to pass the gate.
func (q *queue) putUnlocks(ctx context.Context, fn func() error) error {
	if err := q.enterGateUnlocks(ctx); err != nil {
		return err
	}
	defer q.gate.Leave()
	return q.callUnlocks(fn)
}

func (q *queue) enterGateUnlocks(ctx context.Context) (err error) {
	if !q.gate.TryEnter() {
		q.stream.dev.runUnlocks(func() { err = q.gate.Enter(ctx) })
	}
	return q.stream.gaveUpLocked(err)
}

// admitUnlocks asks whether the queue may be touched.
func (q *queue) admitUnlocks() error {
	if q.admitter == nil {
		return nil
	}
	return q.callUnlocks(q.admitter.Admit)
}

// awaitHolderUnlocks waits for the holder of the queue lock to place a marker or to finish.
func (q *queue) awaitHolderUnlocks(ctx context.Context) error {
	return q.stream.gaveUpLocked(q.changed.Wait(ctx, &q.stream.dev.mu, q.lock.Holder()))
}

func (q *queue) mustFollowLocked(at position) bool {
	return at.BeingIssued() || at.Seq > at.Stream.journal.ended && !q.after.Covers(at)
}

// followConflictsUnlocks orders the queue after the conflicts.
func (q *queue) followConflictsUnlocks(ctx context.Context) error {
	for _, at := range q.conflicts {
		for q.stream.dev.dead == nil && q.mustFollowLocked(at) {
			if err := q.followUnlocks(ctx, at); err != nil {
				return err
			}
		}
	}
	return nil
}

// followUnlocks takes one step towards ordering the queue after work on another stream.
func (q *queue) followUnlocks(ctx context.Context, at position) error {
	if q.orderer == nil || at.BeingIssued() {
		return awaitRetiredUnlocks(ctx, at, never)
	}
	other := at.Stream
	m := other.polls.markers.First(at.Seq)
	if m == nil && !other.queue.tryLocked() {
		other.polls.want(at.Seq)
		return other.queue.awaitHolderUnlocks(ctx)
	}
	if m == nil {
		defer other.queue.leaveLocked()
		return other.polls.placeUnlocks(ctx)
	}
	other.polls.markers.Pin(m)
	defer other.polls.unpinLocked(m)
	if err := q.putUnlocks(ctx, func() error { return q.orderer.After(m.Own) }); err != nil {
		return err
	}
	q.after.Set(position{Line: at.Line, Seq: m.Seq})
	return nil
}
