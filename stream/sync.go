package stream

import (
	"context"
	"errors"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// Sync waits for the work and callbacks queued so far. Then it drains the
// stream's failures, and the device's unless it has a handler, into a
// [*SyncError], or returns nil. If ctx ends first, Sync returns a [*TimeoutError]
// and drains nothing. If a watched [Source] fails, it stops waiting.
func (s *Stream) Sync(ctx context.Context) error {
	c := s.lock()
	if c == nil {
		return errNilStream
	}
	defer s.unlock()
	if err := c.mayWait(ctx); err != nil {
		return err
	}
	idle, callbacks := c.exclusive && c.done == c.issued, c.callbacks.queued
	refusal := c.fence(ctx)
	if timedOut(refusal) {
		return refusal
	}
	if err := c.awaitAll(ctx, c.issued, callbacks); err != nil {
		return err
	}
	if idle {
		if err := c.dev.probe(); err != nil {
			c.record(err)
		}
	}
	if c.closed { // its failures have gone to the device, so this call cannot vouch for it
		refusal = &ClosedError{What: c.name()}
	}
	if refusal == nil {
		refusal = c.lost
	} else if !c.dev.isFatal(refusal) {
		refusal = report.Errorf("sync %s: %w", c.name(), refusal)
	}
	return c.conclude(refusal, false)
}

// timedOut reports whether a wait of ours gave err.
func timedOut(err error) bool {
	_, ok := err.(*TimeoutError) //nolint:errorlint // a wrapped one is somebody else's
	return ok
}

// mayWait refuses a synchronization point before it starts.
func (s *core) mayWait(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNilContext
	case s.dev.dead != nil && (s.closed || ctx.Err() != nil):
		return s.dev.dead
	case s.closed:
		return &ClosedError{What: s.name()}
	case ctx.Err() != nil:
		return s.timeout(ctx)
	}
	return nil
}

// awaitAll waits for the work up to seq and the first n callbacks.
func (s *core) awaitAll(ctx context.Context, seq, n uint64) error {
	err := s.await(ctx, seq)
	if errors.Is(err, errInterrupted) {
		return nil
	}
	if err == nil {
		err = s.awaitCallbacks(ctx, n)
	}
	if err != nil && s.dev.dead != nil {
		return report.Join([]error{s.dev.dead, err})
	}
	return err
}

// probe looks for a fault when no poll of our own would have found it.
func (d *Device) probe() error {
	if d.config.Probe == nil || d.unusable() != nil {
		return nil
	}
	d.busy()
	defer d.idle()
	if err := d.callBound(d.config.Probe); err != nil && d.dead == nil {
		return report.Errorf("probe %s: %w", d.config.Name, err)
	}
	return nil
}

// conclude drains, once the wait is over.
func (s *core) conclude(result error, read bool) error {
	d := s.dev
	if len(d.sources) > 0 {
		s.pollBound(d.pollSources)
	}
	e := SyncError{Result: result, Work: s.drain(), read: read}
	if d.dead != nil {
		e.Result = d.dead
	} else if result != nil {
		e.Work = without(e.Work, result)
	}
	if d.config.Handler == nil {
		e.Deferred = report.Split(d.errs.Drain())
	}
	return e.orNil()
}

// without removes the failures that result itself delivers.
func without(errs []error, result error) []error {
	var told *WorkError
	if !errors.As(result, &told) {
		return errs
	}
	return slices.DeleteFunc(errs, func(err error) bool {
		return err == error(told) || err == told.root() //nolint:errorlint // identity
	})
}

func (e SyncError) orNil() error {
	if e.Result == nil && len(e.Work) == 0 && len(e.Deferred) == 0 {
		return nil
	}
	kept := e // so that a clean sync does not allocate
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
	if !c.exclusive && !c.full(0) && !c.turn.taken && c.tracker.polled != c.issued+1 && c.unusable() == nil {
		if err := c.fence(context.Background()); err != nil {
			return false, err
		}
		c.tracker.polled = c.issued + 1
	}
	if idle = c.reached(c.issued) && c.callbacks.queued == c.callbacks.finished; idle {
		c.tracker.polled = 0
	}
	return idle, c.unusable()
}

// Sync is a barrier for the whole device. It waits for the work and callbacks of
// every stream, for the releases that are due and for the handler, and then
// drains everything, as [Stream.Sync] does for one stream.
func (d *Device) Sync(ctx context.Context) error {
	if err := d.mayWait(ctx); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return d.unusable()
	}
	if err := d.awaitStreams(ctx); err != nil {
		return err
	}
	result := d.probe()
	for _, r := range d.managed {
		if err := d.awaitReleases(ctx, r.Flush); err != nil {
			return err
		}
	}
	if err := d.awaitHandler(ctx); err != nil {
		return err
	}
	return d.conclude(result)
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

func (d *Device) awaitStreams(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return d.orPoisoned(&TimeoutError{For: d.config.Name, Err: err})
	}
	type target struct{ seq, callbacks uint64 }
	streams := d.sortedStreams()
	targets := make([]target, len(streams))
	for i, s := range streams {
		// A queue that refuses a marker has only our own work waited for.
		if err := s.fence(ctx); timedOut(err) {
			return err
		}
		targets[i] = target{s.issued, s.callbacks.queued}
	}
	for i, s := range streams {
		if err := s.awaitAll(ctx, targets[i].seq, targets[i].callbacks); err != nil {
			return err
		}
	}
	return nil
}

func (d *Device) orPoisoned(err error) error {
	if d.dead != nil {
		return report.Join([]error{d.dead, err})
	}
	return err
}

func (d *Device) awaitReleases(ctx context.Context, wait func(context.Context) error) (err error) {
	d.unlocked(func() { err = wait(ctx) })
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = &TimeoutError{For: d.config.Name, Err: err}
	}
	return d.orPoisoned(err)
}

func (d *Device) conclude(result error) error {
	if len(d.sources) > 0 && result == nil {
		result = d.bound(d.pollSources)
	}
	e := SyncError{Result: result, barrier: true}
	if d.dead != nil {
		e.Result = d.dead
	}
	for _, s := range d.sortedStreams() {
		if !s.bequeathed {
			e.Work = append(e.Work, s.drain()...)
		}
	}
	if d.config.Handler == nil {
		e.Deferred = report.Split(d.errs.Drain())
	}
	e.Deferred = append(e.Deferred, report.Split(d.handler.failed.Drain())...)
	return e.orNil()
}
