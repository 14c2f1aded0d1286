package stream

import (
	"context"
	"math"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// barrier is what a synchronization point waits for on one stream: the work, the callbacks, and a
// round of the sources. It is made when the call begins, so that it hears of all that fails meanwhile.
type barrier struct {
	waiter
	rounds uint64 // So many rounds of sources began before the wait, which needs a later one.
}

// barrierLocked gives a barrier that the caller must end. Until its last work is queued, it waits for all work.
func (s *streamState) barrierLocked() *barrier {
	b := s.failures.spare
	s.failures.spare = nil
	if b == nil {
		b = new(barrier)
	}
	b.stream, b.kind, b.clock, b.callbacks, b.rounds = s, forSync, math.MaxUint64, s.callbacks.turns.Added(), s.sources.rounds.Begun()
	b.heard = append(b.heard, s.failures.owed...)
	b.listLocked()
	return b
}

// fixLocked makes the barrier wait for the work that is queued by now, and no more.
func (b *barrier) fixLocked() { b.seq, b.clock = b.stream.journal.issued, b.stream.dev.clock }

// endLocked keeps the barrier for the next call, so that a loop of them does not allocate.
func (b *barrier) endLocked() {
	f := &b.stream.failures
	b.unlistLocked()
	*b, f.spare = barrier{}, b
}

// fenceUnlocks fixes the barrier behind the work that others have put in a shared queue.
func (b *barrier) fenceUnlocks(ctx context.Context) error {
	defer b.fixLocked()
	return b.stream.fenceUnlocks(ctx)
}

// awaitUnlocks waits, unless the work fails in a way that may keep it from ending, or stop is true.
func (b *barrier) awaitUnlocks(ctx context.Context, stop func() bool) error {
	s := b.stream
	err := s.awaitUnlocks(ctx, b.seq, func() bool { return b.interruptions > 0 || stop() })
	if err == nil && (s.journal.Retired >= b.seq || s.dev.dead != nil) {
		if err = s.callbacks.awaitUnlocks(ctx, b.callbacks); err == nil {
			err = s.sources.awaitRoundUnlocks(ctx, b.rounds)
		}
	}
	return s.dev.withFaultLocked(err)
}

// missedLocked gives the failures of work that the barrier heard of, and that have left the stream's sink.
// It comes before the caller's own drain.
func (b *barrier) missedLocked() (missed []error) {
	for _, f := range b.heard {
		gone := f.drains != b.stream.failures.drains || b.stream.failures.toDevice
		if gone && rootOf(f.err) != nil {
			missed = append(missed, f.err)
		}
	}
	return missed
}

// concludeLocked drains for a stream's synchronization point, once its wait is over.
func (b *barrier) concludeLocked(e SyncError) error {
	missed := b.missedLocked()
	e.Work = b.stream.failures.drainLocked(b.seq)
	if e.read {
		missed = nil
	}
	if b.stream.dev.dead == nil {
		e.Work = withoutCauseOf(e.Result, e.Work)
	}
	return b.stream.dev.finishLocked(e, missed)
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

// barriers is what a device's synchronization point waits for.
type barriers []*barrier

func (d *Device) barriersLocked() (all barriers) {
	for _, s := range d.sortedStreamsLocked() {
		all = append(all, s.barrierLocked())
		if s.exclusive {
			all[len(all)-1].fixLocked()
		}
	}
	return all
}

func (all barriers) endLocked() {
	for _, b := range all {
		b.endLocked()
	}
}

func (d *Device) awaitStreamsUnlocks(ctx context.Context, all barriers) error {
	if err := ctx.Err(); err != nil {
		return d.withFaultLocked(&TimeoutError{For: d.name(), Err: err})
	}
	streams := make([]*streamState, len(all))
	for i, b := range all {
		streams[i], b.stream.polls.moved = b.stream, false
		if b.stream.exclusive {
			continue
		}
		if err := b.fenceUnlocks(ctx); timedOut(err) { // A queue that refuses a marker has only our own work waited for.
			return err
		}
	}
	d.pollAllUnlocks(streams) // Each wait would otherwise bind the thread for its own first poll.
	for _, b := range all {
		if err := b.awaitUnlocks(ctx, never); err != nil {
			return err
		}
	}
	return nil
}

// concludeLocked drains everything, once the wait for the barriers is over.
func (d *Device) concludeLocked(e SyncError, all barriers) error {
	var missed []error
	waited := map[*streamState]uint64{}
	for _, b := range all {
		// What a closed stream leaves goes to the handler alone, unless it cut this wait short.
		if b.interruptions > 0 || !b.stream.failures.toDevice || d.config.Handler == nil {
			missed = append(missed, b.missedLocked()...)
		}
		waited[b.stream] = b.seq
	}
	for _, s := range d.sortedStreamsLocked() {
		if !s.failures.toDevice {
			e.Work = append(e.Work, s.failures.drainLocked(waited[s])...)
		}
	}
	e.Deferred, e.ofDevice = append(e.Deferred, report.Split(d.handler.failed.Drain())...), true
	return d.finishLocked(e, missed)
}

// finishLocked drains the failures with no owner, and makes a synchronization point's error.
func (d *Device) finishLocked(e SyncError, missed []error) error {
	if d.config.Handler == nil {
		e.Deferred = append(e.Deferred, report.Split(d.errs.Drain())...)
	}
	if d.dead != nil {
		e.Result = d.dead
	} else if e.Result == nil && len(missed) > 0 {
		drained := e.Work
		if e.ofDevice { // To a stream's caller, Deferred says nothing of its own work.
			drained = slices.Concat(e.Work, e.Deferred)
		}
		e.Result = report.Join(undrained(missed, drained))
	}
	if e.Result == nil && len(e.Work) == 0 && len(e.Deferred) == 0 {
		return nil
	}
	kept := e // Only this copy escapes, so a clean sync does not allocate.
	return &kept
}

// undrained gives the missed failures whose causes are not among the drained, each once. Any stream may have some, so it does not search.
func undrained(missed, drained []error) []error {
	known := map[*WorkError]bool{}
	isNew := func(err error) bool {
		root, _ := rootOf(err).(*WorkError) //nolint:errorlint // A user's own cause may not be fit for a key.
		was := known[root] && root != nil
		known[root] = true
		return !was
	}
	for _, err := range drained {
		isNew(err)
	}
	return slices.DeleteFunc(missed, func(err error) bool { return !isNew(err) })
}
