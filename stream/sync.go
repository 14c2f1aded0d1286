package stream

import (
	"context"
	"errors"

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
	idle, b := c.exclusive && c.journal.len() == 0, c.barrierLocked()
	defer b.endLocked()
	refusal := b.fenceUnlocks(ctx)
	if waitEnded(refusal) {
		return refusal
	}
	if err := b.awaitUnlocks(ctx, never); err != nil {
		return err
	}
	if idle {
		if err := c.dev.probeUnlocks(); err != nil {
			c.failures.recordLocked(err)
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
	return b.concludeLocked(SyncError{Result: refusal})
}

// beginSync starts a synchronization point, before the lock is taken. A goroutine that was given
// a callback's context counts as that callback until end is called, so that no wait of
// its own waits for it.
func beginSync(ctx context.Context) (end func()) {
	rt.RunCleanups()
	if ctx != nil {
		if cb := callbackOf(ctx); cb != nil {
			leaveStream, leaveDevice := cb.stream.callbacks.turns.Jobs.Join(cb.number()), cb.stream.dev.callbacks.jobs.Join(cb.clock)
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
	j := job{stream: s, ctx: ctx, work: Work{Kind: Bookkeeping, Op: "work queued directly"}, fence: true}
	return j.submitUnlocks(nil, func() error { return nil })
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
	defer d.background.letGoLocked(d.background.holdLocked())
	if err := d.callBoundUnlocks(d.config.Probe); err != nil && d.dead == nil {
		return report.Errorf("probe %s: %w", d.name(), err)
	}
	return nil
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
	if !c.exclusive && !c.journal.full(1) && !c.queue.lock.Taken() && c.polls.fenced != c.journal.issued+1 && c.unusableLocked() == nil {
		if err := c.fenceUnlocks(noWait); timedOut(err) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		c.polls.fenced = c.journal.issued + 1
	}
	if idle = c.polls.reachedUnlocks(c.journal.issued) && !c.callbacks.turns.Busy(); idle {
		c.polls.fenced = 0
	}
	return idle, c.unusableLocked()
}

// Sync is for the whole device. It waits for the work and callbacks of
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
	barriers := d.barriersLocked()
	defer barriers.endLocked()
	if err := d.awaitStreamsUnlocks(ctx, barriers); err != nil {
		return err
	}
	result := d.probeUnlocks()
	for _, r := range d.managed {
		if err := d.awaitReleasesUnlocks(ctx, r.Flush); err != nil {
			return err
		}
	}
	if err := d.handler.awaitUnlocks(ctx); err != nil {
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
