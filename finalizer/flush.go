package finalizer

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

var (
	errNilContext = report.New("the context is nil")
	errCycle      = report.Errorf("wait for releases: called from a release function, or from something that one is waiting for: %w", wait.ErrCycle)
)

// Flush waits for the releases that are queued or running now, and for the
// parents on this queue that they set free. If ctx ends first, it returns a
// [*StuckError]. If one of those releases is the caller, or is waiting for it, Flush
// fails at once.
func (q *Queue) Flush(ctx context.Context) error {
	if err := q.mayWait(ctx); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// Each round waits for one generation. New, unrelated releases are waited for
	// only along with one of these parents, so a busy queue cannot keep Flush from returning.
	parents := q.pendingParentsLocked()
	for {
		limit := q.tickets
		for q.oldestTicketLocked() <= limit {
			if err := q.finished.Wait(ctx, &q.mu, wait.JobsOf(&q.releases).UpTo(limit)); err != nil {
				return q.stuckLocked(err, false)
			}
		}
		if !anyPending(parents) {
			return nil
		}
	}
}

func (q *Queue) mayWait(ctx context.Context) error {
	switch {
	case q == nil:
		return report.New("wait for releases: the queue is nil")
	case ctx == nil:
		return report.Errorf("wait for releases: %w", errNilContext)
	}
	rt.RunCleanups()
	return nil
}

func (q *Queue) oldestTicketLocked() uint64 {
	oldest := ^uint64(0)
	if q.first != nil {
		oldest = q.first.ticket
	}
	if len(q.reports) > 0 {
		oldest = min(oldest, q.reports[0])
	}
	for _, r := range q.running {
		oldest = min(oldest, r.ticket)
	}
	return oldest
}

// pendingParentsLocked gives the ancestors, on this queue, of its pending releases.
func (q *Queue) pendingParentsLocked() map[*Resource]struct{} {
	parents := map[*Resource]struct{}{}
	add := func(r *Resource) {
		for p := r.options.Parent; p != nil; p = p.options.Parent {
			if _, seen := parents[p]; seen {
				return
			}
			if p.queue == q {
				parents[p] = struct{}{}
			}
		}
	}
	for _, r := range q.running {
		add(r)
	}
	for r := q.first; r != nil; r = r.behind {
		add(r)
	}
	return parents
}

func anyPending(resources map[*Resource]struct{}) bool {
	for r := range resources {
		if r.phase == queued || r.phase == running {
			return true
		}
	}
	return false
}

// Shutdown closes every resource on the queue, newest first and children before
// parents, and waits until all are released. Their errors go to the sink. A
// resource attached later is closed at once, and cannot keep Shutdown from returning;
// [SetFinalizerWith] refuses one.
//
// If ctx ends first, Shutdown returns a [*StuckError]; nothing retained has been
// released, and it may be called again. If a release is the caller, or is waiting
// for it, Shutdown fails and changes nothing. It cannot tell that its caller holds a
// resource, by Retain or as a child on another queue, and then waits until ctx ends.
func (q *Queue) Shutdown(ctx context.Context) error {
	if err := q.mayWait(ctx); err != nil {
		return err
	}
	done, err := wait.Commit(wait.JobsOf(&q.releases).All())
	if err != nil {
		return errCycle
	}
	defer done()
	q.mu.Lock()
	q.closed.Store(true)
	all := q.listedLocked()
	q.mu.Unlock()
	if err := closeAll(ctx, all); err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.stuckLocked(err, true)
	}
	if err := q.awaitFinished(ctx, all); err != nil {
		return err
	}
	return q.Flush(ctx) // This covers what the releases themselves attached.
}

// closeAll ends each resource. Its error is that of ctx.
func closeAll(ctx context.Context, resources []*Resource) error {
	finalized := slices.DeleteFunc(slices.Clone(resources), func(r *Resource) bool { return r.owner == nil || r.hasEnded() })
	// Only a collection shows which finalizers were cancelled, and so released by hand.
	if len(finalized) > 0 && collect(ctx) != nil {
		return ctx.Err()
	}
	for _, r := range resources {
		if r.owner != nil && r.owner.cancelled() {
			r.Disown()
		} else {
			r.closeLater()
		}
	}
	// Those that were unreachable are in the runtime's hands, which no bubble can wait for.
	err := until(ctx, func(bool) bool {
		rt.RunCleanups()
		finalized = slices.DeleteFunc(finalized, (*Resource).hasEnded)
		return len(finalized) == 0
	})
	if err != nil {
		return ctx.Err()
	}
	return nil
}

func (q *Queue) awaitFinished(ctx context.Context, resources []*Resource) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range resources {
		for r.phase != finished {
			if err := q.finished.Wait(ctx, &q.mu); err != nil {
				return q.stuckLocked(err, true)
			}
		}
	}
	return nil
}

func (q *Queue) listedLocked() []*Resource {
	all := make([]*Resource, 0, q.stats.Live)
	for r := q.live; r != nil; r = r.next {
		all = append(all, r)
	}
	return all
}

// mostNamed keeps a StuckError readable when thousands of resources are held.
const mostNamed = 8

func (q *Queue) stuckLocked(cause error, withHeld bool) error {
	if errors.Is(cause, wait.ErrCycle) {
		return errCycle
	}
	e := &StuckError{Queued: q.stats.Pending - len(q.running), Err: cause}
	oldestFirst := func(a, b *Resource) int { return cmp.Compare(a.ticket, b.ticket) }
	for _, r := range slices.SortedFunc(slices.Values(q.running), oldestFirst) {
		e.Running = append(e.Running, r.Info())
	}
	for r := q.live; withHeld && r != nil && len(e.Held) < mostNamed; r = r.next {
		if r.phase == listed {
			e.Held = append(e.Held, r.Info())
		}
	}
	return e
}
