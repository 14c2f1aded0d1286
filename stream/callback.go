package stream

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

// mostCallbacks is how many callbacks may be unfinished on a stream.
const mostCallbacks = 4096

type callback struct {
	Point
	fn      func(context.Context, error) error
	work    Work
	scope   *scope
	number  uint64
	clock   uint64
	uses    []Use      // Each is retained.
	others  []position // It also follows this work, which is on other streams or was being issued.
	started time.Time
}

// callbacks is a stream's unfinished callbacks, and the goroutine that runs them.
type callbacks struct {
	waiting          ring[*callback]
	running          *callback
	queued, finished uint64
	beforeClose      uint64 // This many were queued when the stream was closed. Later ones hold nothing.
	active           bool
	jobs             wait.Jobs    // A callback's ticket is its number.
	blockedOn        *streamState // This stream is among that one's dependents, for its next callback.

	failure    error  // A callback failed with this, and those that were queued behind it are told.
	failedUpTo uint64 // This is the last of them.
}

// deviceCallbacks sums up the callbacks of all of a device's streams.
type deviceCallbacks struct {
	unfinished int
	goroutines map[uint64]struct{} // These are running callbacks.
	jobs       wait.Jobs           // A callback's ticket is its clock. Shutdown waits on these, since a stream may be in no list yet.
	chained    uint64              // This counts those that a callback or the handler queued.
}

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
	uses = readOnly(uses)
	j := job{observes: true}
	s.fill(&j, w)
	j.work.Kind = Bookkeeping
	if j.work.Op == "" {
		j.work.Op = "callback"
	}
	c := s.lock()
	if c == nil {
		if status := failWithNoStream(&j, uses); fn != nil {
			go report.Guard(func() error { return fn(context.Background(), status) }, func(error, bool) {})
		}
		return
	}
	defer s.unlock()
	if fn == nil {
		_ = c.failUnlocks(&j, uses, errNilFunc)
		return
	}
	c.awaitCallbackRoomUnlocks()
	c.addCallbackUnlocks(&j, uses, fn)
}

// awaitCallbackRoomUnlocks ignores the stream's context, since a callback is never skipped.
// If the callbacks are waiting for the caller, the bound gives way.
func (s *streamState) awaitCallbackRoomUnlocks() {
	cs := &s.callbacks
	for cs.queued-cs.finished >= mostCallbacks && !s.dev.inCallbackLocked() {
		if s.progress.Wait(context.Background(), &s.dev.mu, cs.jobs.All(), s.dev.asking.All(), s.queue.heldBy()) != nil {
			return
		}
	}
}

func (s *streamState) addCallbackUnlocks(j *job, uses []Use, fn func(context.Context, error) error) {
	d, cs := s.dev, &s.callbacks
	cb := &callback{fn: fn, work: j.work, scope: j.scope}
	refusal := s.fenceUnlocks(s.waitContextLocked(j.scope))
	cb.skipUnallocatedLocked(d, uses)
	if refusal == nil {
		refusal = s.refusalLocked(j, uses)
	}
	if refusal == nil {
		refusal = retainLocked(uses)
	}
	if refusal != nil {
		cb.status, uses = s.refuseCallbackUnlocks(j, uses, refusal), nil
	}
	d.clock++
	cs.queued++
	d.callbacks.unfinished++
	if d.inCallbackLocked() || d.handler.goroutine == rt.Goroutine() {
		d.callbacks.chained++
	}
	d.streams[s] = struct{}{} // A closed stream may have been forgotten.
	cb.number, cb.clock, cb.uses = cs.queued, d.clock, uses
	cb.placeLocked(position{s, s.issued}, j, uses)
	cb.followWritersLocked()
	*cs.waiting.push() = cb
	s.markers.want(s.issued)
	if s.startCallbacksLocked(); s.done < cb.seq && s.attendLocked() {
		d.hurryLocked()
	}
}

func (cb *callback) followWritersLocked() {
	for i := range cb.uses {
		u := &cb.uses[i]
		if u.data != nil {
			u.data.callbackRefs++
		}
		for at := range u.conflictsLocked {
			if at.stream == cb.stream && !at.beingIssuedLocked() {
				continue
			}
			if cb.others = append(cb.others, at); at.beingIssuedLocked() {
				at.stream.queue.followers = append(at.stream.queue.followers, cb)
			}
			if at.stream.markers.want(at.seq); at.seq > at.stream.done {
				at.addFollowerLocked(cb.stream)
			}
		}
	}
}

// refuseCallbackUnlocks gives the status of a callback that cannot follow the work as
// asked. It runs all the same, so only a mistake is recorded, not a skip.
func (s *streamState) refuseCallbackUnlocks(j *job, uses []Use, reason error) error {
	if err := s.workErrorLocked(j, uses, reason); err.Skipped {
		return err.Err
	}
	return s.failUnlocks(j, uses, reason)
}

// nextIsDueLocked reports whether the next callback can run. If it follows work on
// another stream, it sees to it that this stream looks again when that work ends.
func (s *streamState) nextIsDueLocked() bool {
	if s.callbacks.waiting.len() == 0 {
		return false
	}
	cb := *s.callbacks.waiting.at(0)
	if s.dev.dead != nil {
		return true
	}
	if s.done < cb.seq {
		return false
	}
	for ; len(cb.others) > 0; cb.others = cb.others[1:] {
		if at := cb.others[0]; at.pendingLocked() {
			if at.stream.addDependentLocked(s, &s.callbacks.blockedOn); at.stream.attendLocked() {
				s.dev.hurryLocked()
			}
			return false
		}
	}
	return true
}

func (s *streamState) startCallbacksLocked() {
	if !s.callbacks.active && s.nextIsDueLocked() {
		s.callbacks.active = true
		go s.runCallbacks()
	}
}

func (s *streamState) runCallbacks() {
	d, cs, me := s.dev, &s.callbacks, rt.Goroutine()
	d.mu.Lock()
	d.callbacks.goroutines[me] = struct{}{}
	defer func() { // This also runs when a callback ends the goroutine.
		delete(d.callbacks.goroutines, me)
		if cs.active = false; cs.waiting.len() == 0 {
			cs.waiting, cs.failure = ring[*callback]{}, nil
		}
		s.settleLocked()
		d.mu.Unlock()
	}()
	for s.nextIsDueLocked() {
		cb := cs.waiting.take()
		cs.running, cb.started = cb, time.Now()
		cs.jobs.Start(cb.number, me)
		d.callbacks.jobs.Start(cb.clock, me)
		ctx, status := s.ctx, cb.statusLocked()
		d.guardUnlocks(func() error { return cb.run(ctx, status) }, func(o outcome) { cb.endLocked(o) })
	}
}

func (cb *callback) statusLocked() error {
	status, cs := cb.verdictLocked(), &cb.stream.callbacks
	if status == nil && cb.number <= cs.failedUpTo {
		return cs.failure
	}
	return status
}

func (cb *callback) endLocked(o outcome) {
	s, cs := cb.stream, &cb.stream.callbacks
	if s.dev.poisonLocked(o.fatal); o.own != nil {
		failure := &WorkError{Work: s.describe(&cb.work, 0, nil), Err: o.own}
		if cb.number > cs.failedUpTo {
			cs.failure = failure
		}
		cs.failedUpTo = cs.queued
		s.failedLocked(failure, culprit{callback: cb.number, scope: cb.scope})
		s.announceLocked(notice{failure: failure, callback: cb.number, drains: s.failures.drains})
	}
	for i := range cb.uses {
		if x := cb.uses[i].data; x != nil {
			x.callbackRefs--
		}
	}
	releaseLocked(cb.uses)
	cb.fn, cb.uses, cb.others = nil, nil, nil // The callback's context points to it, and must not keep these alive.
	cs.jobs.Stop(cb.number)
	s.dev.callbacks.jobs.Stop(cb.clock)
	cs.running = nil
	cs.finished++
	s.dev.callbacks.unfinished--
	s.progress.Broadcast()
	s.settleLocked()
}

func (d *Device) inCallbackLocked() bool {
	_, inside := d.callbacks.goroutines[rt.Goroutine()]
	return inside
}

// callbackOf gives the callback that ctx was made for, or nil.
func callbackOf(ctx context.Context) *callback {
	cb, _ := ctx.Value(callbackKey{}).(*callback)
	return cb
}

func (cb *callback) runsOnLocked(d *Device) bool {
	return cb != nil && cb.stream.dev == d && cb.stream.callbacks.running == cb
}

// awaitCallbacksUnlocks waits for the first n callbacks, unless they cannot finish before
// the caller does because it is one of them, or one of them is waiting for it.
func (s *streamState) awaitCallbacksUnlocks(ctx context.Context, n uint64) error {
	for cs := &s.callbacks; cs.finished < n; {
		var on [3]wait.Target
		if on[0] = cs.jobs.UpTo(n); cs.running == nil && cs.waiting.len() > 0 {
			if others := (*cs.waiting.at(0)).others; len(others) > 0 && others[0].beingIssuedLocked() {
				on[1] = others[0].stream.queue.heldBy()
			}
			on[2] = s.dev.asking.All()
		}
		switch err := s.progress.Wait(ctx, &s.dev.mu, on[:]...); err {
		case nil:
		case wait.ErrCycle: //nolint:errorlint // It comes straight from the wait.
			return nil
		default:
			return s.timeoutLocked(err)
		}
	}
	return nil
}
