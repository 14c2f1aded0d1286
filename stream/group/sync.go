package group

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Sync waits for every rank's work and callbacks, and drains their streams. If a
// rank fails it stops waiting and returns the group's [*Error]. Failures with no
// owner do not fail the group: they come back in a *stream.SyncError, for which
// stream.ResultOK is true.
//
// The deadline is ctx's, or else the [Timeout]. Reaching it with ranks still busy
// fails the group with a [*TimeoutError]. Cancelling ctx only ends the wait.
func (g *Group[S]) Sync(ctx context.Context) error {
	r, w, err := g.enter(ctx)
	if err != nil {
		return err
	}
	defer g.leave(w)
	if failure := r.check(); failure != nil {
		return failure
	}
	r.watch(false)
	waiting, cancel := context.WithCancel(w)
	defer cancel()
	defer context.AfterFunc(r.failed, cancel)()

	var found drained
	var result error // The group's failure takes its place, but a group that is closed meanwhile has none.
	for rank, member := range g.members {
		err := syncRank(waiting, member)
		if gaveUp(err) {
			if errors.Is(w.Err(), context.DeadlineExceeded) {
				r.expire(w, func(int) bool { return false })
			}
			result = w.timeout(r.busy())
			break
		}
		if _, refused := err.(*stream.MisuseError); refused { //nolint:errorlint // A drained one is a failure of work.
			result = err
			break
		}
		if cause := found.add(err); cause != nil {
			r.fail(rank, r.ranks[rank].State().Step, cause)
			result = resultOf(err)
			break
		}
	}
	if failure := r.check(); failure != nil {
		found.dropEchoes(failure)
		return found.besides(failure)
	}
	return found.besides(result)
}

// Reset lets a group that has failed run again. Call it once the state has been
// loaded again: the streams take work meanwhile, and data that is not overwritten
// keeps its marks. Sources that were aborted have to be made and watched anew.
//
// Reset waits for all work, with the same deadline as Sync, and drains the streams.
// It drops the failures that have the same cause as the group's. Any others, such
// as another rank's own view of a lost peer, come back as a *stream.SyncError's
// Deferred. So stream.ResultOK tells whether the group was reset.
//
// It refuses if a rank's device is poisoned or its stream is closed. A group that
// has not failed is left alone.
func (g *Group[S]) Reset(ctx context.Context) error {
	r, w, err := g.enter(ctx)
	if err != nil {
		return err
	}
	defer g.leave(w)
	failure := r.check()
	if failure == nil {
		return nil
	}
	var found drained
	refusal := g.settle(r, w, &found)
	if refusal == nil {
		refusal = g.restart(r)
	}
	if refusal != nil {
		refusal = report.Errorf("reset refused: %w\n%w", refusal, failure)
	}
	found.dropEchoes(failure)
	return (&drained{deferred: slices.Concat(found.work, found.deferred)}).besides(refusal)
}

// settle waits until every rank is idle and drained.
func (g *Group[S]) settle(r *run, w deadline, found *drained) error {
	if err := r.poisoned(); err != nil {
		return err
	}
	for rank, member := range g.members {
		for again := true; again; {
			err := syncRank(w, member)
			if gaveUp(err) {
				return w.timeout(r.busy())
			}
			// Only a failure cuts a Sync short. A rank is also busy while its own callback is the caller.
			again = found.add(err) != nil && r.ranks[rank].State().Busy
			if result := resultOf(err); slices.ContainsFunc(report.Split(result), isNotWork) {
				return cmp.Or(r.poisoned(), report.Errorf("rank %d: %w", rank, result))
			}
		}
	}
	return r.poisoned()
}

// isNotWork is false for a failure of work, which is a Sync's result only if another call has drained it.
func isNotWork(err error) bool {
	_, isWork := err.(*stream.WorkError) //nolint:errorlint // Only the outermost counts.
	return !isWork
}

// syncRank guards against a Member of the user's own.
func syncRank(ctx context.Context, member Member) error {
	return report.Call(func() error { return member.Sync(ctx) })
}

// restart replaces a run. If that fails, the old one still has the failure.
func (g *Group[S]) restart(old *run) error {
	g.state.mu.Lock()
	defer g.state.mu.Unlock()
	if g.state.closed.Load() {
		return errClosed
	}
	old.stop()
	r, err := start(g.members)
	if err == nil {
		g.state.run.Store(r)
	}
	return err
}

func gaveUp(err error) bool {
	_, timedOut := err.(*stream.TimeoutError) //nolint:errorlint // A drained one is a failure of work.
	return timedOut
}

// resultOf gives the reason that a stream's Sync could not do its job.
func resultOf(err error) error {
	if synced, ok := err.(*stream.SyncError); ok { //nolint:errorlint // Only the outermost counts.
		return synced.Result
	}
	return err
}

// drained is what the ranks' Syncs have returned.
type drained struct{ work, deferred []error }

// add keeps what a Sync drained, and gives what of it fails the rank.
func (d *drained) add(err error) (cause error) {
	cause = resultOf(err)
	if synced, ok := err.(*stream.SyncError); ok { //nolint:errorlint // Only the outermost counts.
		d.work, d.deferred = append(d.work, synced.Work...), append(d.deferred, synced.Deferred...)
		if cause == nil && len(synced.Work) > 0 {
			cause = synced.Work[0]
		}
	}
	return cause
}

// besides gives result, with all that was drained.
func (d *drained) besides(result error) error {
	if len(d.work) == 0 && len(d.deferred) == 0 {
		return result
	}
	others := &stream.SyncError{Work: d.work, Deferred: d.deferred}
	if result == nil {
		return others
	}
	return report.Join([]error{result, others})
}
