package stream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/whoami"
)

// mostCallbacks is how many callbacks may be unfinished on a stream.
const mostCallbacks = 4096

type callback struct {
	Point
	fn      func(context.Context, error) error
	work    Work
	number  uint64
	clock   uint64
	uses    []Use      // each retained
	others  []position // work on other streams that it also follows
	started time.Time
	// unsure is true if a writer was being issued: it had cleared the mark, and may have failed since.
	unsure bool
}

// callbacks is a stream's queue of them, and the goroutine that runs it.
type callbacks struct {
	waiting          ring[*callback]
	running          *callback
	queued, finished uint64
	active           bool
	goroutine        uint64

	failure    error  // of a callback; told to those that were queued behind it
	failedUpTo uint64 // the last of them

	dependents []*core // streams whose next callback follows work on this one
	awaiting   []*core // streams whose callbacks the running one is waiting for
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
// given its ctx, does not wait for fn itself.
//
// With 4,096 callbacks unfinished, Callback waits, unless a callback called it.
func (s *Stream) Callback(w *Work, fn func(ctx context.Context, status error) error, uses ...Use) {
	uses = readOnly(uses)
	j := job{observes: true}
	s.fill(&j.work, w, 0)
	j.work.Kind = Bookkeeping
	if j.work.Op == "" {
		j.work.Op = "callback"
	}
	c := s.lock()
	if c == nil {
		if status := homeless(&j, uses); fn != nil {
			go report.Guard(func() error { return fn(context.Background(), status) }, func(error, bool) {})
		}
		return
	}
	defer s.unlock()
	if fn == nil {
		_ = c.fail(&j, uses, errNilFunc)
		return
	}
	c.addCallback(&j, uses, fn)
}

// readOnly copies uses for work that only looks at their marks.
func readOnly(uses []Use) []Use {
	uses = slices.Clone(uses)
	for i := range uses {
		uses[i].mode = uses[i].mode&invalid | reads
	}
	return uses
}

func (s *core) addCallback(j *job, uses []Use, fn func(context.Context, error) error) {
	d, cs := s.dev, &s.callbacks
	if cs.queued-cs.finished >= mostCallbacks && d.callingStream(nil) == nil {
		for cs.queued-cs.finished >= mostCallbacks { // never skipped, so the stream's context does not end this
			_ = s.progress.Wait(context.Background(), &d.mu)
		}
	}
	cb := &callback{fn: fn, work: j.work}
	refusal := s.fence(s.ctx)
	cb.skipRuined(d, uses)
	if refusal == nil {
		refusal = s.refusal(j, uses)
	}
	if refusal == nil {
		refusal = retain(uses)
	}
	d.clock++
	cs.queued++
	d.streams[s] = struct{}{} // a closed stream may have been forgotten
	cb.number, cb.clock = cs.queued, d.clock
	if refusal != nil {
		cb.status, uses = s.refuseCallback(j, uses, refusal), nil
	}
	cb.reach(s, s.issued, j, uses)
	cb.uses = uses
	for i := range cb.uses {
		if x := cb.uses[i].data; x != nil {
			x.pledged++
		}
		cb.uses[i].find(func(at position) bool {
			if cb.unsure = cb.unsure || at.beingIssued(); at.stream != s || at.beingIssued() {
				cb.others = append(cb.others, at)
				at.stream.tracker.wanted = max(at.stream.tracker.wanted, at.seq)
			}
			return false
		})
	}
	*cs.waiting.push() = cb
	s.tracker.wanted = max(s.tracker.wanted, s.issued)
	if s.startCallbacks(); !cs.active && cs.waiting.len() == 1 {
		d.watcher.hurry()
	}
}

// refuseCallback gives the status of a callback that cannot follow the work as
// asked. It runs all the same, so only a mistake is recorded, not a skip.
func (s *core) refuseCallback(j *job, uses []Use, reason error) error {
	if err := s.workError(j, uses, reason); err.Skipped {
		return err.Err
	}
	return s.fail(j, uses, reason)
}

// fence gives work that was put in a shared queue directly an entry to be
// waited for by.
func (s *core) fence(ctx context.Context) error {
	if s.exclusive {
		return nil
	}
	j := job{work: Work{Kind: Bookkeeping, Op: "work queued directly"}, fence: true}
	return s.submit(ctx, &j, nil, func() error { return nil })
}

func (cs *callbacks) awaitsWork() bool {
	return cs.waiting.len() > 0 || len(cs.dependents) > 0
}

// nextIsDue reports whether the next callback can run. If it follows work on
// another stream, that stream will look again when its work ends.
func (s *core) nextIsDue() bool {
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
	for _, at := range cb.others {
		if others := &at.stream.callbacks.dependents; at.pending() {
			if !slices.Contains(*others, s) {
				*others = append(*others, s)
			}
			return false
		}
	}
	return true
}

func (cs *callbacks) wakeDependents() {
	dependents := cs.dependents
	cs.dependents = nil
	for _, s := range dependents {
		s.startCallbacks()
	}
}

func (s *core) startCallbacks() {
	if !s.callbacks.active && s.nextIsDue() {
		s.callbacks.active = true
		go s.runCallbacks()
	}
}

func (s *core) runCallbacks() {
	d, cs, me := s.dev, &s.callbacks, whoami.Goroutine()
	d.mu.Lock()
	defer func() { // also when a callback ends the goroutine
		cs.active, cs.goroutine = false, 0
		if cs.waiting.len() == 0 {
			cs.waiting, cs.failure = ring[*callback]{}, nil
		}
		s.settle()
		d.mu.Unlock()
	}()
	for cs.goroutine = me; s.nextIsDue(); {
		cb := cs.waiting.take()
		cs.running, cb.started = cb, time.Now()
		for i := 0; cb.unsure && i < len(cb.uses); i++ {
			cb.tell(cb.uses[i].marked())
		}
		status := cb.verdict()
		if status == nil && cb.number <= cs.failedUpTo {
			status = cs.failure
		}
		ctx := context.WithValue(s.ctx, callbackKey{}, cb)
		d.mu.Unlock()
		report.Guard(func() error { return cb.fn(ctx, status) }, func(err error, _ bool) {
			d.mu.Lock()
			s.callbackEnded(cb, err)
		})
	}
}

func (s *core) callbackEnded(cb *callback, err error) {
	d, cs := s.dev, &s.callbacks
	if d.isFatal(err) {
		_ = d.poison(err) // kept by the device
		err = drainedWith(err)
	}
	if err != nil {
		failure := &WorkError{Work: s.describe(&cb.work, 0, nil), Err: err}
		if cb.number > cs.failedUpTo {
			cs.failure = failure
		}
		cs.failedUpTo = cs.queued
		s.failed(failure)
	}
	for i := range cb.uses {
		if x := cb.uses[i].data; x != nil {
			x.pledged--
		}
	}
	release(cb.uses)
	cb.fn, cb.uses, cb.others = nil, nil, nil // its context may outlive it
	cs.running = nil
	cs.finished++
	s.progress.Broadcast()
}

// drainedWith gives the failures that a sync returned beside the fatal error.
func drainedWith(err error) error {
	var drained *SyncError
	if !errors.As(err, &drained) {
		return nil
	}
	return report.Join(slices.Concat(drained.Work, drained.Deferred))
}

// callingStream gives the stream whose running callback is the caller, or gave
// the caller its context.
func (d *Device) callingStream(given *callback) *core {
	if given != nil && given.stream.dev == d && given.stream.callbacks.running == given {
		return given.stream
	}
	var me uint64
	for s := range d.streams {
		if s.callbacks.running == nil {
			continue
		}
		if me == 0 {
			me = whoami.Goroutine()
		}
		if s.callbacks.goroutine == me {
			return s
		}
	}
	return nil
}

func callbackOf(ctx context.Context) *callback {
	cb, _ := ctx.Value(callbackKey{}).(*callback)
	return cb
}

// awaitCallbacks waits for the first n callbacks, unless they cannot finish before
// the caller does: it is one of them, or one of them is waiting for it.
func (s *core) awaitCallbacks(ctx context.Context, n uint64) error {
	if s.callbacks.finished >= n {
		return nil
	}
	if caller := s.dev.callingStream(callbackOf(ctx)); caller != nil {
		if s.leadsTo(caller) {
			return nil
		}
		awaiting := &caller.callbacks.awaiting
		*awaiting = append(*awaiting, s)
		defer func() {
			i := slices.Index(*awaiting, s)
			*awaiting = slices.Delete(*awaiting, i, i+1)
		}()
	}
	for s.callbacks.finished < n {
		if s.progress.Wait(ctx, &s.dev.mu) != nil {
			return s.timeout(ctx)
		}
	}
	return nil
}

func (s *core) leadsTo(target *core) bool {
	return s == target || slices.ContainsFunc(s.callbacks.awaiting, func(next *core) bool { return next.leadsTo(target) })
}
