package finalizer

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/internal/whoami"
	"github.com/gpusink/gpusink/sink"
)

// QueueOptions configures a [Queue]. The zero value will do.
type QueueOptions struct {
	// Workers is the most releases that run at once in the background; default 1.
	// With one worker they run in the order queued.
	Workers int

	// Bind prepares the OS thread for a release, say by making a context current,
	// and returns a function that undoes it, or nil. The goroutine is locked to
	// the thread meanwhile. It applies to Close as well as to the workers. If it
	// fails, the release does not run, and the error says that the resource leaked.
	Bind func() (unbind func(), err error)
}

// Queue runs releases that have no caller. It has no limit, since a release
// must never be dropped, and no goroutines while it is empty. A release that
// blocks holds up only its own queue.
type Queue struct {
	errs    sink.Recorder
	options QueueOptions
	held    atomic.Int64 // Stats.Held; briefly low when a Release overtakes a Close

	mu          sync.Mutex
	live        *Resource            // every listed resource, newest first
	first, last *Resource            // releases waiting for a worker
	running     map[*Resource]uint64 // to the thread that each runs on
	workers     int
	tickets     uint64
	stats       Stats
	closed      bool
	finished    wait.Cond // broadcast when a resource is finished
}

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
	o.Workers = max(o.Workers, 1)
	return &Queue{errs: errs, options: o, running: map[*Resource]uint64{}}
}

func (q *Queue) enlist(r *Resource) {
	q.mu.Lock()
	q.link(r)
	closed := q.closed
	q.mu.Unlock()
	if closed {
		r.abandon()
	}
}

// aim lists a resource from SetFinalizer, now that its object is at hand.
func (q *Queue) aim(r *Resource, t target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.phase == unlisted && r.state.Load()&disowned == 0 {
		r.target = t
		q.link(r)
	}
}

func (q *Queue) link(r *Resource) {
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
		delete(q.running, r)
		q.stats.Pending--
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
	r.phase, r.ticket = queued, q.tickets
	if q.last != nil {
		q.last.behind = r
	} else {
		q.first = r
	}
	q.last = r
	if q.workers < q.options.Workers {
		q.workers++
		go q.work()
	}
}

func (q *Queue) work() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := whoami.Thread()
	for {
		q.mu.Lock()
		r := q.first
		if r == nil {
			q.workers--
			q.mu.Unlock()
			return
		}
		if q.first, r.behind = r.behind, nil; q.first == nil {
			q.last = nil
		}
		t := q.start(r, thread)
		q.mu.Unlock()

		q.run(r, t, func(err error, exiting bool) {
			if err != nil {
				q.errs.Record(err)
			}
			if exiting {
				go q.work() // takes over this worker's place
			}
		})
	}
}

func (q *Queue) releaseNow(r *Resource) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := whoami.Thread()
	q.mu.Lock()
	q.tickets++
	q.stats.Pending++
	r.ticket = q.tickets
	t := q.start(r, thread)
	q.mu.Unlock()

	q.run(r, t, func(e error, exiting bool) {
		if err = e; exiting {
			q.errs.Record(e)
		}
	})
	return err
}

func (q *Queue) start(r *Resource, thread uint64) target {
	t := r.target
	r.phase, r.target = running, nil
	q.running[r] = thread
	return t
}

// run reports the outcome before it finishes r, so that a Flush that has
// returned is followed by a drain that finds the error.
func (q *Queue) run(r *Resource, t target, outcome func(err error, exiting bool)) {
	report.Guard(func() error { return q.bound(t) }, func(err error, exiting bool) {
		outcome(r.failure(err), exiting)
		r.finish()
	})
}

func (q *Queue) bound(t target) (err error) {
	if q.options.Bind == nil {
		return t.release()
	}
	var unbind func()
	if err := report.Call(func() (err error) { unbind, err = q.options.Bind(); return err }); err != nil {
		q.mu.Lock()
		q.stats.Leaked++
		q.mu.Unlock()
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
	q.mu.Lock()
	all := q.listed()
	q.mu.Unlock()
	infos := make([]Info, len(all))
	for i, r := range all {
		infos[i] = r.Info()
	}
	return infos
}
