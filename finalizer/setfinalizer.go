package finalizer

import (
	"runtime"
	"weak"

	"github.com/gpusink/gpusink/internal/rt"
)

// SetFinalizer replaces [runtime.SetFinalizer] in code that already uses it:
//
//	runtime.SetFinalizer(b, (*Buffer).free)      // before
//	finalizer.SetFinalizer(q, b, (*Buffer).free) // after
//
// fn still gets the object, but on a worker of q, and its error or panic goes to q's
// sink. The runtime's other rules still apply. A finalizer that obj already has is
// replaced, and its Resource then releases nothing; a nil fn only removes it.
// An object that is too small to be collected is reported, as under [Attach].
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
		finalizers.clear(addressOf(obj)).Disown()
		if fn != nil { // With nowhere to report to, not leaking the resource is all that is left.
			runtime.SetFinalizer(obj, fn)
		}
		return nil
	}
	f := newFinalized[T](fn)
	describe[T](&f.Resource, q, &Options{})
	reportTiny[T](&f.Resource)
	q.awaitTurn()
	f.install(obj, rt.Cleanup(f.finalize), nil).Disown()
	runtime.KeepAlive(obj)
	return &f.Resource
}

// SetFinalizerWith is [SetFinalizer] with options, for a release that must come before
// something else is destroyed. q lists the Resource from the start, and its Shutdown
// runs fn even if obj is still reachable. Once Shutdown has begun, SetFinalizerWith
// fails. So fn never runs after Shutdown has returned nil.
//
// If SetFinalizerWith fails, obj is left as it was. It refuses an object that the
// runtime never collects: one with no size, or a global variable.
//
// Shutdown runs the garbage collector once, to learn which finalizers were cancelled
// with runtime.SetFinalizer(obj, nil), and does not run those. Code that frees by hand
// during or after Shutdown must do so through [Resource.Close], or it frees twice.
func SetFinalizerWith[T any, F func(*T) | func(*T) error](q *Queue, obj *T, fn F, o Options) (*Resource, error) {
	f := newFinalized[T](fn)
	r := &f.Resource
	describe[T](r, q, &o)
	if err := r.admit(obj != nil, fn != nil); err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(obj)
	// A cleanup runs once obj is gone for good, which ends a Resource that was cancelled.
	r.cleanup = runtime.AddCleanup(obj, rt.Cleanup(disown), r)
	if r.cleanup == (runtime.Cleanup{}) {
		return nil, r.withdraw("the owner has no size or is a global variable, so it is never collected")
	}
	h := &hook[T]{finalized: f}
	f.hook = weak.Make(h)
	finalize := rt.Cleanup(h.finalize)
	var replaced *Resource
	if !q.enlistIfOpen(r, func() { replaced = f.install(obj, finalize, r) }) {
		return nil, r.withdraw("the queue has been shut down")
	}
	replaced.Disown()
	reportTiny[T](r)
	return r, nil
}

func disown(r *Resource) { r.Disown() }

// object is the owner of a Resource whose release function needs the owner itself.
type object interface {
	// close ends the Resource as Resource.end does, and gives it the object to release.
	// It leaves an unreachable object to its finalizer.
	close() (first, unused bool)
	// cancelled reports whether the last collection found that the finalizer was removed.
	cancelled() bool
	// forget takes an ended Resource out of the registry.
	forget()
}

// finalized is a Resource from SetFinalizer, and its object.
type finalized[T any] struct {
	Resource
	pointer weak.Pointer[T]
	hook    weak.Pointer[hook[T]] // hook is set only by SetFinalizerWith.
	key     registration
	fn      func(*T) error
}

// hook is known only to the runtime, so it goes when the finalizer is cancelled.
type hook[T any] struct {
	finalized *finalized[T]
	// The runtime walks a list of a span's weak pointers to add one, so few hooks share a span.
	_ [120]byte
}

func (h *hook[T]) finalize(obj *T) {
	h.finalized.finalize(obj)
	runtime.KeepAlive(h)
}

func newFinalized[T any, F func(*T) | func(*T) error](fn F) *finalized[T] {
	f := new(finalized[T])
	switch fn := any(fn).(type) {
	case func(*T) error:
		f.fn = fn
	case func(*T):
		f.fn = func(obj *T) error { fn(obj); return nil }
	}
	f.owner = f
	return f
}

// install makes finalize the only finalizer of obj. listed is f's Resource if its queue
// lists it, and the result is the same for the finalizer that was replaced.
func (f *finalized[T]) install(obj *T, finalize func(*T), listed *Resource) (replaced *Resource) {
	runtime.SetFinalizer(obj, nil)
	f.pointer = weak.Make(obj)
	replaced = finalizers.add(&f.key, addressOf(obj), listed)
	runtime.SetFinalizer(obj, finalize)
	return replaced
}

func (f *finalized[T]) finalize(obj *T) {
	f.queue.setTarget(&f.Resource, &handleTarget[*T]{obj, f.fn})
	f.abandon()
	f.forget()
}

func (f *finalized[T]) close() (first, unused bool) {
	obj := f.pointer.Value()
	if obj == nil || f.hasEnded() {
		return false, false
	}
	if !finalizers.isLatest(f.key) {
		f.Disown()
		return false, false
	}
	f.queue.setTarget(&f.Resource, &handleTarget[*T]{obj, f.fn})
	// The finalizer goes last, or a Shutdown could take this Close for a cancellation.
	if first, unused = f.end(ended); first {
		runtime.SetFinalizer(obj, nil)
	}
	return first, unused
}

func (f *finalized[T]) cancelled() bool {
	return f.hook != weak.Pointer[hook[T]]{} && f.hook.Value() == nil
}

func (f *finalized[T]) forget() { finalizers.remove(f.key) }
