package finalizer

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/whoami"
)

// Flush waits for the releases that are queued or running now, and for the
// parents on this queue that they set free. If ctx ends first, it returns a
// [*StuckError]. From one of the queue's own release functions it fails at once.
func (q *Queue) Flush(ctx context.Context) error {
	if err := q.mayWait(ctx); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.selfWait(); err != nil {
		return err
	}
	// Each round waits for one generation. New, unrelated releases are waited for
	// only along with one of these parents, so a busy queue cannot keep Flush from returning.
	parents := q.pendingParents()
	for {
		limit := q.tickets
		for q.oldestTicket() <= limit {
			if err := q.finished.Wait(ctx, &q.mu); err != nil {
				return q.stuck(err, false)
			}
		}
		if !anyPending(parents) {
			return nil
		}
	}
}

var errNilContext = report.New("the context is nil")

func (q *Queue) mayWait(ctx context.Context) error {
	switch {
	case q == nil:
		return report.New("wait for releases: the queue is nil")
	case ctx == nil:
		return report.Errorf("wait for releases: %w", errNilContext)
	}
	return nil
}

// selfWait relies on each running release being locked to its thread.
func (q *Queue) selfWait() error {
	if len(q.running) == 0 {
		return nil
	}
	me := whoami.Thread()
	for r, thread := range q.running {
		if thread == me {
			return report.Errorf("wait for releases: called from the release of %v, which would wait for itself", r.Info())
		}
	}
	return nil
}

func (q *Queue) oldestTicket() uint64 {
	oldest := ^uint64(0)
	if q.first != nil {
		oldest = q.first.ticket
	}
	for r := range q.running {
		oldest = min(oldest, r.ticket)
	}
	return oldest
}

// pendingParents gives the ancestors, on this queue, of its pending releases.
func (q *Queue) pendingParents() map[*Resource]struct{} {
	parents := map[*Resource]struct{}{}
	add := func(r *Resource) {
		for p := r.options.Parent; p != nil; p = p.options.Parent {
			if p.queue == q {
				parents[p] = struct{}{}
			}
		}
	}
	for r := range q.running {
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
// resource attached later is closed at once. If ctx ends first, Shutdown returns
// a [*StuckError]; nothing retained has been released, and it may be called again.
func (q *Queue) Shutdown(ctx context.Context) error {
	if err := q.mayWait(ctx); err != nil {
		return err
	}
	q.mu.Lock()
	if err := q.selfWait(); err != nil {
		q.mu.Unlock()
		return err
	}
	q.closed = true
	all := q.listed()
	q.mu.Unlock()
	for _, r := range all {
		r.cleanup.Stop()
		r.abandon()
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	for q.live != nil {
		if err := q.finished.Wait(ctx, &q.mu); err != nil {
			return q.stuck(err, true)
		}
	}
	return nil
}

func (q *Queue) listed() []*Resource {
	all := make([]*Resource, 0, q.stats.Live)
	for r := q.live; r != nil; r = r.next {
		all = append(all, r)
	}
	return all
}

// mostNamed keeps a StuckError readable when thousands of resources are held.
const mostNamed = 8

func (q *Queue) stuck(cause error, withHeld bool) error {
	e := &StuckError{Queued: q.stats.Pending - len(q.running), Err: cause}
	oldestFirst := func(a, b *Resource) int { return cmp.Compare(a.ticket, b.ticket) }
	for _, r := range slices.SortedFunc(maps.Keys(q.running), oldestFirst) {
		e.Running = append(e.Running, r.Info())
	}
	for r := q.live; withHeld && r != nil && len(e.Held) < mostNamed; r = r.next {
		if r.phase == listed {
			e.Held = append(e.Held, r.Info())
		}
	}
	return e
}
