package finalizer

import (
	"runtime"
	"weak"

	"github.com/gpusink/gpusink/internal/site"
)

// SetFinalizer replaces [runtime.SetFinalizer] in code that already uses it:
//
//	runtime.SetFinalizer(b, (*Buffer).free)      // before
//	finalizer.SetFinalizer(q, b, (*Buffer).free) // after
//
// fn still gets the object, but on a worker of q, and its error or panic goes
// to q's sink. runtime.SetFinalizer(obj, nil) still cancels it, and the
// runtime's other rules still apply. A finalizer that obj already has is
// replaced; a nil fn only removes it.
//
// The result may be ignored. Keep it in obj to Close, Retain or Disown. Until
// it is closed or collected, q does not list it and Shutdown leaves it alone.
func SetFinalizer[T any, F func(*T) | func(*T) error](q *Queue, obj *T, fn F) *Resource {
	if obj == nil {
		return nil
	}
	runtime.SetFinalizer(obj, nil)
	if fn == nil {
		return nil
	}
	if q == nil || q.errs == nil {
		// With nowhere to report to, not leaking the resource is all that is left.
		runtime.SetFinalizer(obj, fn)
		return nil
	}
	r := newResource[T](q, Options{PC: site.Caller(1)})
	owner := &weakOwner[T]{pointer: weak.Make(obj)}
	switch fn := any(fn).(type) {
	case func(*T) error:
		owner.fn = fn
	case func(*T):
		owner.fn = func(obj *T) error { fn(obj); return nil }
	}
	r.owner = owner
	runtime.SetFinalizer(obj, func(obj *T) {
		q.aim(r, &handleTarget[*T]{obj, owner.fn})
		r.abandon()
	})
	return r
}

// pinner gives a Resource its owner back when the owner is the handle.
type pinner interface{ pin() target }

type weakOwner[T any] struct {
	pointer weak.Pointer[T]
	fn      func(*T) error
}

func (w *weakOwner[T]) pin() target {
	obj := w.pointer.Value()
	if obj == nil {
		return nil
	}
	runtime.SetFinalizer(obj, nil)
	return &handleTarget[*T]{obj, w.fn}
}

// pin makes sure that Close has something to release. It reports false if the
// owner is already on its way to its finalizer, which will do the release.
func (r *Resource) pin() bool {
	if r.owner == nil || r.state.Load()&ended != 0 {
		return true
	}
	t := r.owner.pin()
	if t != nil {
		r.queue.aim(r, t)
	}
	return t != nil
}
