package finalizer

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/sink"
)

// QueueOptions configures a [Queue]. The zero value will do.
type QueueOptions struct {
	// Backlog slows down goroutines that drop resources faster than they are released. While more
	// releases than this are pending, calls that register a resource wait in line, and one goes on
	// for every two releases. None waits for over 20 ms, so slower releases can still pile up.
	// The default is 4,096. If it is negative, they never wait.
	Backlog int

	// Bind prepares the OS thread for a release, say by making a context current,
	// and returns a function that undoes it, or nil. The goroutine is locked to
	// the thread meanwhile. It applies to Close as well as to the worker. If it
	// fails, the release does not run, and the error says that the resource leaked.
	Bind func() (unbind func(), err error)
}

// Queue runs releases that have no caller, one at a time and in the order queued. It has no
// limit, since a release must never be dropped, and no goroutine while it is empty. A release
// that blocks holds up only its own queue.
type Queue struct {
	releases // Each running release is a job there, under its ticket.
	entrance

	errs    sink.Recorder
	options QueueOptions
	held    atomic.Int64 // held is Stats.Held. It is briefly low when a Release overtakes a Close.
	closed  atomic.Bool  // closed is set under mu.
	ledger  ledger

	smallOwners sync.Map // The keys are the types that reportTiny has judged.

	mu          sync.Mutex
	live        *Resource   // live starts the list of resources, newest first.
	first, last *Resource   // first and last end the line of releases that wait for a worker.
	running     []*Resource // They are in the order that they started.
	reports     []uint64    // reports are the tickets of errors on their way to the recorder, in order.
	working     bool        // The worker is running.
	tickets     uint64
	stats       Stats
	pace        pace
	finished    wait.Cond // finished is broadcast when a resource is finished.
}

// releases lets a device refuse a Shutdown that a running release is waiting for.
type releases = wait.Owner

// phase is how far a resource has come. It only advances.
type phase uint8

const (
	unlisted phase = iota // under SetFinalizer, until it ends
	listed
	queued
	running
	finished
)

// NewQueue returns a queue whose releases record their errors in errs.
// If errs is nil, nothing can be attached to it.
func NewQueue(errs sink.Recorder, o QueueOptions) *Queue {
	if s, ok := errs.(*sink.Sink); ok && s == nil { // it would swallow every error
		errs = nil
	}
	o.Backlog = cmp.Or(o.Backlog, defaultBacklog)
	q := &Queue{errs: errs, options: o}
	q.ledger.queue, q.entrance = q, door.ToQueue(&q.ledger)
	return q
}

func (q *Queue) enlist(r *Resource) {
	q.mu.Lock()
	q.awaitTurnUnlocks()
	q.linkLocked(r)
	closed := q.closed.Load()
	q.mu.Unlock()
	if closed {
		r.closeLater()
	}
}

// enlistIfOpen runs prepare and lists r in one step, so that a Shutdown sees both or neither.
func (q *Queue) enlistIfOpen(r *Resource, prepare func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.awaitTurnUnlocks(); q.closed.Load() {
		return false
	}
	prepare()
	q.linkLocked(r)
	return true
}

// setTarget gives a resource from SetFinalizer its object, and lists it if it is not yet.
func (q *Queue) setTarget(r *Resource, t target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.phase > listed || r.state.Load()&disowned != 0 {
		return
	}
	if r.target = t; r.phase == unlisted {
		q.linkLocked(r)
	}
}

func (q *Queue) linkLocked(r *Resource) {
	r.phase, r.next = listed, q.live
	if q.live != nil {
		q.live.prev = r
	}
	q.live = r
	q.stats.Live++
	q.stats.Bytes += r.options.Bytes
}

func (q *Queue) delist(r *Resource) {
	q.mu.Lock()
	defer q.mu.Unlock()
	was := r.phase
	r.phase, r.target = finished, nil
	if was == unlisted {
		return
	}
	if was == running {
		i := slices.Index(q.running, r)
		q.running = slices.Delete(q.running, i, i+1)
		wait.JobsOf(&q.releases).Stop(r.ticket)
		q.stats.Pending--
		q.giveTurnsLocked(r)
	}
	if r.prev != nil {
		r.prev.next = r.next
	} else {
		q.live = r.next
	}
	if r.next != nil {
		r.next.prev = r.prev
	}
	r.prev, r.next = nil, nil
	q.stats.Live--
	q.stats.Bytes -= r.options.Bytes
	q.finished.Broadcast()
}

func (q *Queue) enqueue(r *Resource) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tickets++
	q.stats.Pending++
	r.phase, r.ticket, r.byWorker = queued, q.tickets, true
	if q.last != nil {
		q.last.behind = r
	} else {
		q.first = r
	}
	q.last = r
	if !q.working {
		q.working = true
		go q.work()
	}
}

func (q *Queue) work() {
	ended := false
	defer func() {
		if !ended { // Foreign code called Goexit, so another goroutine takes this one's place.
			go q.work()
		}
	}()
	for {
		q.mu.Lock()
		r := q.first
		if r == nil {
			q.working, ended = false, true
			q.mu.Unlock()
			return
		}
		if q.first, r.behind = r.behind, nil; q.first == nil {
			q.last = nil
		}
		t := q.startLocked(r)
		q.mu.Unlock()

		q.run(r, t, func(err error, _ bool) {
			if err != nil {
				q.record(err)
			}
		})
	}
}

// record has nowhere to report a panic in the sink, which must not end the process.
func (q *Queue) record(err error) {
	_ = report.Call(func() error { q.errs.Record(err); return nil })
}

// recordWithoutWaiting is for a caller that may hold a lock which the recorder needs, as a stream
// does when it calls Release. Only a Sink is known to need none.
func (q *Queue) recordWithoutWaiting(err error) {
	if errs, ok := q.errs.(*sink.Sink); ok {
		errs.Record(err)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tickets++
	ticket, jobs := q.tickets, wait.JobsOf(&q.releases)
	q.reports = append(q.reports, ticket)
	go func() {
		jobs.Start(ticket, rt.Goroutine())
		defer func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			jobs.Stop(ticket)
			q.reports = slices.DeleteFunc(q.reports, func(t uint64) bool { return t == ticket })
			q.finished.Broadcast()
		}()
		q.record(err)
	}()
}

func (q *Queue) releaseNow(r *Resource) (err error) {
	q.mu.Lock()
	q.tickets++
	q.stats.Pending++
	r.ticket = q.tickets
	t := q.startLocked(r)
	q.mu.Unlock()

	q.run(r, t, func(e error, exiting bool) {
		if err = e; exiting {
			q.record(e)
		}
	})
	return err
}

func (q *Queue) startLocked(r *Resource) target {
	t := r.target
	r.phase, r.target = running, nil
	q.running = append(q.running, r)
	wait.JobsOf(&q.releases).Start(r.ticket, rt.Goroutine())
	return t
}

// run reports the outcome before it finishes r, so that a Flush that has
// returned is followed by a drain that finds the error.
func (q *Queue) run(r *Resource, t target, outcome func(err error, exiting bool)) {
	report.Guard(func() error { return q.bound(t) }, func(err error, exiting bool) {
		defer r.finish()
		outcome(r.failure(err), exiting)
	})
}

func (q *Queue) bound(t target) (err error) {
	// A worker is not locked between releases, where waking it would cost a thread switch.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if q.options.Bind == nil {
		return t.release()
	}
	var unbind func()
	report.Guard(func() (err error) { unbind, err = q.options.Bind(); return err }, func(failed error, _ bool) {
		if err = failed; err != nil {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.stats.Leaked++
		}
	})
	if err != nil {
		return report.Errorf("leaked, because its thread could not be prepared: %w", err)
	}
	if unbind != nil {
		defer func() { // a panic here must not replace the release's own error
			if failed := report.Call(func() error { unbind(); return nil }); failed != nil {
				err = report.Join(append(report.Split(err), report.Errorf("restore its thread: %w", failed)))
			}
		}()
	}
	return report.Call(t.release)
}

// Stats is a snapshot of a queue's counters.
type Stats struct {
	Live    int   // attached and not yet released
	Bytes   int64 // the sum of their Options.Bytes
	Held    int   // of those, the closed or collected ones that wait for a user or a child
	Pending int   // of those, the releases that are queued or running
	Leaked  int   // never released, because Bind failed
}

// Stats reads the counters.
func (q *Queue) Stats() Stats {
	if q == nil {
		return Stats{}
	}
	rt.RunCleanups()
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	stats.Held = max(0, int(q.held.Load()))
	return stats
}

// Live describes the resources that are not yet released, newest first.
func (q *Queue) Live() []Info {
	if q == nil {
		return nil
	}
	rt.RunCleanups()
	q.mu.Lock()
	all := q.listedLocked()
	q.mu.Unlock()
	infos := make([]Info, len(all))
	for i, r := range all {
		infos[i] = r.Info()
	}
	return infos
}
