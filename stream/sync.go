package stream

import (
	"context"
	"errors"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

// Sync waits for the work and callbacks queued so far. Then it drains the
// stream's failures, and the device's unless it has a handler, into a
// [*SyncError], or returns nil. If ctx ends first, Sync returns a [*TimeoutError]
// and drains nothing.
//
// If [Stream.Fail] or a [Source] fails the work that it is waiting for, it stops waiting.
// Every Sync that was waiting for work or a callback that failed returns that failure: one drains it,
// and the others have it as their Result.
func (s *Stream) Sync(ctx context.Context) error {
	if !s.valid() {
		return errNilStream
	}
	defer beginSync(ctx)()
	c := s.lock()
	defer s.unlock()
	if err := c.mayWaitLocked(ctx); err != nil {
		return err
	}
	idle, b := c.exclusive && c.done == c.issued, c.barrierLocked()
	refusal := c.fenceUnlocks(ctx)
	if waitEnded(refusal) {
		return refusal
	}
	b.seq = c.issued
	if err := b.awaitUnlocks(ctx); err != nil {
		return err
	}
	if idle {
		if err := c.dev.probeUnlocks(); err != nil {
			c.recordLocked(err)
		}
	}
	if c.closed { // Its failures have gone to the device, so this call cannot vouch for it.
		refusal = &ClosedError{What: c.name()}
	}
	if refusal == nil {
		refusal = c.lost
	} else {
		refusal = report.Errorf("sync %s: %w", c.name(), refusal)
	}
	return c.concludeLocked(SyncError{Result: refusal}, b.heardLocked())
}

// beginSync starts a synchronization point, before the lock is taken. A goroutine that was given
// a callback's context counts as that callback until end is called, so that no wait of
// its own waits for it.
func beginSync(ctx context.Context) (end func()) {
	rt.RunCleanups()
	if ctx != nil {
		if cb := callbackOf(ctx); cb != nil {
			leaveStream, leaveDevice := cb.stream.callbacks.jobs.Join(cb.number), cb.stream.dev.callbacks.jobs.Join(cb.clock)
			return func() { leaveStream(); leaveDevice() }
		}
	}
	return func() {}
}

// timedOut reports whether a context ended a wait of ours with err.
func timedOut(err error) bool {
	_, ok := err.(*TimeoutError) //nolint:errorlint // A wrapped one is somebody else's.
	return ok
}

// waitEnded is timedOut, or a wait that was refused.
func waitEnded(err error) bool { return timedOut(err) || err == errCycle } //nolint:errorlint // A wrapped one is somebody else's.

// mayWaitLocked refuses a synchronization point before it starts.
func (s *streamState) mayWaitLocked(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNilContext
	case s.dev.dead != nil && (s.closed || ctx.Err() != nil):
		return s.dev.dead
	case s.closed:
		return &ClosedError{What: s.name()}
	case ctx.Err() != nil:
		return s.timeoutLocked(ctx.Err())
	}
	return nil
}

// fenceUnlocks adds an empty entry to a shared queue. A wait for that entry also covers the
// work that others put in the queue directly.
func (s *streamState) fenceUnlocks(ctx context.Context) error {
	if s.exclusive {
		return nil
	}
	j := job{work: Work{Kind: Bookkeeping, Op: "work queued directly"}, fence: true}
	return s.submitUnlocks(ctx, &j, nil, func() error { return nil })
}

// barrier is what a synchronization point waits for on one stream.
type barrier struct {
	listener
	stream    *streamState
	rounds    uint64 // This many rounds of sources began before the wait, so it needs a later one.
	hasFailed bool   // The caller has a failure of its own to return.
}

func (s *streamState) barrierLocked() barrier {
	b := barrier{listener: s.listenLocked(s.issued), stream: s, rounds: s.sources.begun}
	b.callbacks = s.callbacks.queued
	return b
}

// awaitUnlocks waits for the work, the callbacks and the sources, unless the work fails in a
// way that may keep it from ending.
func (b *barrier) awaitUnlocks(ctx context.Context) error {
	s := b.stream
	err := s.awaitUnlocks(ctx, b.seq, func() bool { return b.interruptedLocked() && (b.failure != nil || b.hasFailed) })
	if err == nil && (s.done >= b.seq || s.dev.dead != nil) {
		if err = s.awaitCallbacksUnlocks(ctx, b.callbacks); err == nil {
			err = s.awaitRoundUnlocks(ctx, b.rounds)
		}
	}
	b.interruptedLocked()
	return s.dev.withFaultLocked(err)
}

// heardLocked gives the failure that the wait heard of. It comes before the caller's own drain. A callback's
// counts only if another call may have drained it, for otherwise it is in the sink or counted as dropped.
func (b *barrier) heardLocked() *WorkError {
	if n, f := b.ofCallback, &b.stream.failures; b.failure == nil && n != nil && (n.drains != f.drains || f.toDevice) {
		return n.failure
	}
	return b.failure
}

// withFaultLocked adds the device's fatal error, if any, to that of a wait that gave up.
func (d *Device) withFaultLocked(err error) error {
	if err != nil && d.dead != nil {
		return report.Join([]error{d.dead, err})
	}
	return err
}

// probeUnlocks looks for a fault when no poll of our own would have found it.
func (d *Device) probeUnlocks() error {
	if d.config.Probe == nil || d.dead != nil || d.closed {
		return nil
	}
	defer d.letGoLocked(d.holdLocked())
	if err := d.callBoundUnlocks(d.config.Probe); err != nil && d.dead == nil {
		return report.Errorf("probe %s: %w", d.name(), err)
	}
	return nil
}

// concludeLocked drains, once the wait is over. heard is a late failure of the work that was waited for.
func (s *streamState) concludeLocked(e SyncError, heard *WorkError) error {
	d := s.dev
	e.Work = s.drainLocked()
	switch {
	case d.dead != nil:
		e.Result = d.dead
	case e.Result != nil:
		e.Work = withoutCauseOf(e.Result, e.Work)
	default:
		e.Result = missed(heard, rootsOf(e.Work))
	}
	if d.config.Handler == nil {
		e.Deferred = report.Split(d.errs.Drain())
	}
	return e.orNil()
}

// rootsOf gives the work that the failures among these lists go back to. Any other root is
// left out, since a user's error may not serve as a key.
func rootsOf(lists ...[]error) (roots map[error]bool) {
	for _, err := range slices.Concat(lists...) {
		work, ok := err.(*WorkError) //nolint:errorlint // It is as it was recorded.
		if !ok {
			continue
		}
		if root, ok := work.root().(*WorkError); ok { //nolint:errorlint // A user's own cause may not be fit for a key.
			if roots == nil {
				roots = map[error]bool{}
			}
			roots[root] = true
		}
	}
	return roots
}

// missed gives a failure that was heard of, unless its cause is among those that were drained.
func missed(heard *WorkError, drained map[error]bool) error {
	if heard == nil || drained[heard.root()] {
		return nil
	}
	return heard
}

// withoutCauseOf removes the failures that result itself delivers.
func withoutCauseOf(result error, errs []error) []error {
	if marked, ok := result.(*MarkedError); ok { //nolint:errorlint // It is our own.
		result = marked.Mark
	}
	told, ok := result.(*WorkError) //nolint:errorlint // It is our own.
	if !ok {
		return errs
	}
	return slices.DeleteFunc(errs, func(err error) bool {
		work, ok := err.(*WorkError)                                                                                 //nolint:errorlint // It is as it was recorded.
		return err == told.root() || ok && (work == told || work.origin != nil && error(work.origin) == told.root()) //nolint:errorlint // These are identities.
	})
}

func (e SyncError) orNil() error {
	if e.Result == nil && len(e.Work) == 0 && len(e.Deferred) == 0 {
		return nil
	}
	kept := e // Only this copy escapes, so a clean sync does not allocate.
	return &kept
}

// Poll reports, without waiting or draining, whether all work and callbacks have
// ended. Its error is the device's fatal error, or says that the stream is closed.
// Of work that was queued directly, it answers for what was there at the first of
// the polls that lead up to a true.
func (s *Stream) Poll() (idle bool, err error) {
	c := s.lock()
	if c == nil {
		return false, errNilStream
	}
	defer s.unlock()
	// Work queued directly shows only behind a new marker. One at a time is enough,
	// and a second would keep a loop of polls from ever seeing the stream idle.
	if !c.exclusive && !c.fullLocked(0) && !c.queue.taken() && c.polls.fenced != c.issued+1 && c.unusableLocked() == nil {
		if err := c.fenceUnlocks(context.Background()); err != nil {
			return false, err
		}
		c.polls.fenced = c.issued + 1
	}
	if idle = c.reachedUnlocks(c.issued) && c.callbacks.queued == c.callbacks.finished; idle {
		c.polls.fenced = 0
	}
	return idle, c.unusableLocked()
}

// Sync is a barrier for the whole device. It waits for the work and callbacks of
// every stream, for the releases that are due and for the handler, and then
// drains everything, as [Stream.Sync] does for one stream.
func (d *Device) Sync(ctx context.Context) error {
	if err := d.mayWait(ctx); err != nil {
		return err
	}
	defer beginSync(ctx)()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return d.unusableLocked()
	}
	barriers, err := d.awaitStreamsUnlocks(ctx)
	if err != nil {
		return err
	}
	result := d.probeUnlocks()
	for _, r := range d.managed {
		if err := d.awaitReleasesUnlocks(ctx, r.Flush); err != nil {
			return err
		}
	}
	if err := d.awaitHandlerUnlocks(ctx); err != nil {
		return err
	}
	return d.concludeLocked(SyncError{Result: result}, barriers)
}

func (d *Device) mayWait(ctx context.Context) error {
	switch {
	case !d.valid():
		return errNilDevice
	case ctx == nil:
		return errNilContext
	}
	return nil
}

func (d *Device) awaitStreamsUnlocks(ctx context.Context) ([]barrier, error) {
	if err := ctx.Err(); err != nil {
		return nil, d.withFaultLocked(&TimeoutError{For: d.name(), Err: err})
	}
	streams := d.sortedStreamsLocked()
	barriers := make([]barrier, len(streams))
	for i, s := range streams {
		barriers[i] = s.barrierLocked()
	}
	for i, s := range streams {
		// A queue that refuses a marker has only our own work waited for.
		if err := s.fenceUnlocks(ctx); timedOut(err) {
			return nil, err
		}
		if !s.exclusive {
			barriers[i].seq = s.issued
		}
	}
	for i := range barriers {
		if err := barriers[i].awaitUnlocks(ctx); err != nil {
			return nil, err
		}
	}
	return barriers, nil
}

func (d *Device) awaitReleasesUnlocks(ctx context.Context, await func(context.Context) error) (err error) {
	d.runUnlocks(func() {
		switch err = report.Call(func() error { return await(ctx) }); {
		case errors.Is(err, wait.ErrCycle):
			err = report.Errorf("wait for the releases of %s: %w", d.name(), errCycle)
		case err != nil && ctx.Err() != nil:
			err = &TimeoutError{For: d.name(), Err: err}
		}
	})
	return d.withFaultLocked(err)
}

// concludeLocked drains everything, once the wait for these barriers is over.
func (d *Device) concludeLocked(e SyncError, barriers []barrier) error {
	e.barrier = true
	for i := range barriers {
		barriers[i].failure = barriers[i].heardLocked()
	}
	for _, s := range d.sortedStreamsLocked() {
		if !s.failures.toDevice {
			e.Work = append(e.Work, s.drainLocked()...)
		}
	}
	if d.config.Handler == nil {
		e.Deferred = append(e.Deferred, report.Split(d.errs.Drain())...)
	}
	e.Deferred = append(e.Deferred, report.Split(d.handler.failed.Drain())...)
	if d.dead != nil {
		e.Result = d.dead
	}
	drained := rootsOf(e.Work, e.Deferred)
	for i := 0; i < len(barriers) && e.Result == nil; i++ {
		// What a closed stream leaves goes to the handler alone, unless it cut this wait short.
		if b := &barriers[i]; b.interrupted || !b.stream.failures.toDevice || d.config.Handler == nil {
			e.Result = missed(b.failure, drained)
		}
	}
	return e.orNil()
}
