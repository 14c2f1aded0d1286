package stream

import (
	"cmp"
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/ring"
	"github.com/gpusink/gpusink/stream/internal/serial"
	"github.com/gpusink/gpusink/stream/internal/track"
)

// mostCallbacks is how many callbacks may be unfinished on a stream.
const mostCallbacks = 4096

type callback struct {
	waiter
	fn      func(context.Context, error) error
	work    Work
	scope   *scope
	step    int        // The callback belongs to this step of the stream's group.
	held    []Use      // Each of these uses is retained.
	others  []position // The callback also follows this work, which is on other streams or was being issued.
	started time.Time
}

func (cb *callback) number() uint64 { return cb.callbacks + 1 }

// callbacks is a stream's unfinished callbacks. Device.mu guards it. They are numbered from 1, and each has the turn of its number.
type callbacks struct {
	stream      *streamState
	turns       serial.Queue
	unfinished  ring.Ring[*callback]
	running     *callback // Only the oldest can be running.
	beforeClose uint64    // So many were queued when the stream was closed. Later ones hold nothing.
}

// deviceCallbacks sums up the callbacks of all of a device's streams. Device.mu guards it.
type deviceCallbacks struct {
	unfinished int
	goroutines map[uint64]bool // Each of the goroutines is running callbacks.
	jobs       wait.Jobs       // A callback's ticket is its clock. Shutdown waits on the jobs, since a stream may be in no list yet.
	chained    uint64          // A callback or the handler has queued so many callbacks.
}

func (all *deviceCallbacks) insideLocked() bool { return all.goroutines[rt.Goroutine()] }

type callbackKey struct{}

// Callback runs fn once, after the stream's earlier work and callbacks, on a
// goroutine of the stream's own. It holds up later callbacks of this stream and
// nothing else. Its error or panic goes to the stream's sink.
//
// status is nil if all is well. Otherwise it is the device's fatal error, a mark
// on data named in uses, or a failure before the callback that was undelivered
// when it was queued; being told consumes nothing. fn runs even if the stream is
// closed or its context has ended, and is told so.
//
// fn may queue work and close things. A Sync or Read that it makes, or that is
// given its ctx, does not wait for fn itself, nor for a callback that is waiting for fn.
//
// With 4,096 callbacks unfinished, Callback waits, unless a callback called it.
func (s *Stream) Callback(w *Work, fn func(ctx context.Context, status error) error, uses ...Use) {
	defer endCall(uses)
	uses = readOnly(uses, track.Reads)
	j := job{observes: true}
	locked := s.begin(&j, w)
	j.work.Kind, j.work.Op = Bookkeeping, cmp.Or(j.work.Op, "callback")
	if !locked {
		if status := j.failWithNoStream(uses); fn != nil {
			go report.Guard(func() error { return fn(context.Background(), status) }, func(error, bool) {})
		}
		return
	}
	defer s.unlock()
	if fn == nil {
		_ = j.failUnlocks(uses, errNilFunc)
		return
	}
	j.stream.callbacks.awaitRoomUnlocks()
	j.stream.callbacks.addUnlocks(&j, uses, fn)
}

// awaitRoomUnlocks ignores the stream's context, since a callback is never skipped.
// If the callbacks are waiting for the caller, or might for its queue lock, the bound gives way.
func (cs *callbacks) awaitRoomUnlocks() {
	s, t := cs.stream, &cs.turns
	for t.Added()-t.Done() >= mostCallbacks && !s.dev.callbacks.insideLocked() && !wait.NeedsCaller(s.queue.lock.Holder()) {
		oldest := t.Done() + 1
		if cs.awaitUnlocks(context.Background(), oldest) != nil || t.Done() < oldest {
			return
		}
	}
}

func (cs *callbacks) addUnlocks(j *job, uses []Use, fn func(context.Context, error) error) {
	s, d := cs.stream, cs.stream.dev
	cb := &callback{waiter: waiter{stream: s, kind: forCallback}, fn: fn, work: j.work, scope: j.scope}
	refusal := s.fenceUnlocks(j.contextLocked())
	cb.skipUnallocatedLocked(uses)
	if refusal == nil {
		refusal = j.refusalLocked(uses)
	}
	if refusal == nil {
		refusal = retainLocked(uses)
	}
	// A callback that cannot follow the work runs all the same, so only a mistake is recorded, not a skip.
	if refusal == nil {
		cb.held = uses
	} else if err := j.errorLocked(uses, refusal); err.Skipped {
		cb.status = err.Err
	} else {
		cb.status = j.failUnlocks(uses, refusal)
	}
	d.clock++
	d.callbacks.unfinished++
	if d.callbacks.insideLocked() || d.handler.turns.Inside() {
		d.callbacks.chained++
	}
	d.streams[s] = struct{}{} // A closed stream may have been forgotten.
	cb.callbacks = cs.turns.Added()
	cb.placeLocked(s.journal.issued, cb.held)
	cb.followWritersLocked()
	if s.rank != nil {
		cb.step = s.rank.current
	}
	*cs.unfinished.Push() = cb
	s.polls.want(cb.seq)
	cs.turns.Add()
}

func (cb *callback) followWritersLocked() {
	for _, u := range cb.held {
		if u.data == nil {
			continue
		}
		u.data.callbacks++
		u.data.ranges.Conflicts(u.of, func(at position) {
			if at.BeingIssued() {
				at.Stream.queue.trailing = append(at.Stream.queue.trailing, cb)
			} else if at.Stream == cb.stream {
				return
			}
			cb.others = append(cb.others, at)
			at.Stream.polls.want(at.Seq)
			if at.Seq > at.Retired {
				addFollowerLocked(at, cb.stream)
			}
		})
	}
}

// awaitWorkUnlocks waits for all that the callback follows. It cannot be refused, so it names nothing that
// it depends on. Those who wait for the callback do that in its place.
func (cb *callback) awaitWorkUnlocks() {
	d := cb.stream.dev
	await := func(s *streamState, changed *wait.Cond) {
		s.polls.parked++
		if d.poller.attendLocked(s) {
			d.poller.hurryLocked()
		}
		_ = changed.Wait(context.Background(), &d.mu) // That context never ends.
		s.polls.parked--
	}
	for s := cb.stream; d.dead == nil && s.journal.Retired < cb.seq; {
		await(s, &s.changed)
	}
	for d.dead == nil && len(cb.others) > 0 {
		if at := cb.others[0]; at.BeingIssued() {
			await(at.Stream, &at.Stream.queue.changed)
		} else if at.Pending() {
			await(at.Stream, &at.Stream.changed)
		} else {
			cb.others = cb.others[1:]
		}
	}
}

func (cs *callbacks) runUnlocks() {
	if cs.running != nil { // The callback has ended its goroutine, and that has been dealt with.
		return
	}
	d, cb, me := cs.stream.dev, *cs.unfinished.At(0), rt.Goroutine()
	cb.awaitWorkUnlocks()
	cs.running, cb.started, d.callbacks.goroutines[me] = cb, time.Now(), true
	d.callbacks.jobs.Start(cb.clock, me)
	cb.unlistLocked()
	ctx, status := cs.stream.contextLocked(), cb.statusLocked()
	d.guardUnlocks(func() error { return cb.run(ctx, status) }, func(o outcome, _ bool) {
		delete(d.callbacks.goroutines, me)
		d.callbacks.jobs.Stop(cb.clock)
		if o.own != nil {
			failed := &WorkError{Work: cs.stream.describe(&cb.work, 0, nil), Err: o.own}
			cs.stream.failures.addLocked(failed, place{callback: cb.number(), clock: cb.clock, scope: cb.scope})
		}
	})
}

func (cs *callbacks) endedLocked() {
	cb := cs.unfinished.Take()
	for _, u := range cb.held {
		if u.data != nil {
			u.data.callbacks--
		}
	}
	releaseLocked(cb.held)
	cb.fn, cb.held, cb.others, cs.running = nil, nil, nil, nil // The callback's context points to it, and must not keep these alive.
	if cs.unfinished.Len() == 0 {
		cs.unfinished = ring.Ring[*callback]{}
	}
	cs.stream.dev.callbacks.unfinished--
	cs.stream.settleLocked()
}

// callbackOf gives the callback that ctx was made for, or nil.
func callbackOf(ctx context.Context) *callback {
	cb, _ := ctx.Value(callbackKey{}).(*callback)
	return cb
}

// awaitUnlocks waits for the first n callbacks, unless they cannot finish before
// the caller does because it is one of them, or one of them is waiting for it.
func (cs *callbacks) awaitUnlocks(ctx context.Context, n uint64) error {
	return cs.stream.gaveUpLocked(cs.turns.Await(ctx, n, func() (on []wait.Target) {
		if cs.running != nil {
			return nil
		}
		cb := *cs.unfinished.At(0)
		for _, at := range cb.others {
			if at.BeingIssued() {
				on = append(on, at.Stream.queue.lock.Holder())
			}
		}
		return cs.stream.dependenciesLocked(on, cb.seq)
	}))
}
