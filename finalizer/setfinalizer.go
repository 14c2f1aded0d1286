package finalizer

import (
	"reflect"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/gpusink/gpusink/internal/bubble"
)

// SetFinalizer replaces [runtime.SetFinalizer] in code that already uses it:
//
//	runtime.SetFinalizer(b, (*Buffer).free)      // before
//	finalizer.SetFinalizer(q, b, (*Buffer).free) // after
//
// fn still gets the object, but on a worker of q, and its error or panic goes to q's
// sink. The runtime's other rules still apply. A finalizer that obj already has is
// replaced, and its Resource then releases nothing; a nil fn only removes it.
//
// The result may be ignored. Keep it in obj to Close, Retain or Disown.
// runtime.SetFinalizer(obj, nil) cancels the release after collection, but Close on
// the Resource would still run fn; Disown cancels both.
//
// Until the Resource is closed or collected, q does not list it and Shutdown leaves it
// alone, so fn can run after Shutdown has returned. [SetFinalizerWith] is safe from that.
func SetFinalizer[T any, F func(*T) | func(*T) error](q *Queue, obj *T, fn F) *Resource {
	if obj == nil {
		return nil
	}
	if fn == nil || q == nil || q.errs == nil {
		runtime.SetFinalizer(obj, nil)
		finalizers.remove(addressOf(obj))
		if fn != nil { // With nowhere to report to, not leaking the resource is all that is left.
			runtime.SetFinalizer(obj, fn)
		}
		return nil
	}
	f := newFinalized(obj, fn)
	describe[T](&f.Resource, q, &Options{})
	runtime.SetFinalizer(obj, bubble.Cleanup(f.finalize))
	return &f.Resource
}

// SetFinalizerWith is [SetFinalizer] with options, for a release that must come before
// something else is destroyed. q lists the Resource from the start, and its Shutdown
// runs fn even if obj is still reachable. So fn never runs after Shutdown has returned
// nil, unless it was set later. If SetFinalizerWith fails, obj is left as it was.
//
// Shutdown runs the garbage collector once, to learn which finalizers were cancelled
// with runtime.SetFinalizer(obj, nil). It does not run those.
func SetFinalizerWith[T any, F func(*T) | func(*T) error](q *Queue, obj *T, fn F, o Options) (*Resource, error) {
	var described Resource
	describe[T](&described, q, &o)
	if err := described.admit(obj != nil, fn != nil); err != nil {
		return nil, err
	}
	f := newFinalized(obj, fn)
	r := &f.Resource
	r.queue, r.options = q, described.options
	// Only the runtime refers to the hook, so it goes when the finalizer is cancelled.
	hook := &hook[T]{f}
	f.hook = weak.Make(hook)
	runtime.SetFinalizer(obj, bubble.Cleanup(hook.finalize))
	// A cleanup runs once obj is gone for good, which ends a Resource that was cancelled.
	r.cleanup = runtime.AddCleanup(obj, bubble.Cleanup(func(r *Resource) { r.Disown() }), r)
	q.enlist(r)
	runtime.KeepAlive(obj)
	return r, nil
}

// object is the owner of a Resource whose release function needs the owner itself.
type object interface {
	// take removes the finalizer and gives the release. It gives nil if the finalizer was
	// replaced, or if the object is unreachable.
	take() (t target, replaced bool)
	cancelled() bool
}

// finalized is a Resource from SetFinalizer, and its object.
type finalized[T any] struct {
	Resource
	pointer weak.Pointer[T]
	hook    weak.Pointer[hook[T]] // It is set only by SetFinalizerWith.
	number  uint64                // This tells it from other finalizers of the same object.
	fn      func(*T) error
}

type hook[T any] struct{ finalized *finalized[T] }

func (h *hook[T]) finalize(obj *T) {
	h.finalized.finalize(obj)
	runtime.KeepAlive(h)
}

// newFinalized removes any finalizer that obj has.
func newFinalized[T any, F func(*T) | func(*T) error](obj *T, fn F) *finalized[T] {
	runtime.SetFinalizer(obj, nil)
	f := &finalized[T]{pointer: weak.Make(obj), number: finalizers.add(addressOf(obj))}
	switch fn := any(fn).(type) {
	case func(*T) error:
		f.fn = fn
	case func(*T):
		f.fn = func(obj *T) error { fn(obj); return nil }
	}
	f.owner = f
	return f
}

func (f *finalized[T]) finalize(obj *T) {
	finalizers.remove(addressOf(obj))
	f.queue.setTarget(&f.Resource, &handleTarget[*T]{obj, f.fn})
	f.abandon()
}

func (f *finalized[T]) take() (t target, replaced bool) {
	obj := f.pointer.Value()
	if obj == nil {
		return nil, false
	}
	if !finalizers.isLatest(addressOf(obj), f.number) {
		return nil, true
	}
	runtime.SetFinalizer(obj, nil)
	return &handleTarget[*T]{obj, f.fn}, false
}

func (f *finalized[T]) cancelled() bool {
	return f.hook != weak.Pointer[hook[T]]{} && f.hook.Value() == nil
}

// pin makes sure that Close has something to release. It reports false if there is
// nothing, or if the owner is on its way to its finalizer, which will do the release.
func (r *Resource) pin() bool {
	if r.owner == nil || r.state.Load()&ended != 0 {
		return true
	}
	t, replaced := r.owner.take()
	if replaced {
		r.Disown()
	} else if t != nil {
		r.queue.setTarget(r, t)
	}
	return t != nil
}

// disownCancelled keeps a shutdown from releasing what the owner has released by hand.
func disownCancelled(resources []*Resource) {
	open := func(r *Resource) bool { return r.owner != nil && r.state.Load()&ended == 0 }
	if !slices.ContainsFunc(resources, open) {
		return
	}
	runtime.GC()
	for _, r := range resources {
		// A Close that has taken the finalizer away has left its target.
		if open(r) && r.owner.cancelled() && !r.queue.hasTarget(r) {
			r.Disown()
		}
	}
}

func (q *Queue) hasTarget(r *Resource) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return r.target != nil
}

// finalizers knows the latest finalizer of each object, which the runtime does not tell.
// It holds only numbers, so it keeps nothing alive. An object that was closed or
// cancelled leaves its entry to the next one at the same address.
var finalizers = registry{latest: map[uintptr]uint64{}}

type registry struct {
	mu     sync.Mutex
	made   uint64
	latest map[uintptr]uint64
}

// addressOf gives 0 for an object with no size, since those share an address.
func addressOf[T any](obj *T) uintptr {
	if reflect.TypeFor[T]().Size() == 0 {
		return 0
	}
	return reflect.ValueOf(obj).Pointer()
}

func (g *registry) add(address uintptr) (number uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.made++
	g.latest[address] = g.made
	return g.made
}

func (g *registry) remove(address uintptr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.latest, address)
}

func (g *registry) isLatest(address uintptr, number uint64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return address == 0 || g.latest[address] == number
}
