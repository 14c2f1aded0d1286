package streamtest

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/testkit"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

// Rig is a test's means of making calls fail, and its check at the end. It is safe
// for concurrent use.
type Rig struct {
	t testing.TB

	mu          sync.Mutex
	watched     []watched
	expectFault bool
	faults      []*fault
	stops       []func()       // There is one for each Inject.
	calls       map[string]int // calls counts the calls by name.
}

// watched is a device or a sink, and the queues whose errors go there.
type watched struct {
	dev    *stream.Device
	errs   *sink.Sink
	queues []*finalizer.Queue
}

// New makes a rig. When the test ends, after the cleanups that were added later, the rig
// shuts down what it watches. The test then fails for each of these, with its Go line:
//
//   - A failure that nobody received.
//   - A poisoned device, unless [Rig.ExpectFault] was called.
//   - A leak: a resource that was neither closed nor released by a [Rig.Collect]. That the
//     collector happened to find it is no excuse. A poisoned device has no leaks, nor has
//     a queue that the test shut down itself. A resource from [finalizer.SetFinalizer] is
//     found only if it is unreachable by then.
func New(t testing.TB) *Rig {
	r := newRig(t)
	t.Cleanup(func() {
		t.Helper()
		r.end().Report(t, "streamtest")
	})
	return r
}

func newRig(t testing.TB) *Rig { return &Rig{t: t, calls: map[string]int{}} }

// Watch has the rig check a device, and the resources on the queues that record in it.
// Call it before the test makes any.
func (r *Rig) Watch(dev *stream.Device, queues ...*finalizer.Queue) {
	r.t.Helper()
	r.watch(watched{dev: dev, queues: slices.Clone(queues)})
}

// WatchSink is [Rig.Watch] for a library that has a sink and no device.
func (r *Rig) WatchSink(errs *sink.Sink, queues ...*finalizer.Queue) {
	r.t.Helper()
	r.watch(watched{errs: errs, queues: slices.Clone(queues)})
}

func (r *Rig) watch(w watched) {
	r.t.Helper()
	if w.dev == nil && w.errs == nil {
		r.t.Fatalf("streamtest: cannot watch nil")
	}
	for _, q := range w.queues {
		if q == nil || door.OpenQueue(q) == nil {
			r.t.Fatalf("streamtest: cannot watch a queue that is nil or was not made by NewQueue")
		}
		door.OpenQueue(q).Start()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched = append(r.watched, w)
}

// ExpectFault lets the test poison its devices. It then fails if it poisons none.
func (r *Rig) ExpectFault() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expectFault = true
}

// Collect runs the garbage collector and waits for the releases that are then due. What it
// found is no leak. It drains nothing.
func (r *Rig) Collect() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	r.mu.Lock()
	queues := queuesOf(r.watched)
	r.mu.Unlock()
	if err := collect(ctx, queues); err != nil {
		r.t.Fatalf("streamtest: collect: %v", err)
	}
	for _, q := range queues {
		door.OpenQueue(q).Forgive()
	}
}

func queuesOf(all []watched) (queues []*finalizer.Queue) {
	for _, w := range all {
		queues = append(queues, w.queues...)
	}
	return queues
}

// collect goes round until nothing more is found, since a release can let go of a resource.
func collect(ctx context.Context, queues []*finalizer.Queue) error {
	count := func() (live, unclosedOnes int) {
		for _, q := range queues {
			live, unclosedOnes = live+q.Stats().Live, unclosedOnes+len(door.OpenQueue(q).List())
		}
		return live, unclosedOnes
	}
	for len(queues) > 0 {
		liveBefore, before := count()
		if err := finalizer.Collect(ctx); err != nil {
			return err
		}
		for _, q := range queues {
			if err := q.Flush(ctx); err != nil {
				return err
			}
		}
		if live, after := count(); live >= liveBefore && after <= before {
			break
		}
	}
	return nil
}

func (r *Rig) end() *testkit.Ending {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	r.mu.Lock()
	all, stops, expectFault := r.watched, r.stops, r.expectFault
	r.mu.Unlock()
	e := new(testkit.Ending)
	for _, w := range all {
		if w.dev != nil {
			e.TakeSync(w.dev.Sync(ctx))
		}
	}
	if err := collect(ctx, queuesOf(all)); err != nil {
		e.StillBusy(err)
	}
	for _, stop := range stops {
		stop()
	}
	var leaks []string
	for _, w := range all {
		if !e.Stuck && (w.dev == nil || w.dev.Err() == nil) {
			for _, q := range w.queues {
				leaks = append(leaks, door.OpenQueue(q).List()...)
			}
		}
	}
	e.Leaked(leaks)
	for _, w := range slices.Backward(all) {
		w.shutDown(ctx, e)
		if w.dev != nil && w.dev.Err() != nil {
			if e.Poisoned = true; !expectFault {
				e.Complain("a fault that the test did not announce with ExpectFault: %v", w.dev.Err())
			}
		}
	}
	if expectFault && !e.Poisoned {
		e.Complain("the test expected a fault, and no device is poisoned")
	}
	return e
}

func (w watched) shutDown(ctx context.Context, e *testkit.Ending) {
	if w.dev != nil {
		for _, q := range w.queues { // A second shutdown of a queue does nothing.
			w.dev.Manage(q)
		}
		e.Take(w.dev.Shutdown(ctx))
		return
	}
	for _, q := range w.queues {
		if err := q.Shutdown(ctx); err != nil {
			e.StillBusy(err)
		}
	}
	e.Undelivered = append(e.Undelivered, report.Split(w.errs.Drain())...)
}
