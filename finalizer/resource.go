// Package finalizer releases a resource exactly once: by Close, or after its
// owner has been collected.
//
// [Attach] ties a release function to a Go object. [Resource.Close] runs it and
// returns its error. If the object is collected first, the runtime's goroutine
// only puts the release on a [Queue]; a worker runs it, and its error goes to
// the queue's sink, naming the resource and the line that made it.
//
// Code that already calls [runtime.SetFinalizer] calls [SetFinalizer] instead, or
// [SetFinalizerWith] if its releases need a context that is destroyed at some point.
package finalizer

import (
	"reflect"
	"runtime"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// Options describes a resource. The zero value will do.
type Options struct {
	// Op, Kind, Label and Bytes make an error read
	// `free buffer "kv-cache" (64 MiB, made at cache.go:41)`.
	Op    string // default "release"
	Kind  string // default: the owner's type
	Label string
	Bytes int64

	// PC is the line that made the resource, from [runtime.Callers]. The default
	// is the line that attached it, or CallerSkip frames out from it, which lets a
	// library name its own caller. NoSite records none.
	PC         uintptr
	CallerSkip int
	NoSite     bool

	// Parent is not released before this resource is. It may be on another queue.
	Parent *Resource
}

// Resource is the duty to release something once. It is safe for concurrent
// use, and does not keep its owner alive, so the owner can hold it in a field.
type Resource struct {
	// state is the flags below, plus oneUser for each Retain and oneChild for each child.
	// Whoever leaves it ended with no user finishes the resource.
	state atomic.Uint64

	queue   *Queue
	options Options
	cleanup runtime.Cleanup // cleanup is zero under SetFinalizer.
	owner   object          // owner is nil under Attach.

	// The rest is guarded by queue.mu.
	target     target    // nil once its release starts, so that the handle can be collected
	prev, next *Resource // the queue's live list
	behind     *Resource // the next release waiting for a worker
	phase      phase
	byWorker   bool
	ticket     uint64 // orders releases for Flush
}

const (
	ended    = 1 << iota // closed, collected or disowned: no new Retain
	disowned             // finish without releasing
	oneUser

	// Children are counted apart, so that a stray Release cannot end a child's hold.
	oneChild = 1 << 33
)

// target is what a Resource releases.
type target interface{ release() error }

type handleTarget[H any] struct {
	handle H
	fn     func(H) error
}

func (t *handleTarget[H]) release() error { return t.fn(t.handle) }

// Attach arranges for release(handle) to run exactly once: on Close, on a worker
// of q after owner has been collected, or when q shuts down. A panic in it
// becomes an error. If Attach fails, the caller still owns the handle. If q has
// shut down already, the release is queued at once.
//
// The runtime may never collect an owner of under 16 bytes with no pointers. Such an owner is
// attached all the same, and the first of each type is reported to q's sink as a mistake.
// One that holds its Resource is safe.
//
// Neither handle nor release may refer to owner, or it is never collected.
// GODEBUG=checkfinalizers=1 also objects while q's sink, or another of its
// handles, refers to owner, though that only delays the release.
func Attach[T, H any](q *Queue, owner *T, handle H, release func(H) error, o Options) (*Resource, error) {
	r := new(Resource)
	describe[T](r, q, &o)
	if owner != nil && isOwner(handle, owner) {
		return nil, r.refusal("the handle is the owner, so it could never be collected; use SetFinalizer")
	}
	if err := r.admit(owner != nil, release != nil); err != nil {
		return nil, err
	}
	r.target = &handleTarget[H]{handle, release}
	r.cleanup = runtime.AddCleanup(owner, rt.Cleanup((*Resource).abandon), r)
	reportTiny[T](r)
	q.enlist(r)
	runtime.KeepAlive(owner)
	return r, nil
}

func isOwner[T, H any](handle H, owner *T) bool {
	p, ok := any(handle).(*T)
	return ok && p == owner
}

// describe must be called straight from the exported function, whose caller it names.
func describe[T any](r *Resource, q *Queue, o *Options) {
	r.queue, r.options = q, *o
	o = &r.options
	if o.Op == "" {
		o.Op = "release"
	}
	if o.Kind == "" {
		o.Kind = reflect.TypeFor[T]().String()
	}
	if o.NoSite {
		o.PC = 0
	} else if o.PC == 0 {
		o.PC = rt.Caller(2 + max(o.CallerSkip, 0))
	}
}

// admit checks a new resource, and makes it a child of its parent.
func (r *Resource) admit(hasOwner, hasRelease bool) error {
	switch {
	case r.queue == nil || r.queue.errs == nil:
		return r.refusal("the queue is nil, or NewQueue gave it no sink")
	case !hasOwner:
		return r.refusal("the owner is nil")
	case !hasRelease:
		return r.refusal("the release function is nil")
	case !r.options.Parent.adopt():
		return r.refusal("its parent has been released")
	}
	return nil
}

// withdraw undoes admit.
func (r *Resource) withdraw(reason string) error {
	r.cleanup.Stop()
	r.options.Parent.letGo(oneChild)
	return r.refusal(reason)
}

func (r *Resource) refusal(reason string) error {
	return &Error{Op: "attach", Resource: r.Info(), Err: report.New(reason)}
}

// Info describes the resource.
func (r *Resource) Info() Info {
	if r == nil {
		return Info{}
	}
	o := &r.options
	return Info{Kind: o.Kind, Label: o.Label, Bytes: o.Bytes, pc: o.PC}
}

// Retain puts off the release until a matching [Resource.Release]. It reports
// false, and does nothing, once the resource is closed or collected.
func (r *Resource) Retain() bool {
	for r != nil && r.queue != nil {
		state := r.state.Load()
		if state&ended != 0 {
			break
		}
		if r.state.CompareAndSwap(state, state+oneUser) {
			return true
		}
	}
	return false
}

// adopt counts a child. A closed parent can take one while something holds it. Once its
// queue has shut down that must be a user, or a run of children could hold it for ever.
func (r *Resource) adopt() bool {
	for r != nil {
		state := r.state.Load()
		if r.queue == nil || state&ended != 0 && (state < oneUser || state%oneChild < oneUser && r.queue.closed.Load()) {
			return false
		}
		if r.state.CompareAndSwap(state, state+oneChild) {
			break
		}
	}
	return true
}

// Release ends one Retain. If that was the last thing that a closed resource
// was waiting for, its release is queued. Release never waits. One that matches
// no Retain is reported to the sink, by the time that [Queue.Flush] returns.
func (r *Resource) Release() { r.letGo(oneUser) }

// letGo ends one hold: oneUser or oneChild.
func (r *Resource) letGo(hold uint64) {
	for r != nil && r.queue != nil {
		state := r.state.Load()
		if hold == oneUser && state%oneChild < oneUser {
			r.queue.recordWithoutWaiting(&Error{Op: "Release", Resource: r.Info(), Err: report.New("no Retain to match it")})
			return
		}
		if next := state - hold; r.state.CompareAndSwap(state, next) {
			if next&ended != 0 && next < oneUser {
				r.finishLater()
				r.queue.held.Add(-1) // only now that it counts as pending instead
			}
			return
		}
	}
}

// end sets the flags if nobody has ended the resource yet. If nothing was using
// it either, the caller must finish it.
func (r *Resource) end(flags uint64) (first, unused bool) {
	for r != nil && r.queue != nil {
		state := r.state.Load()
		if state&ended != 0 {
			break
		}
		if r.state.CompareAndSwap(state, state|flags) {
			if state >= oneUser {
				r.queue.held.Add(1)
			}
			return true, state < oneUser
		}
	}
	return false, false
}

// Close runs the release on the calling goroutine and returns its error, an
// [*Error]. If the resource is retained or has children, Close returns nil at
// once; the release follows the last of them, and its error goes to the sink.
// Later calls do nothing and return nil.
func (r *Resource) Close() error {
	if r == nil || !r.claim() {
		return nil
	}
	return r.queue.releaseNow(r)
}

// claim closes the resource, and reports whether the caller must see to its release.
func (r *Resource) claim() (unused bool) {
	var first bool
	if r.owner != nil {
		first, unused = r.owner.close()
	} else {
		first, unused = r.end(ended)
	}
	if first {
		r.detach()
	}
	return unused
}

// detach drops what was watching the owner of a resource that has ended.
func (r *Resource) detach() {
	r.cleanup.Stop()
	if r.owner != nil {
		r.owner.forget()
	}
}

func (r *Resource) hasEnded() bool { return r.state.Load()&ended != 0 }

// Disown gives the resource away: its release will never run. It reports false
// if that is too late, because it was closed, collected or disowned before.
// Its parent is still held until its own users are gone.
func (r *Resource) Disown() bool {
	first, unused := r.end(ended | disowned)
	if first {
		r.detach()
	}
	if unused {
		r.finishLater()
	}
	return first
}

// closeLater is Close with the release left to a worker.
func (r *Resource) closeLater() {
	if r.claim() {
		r.finishLater()
	}
}

// abandon ends a resource that nobody will close. It runs on the runtime's
// cleanup goroutine, so it only queues.
func (r *Resource) abandon() {
	if r.queue.ledger.abandon(r) {
		r.finishLater()
	}
	collected.Add(1)
}

// collected counts calls of abandon, so that Collect can see them stop.
var collected atomic.Uint64

func (r *Resource) finishLater() {
	if r.state.Load()&disowned != 0 {
		r.finish()
	} else {
		r.queue.enqueue(r)
	}
}

// finish follows the release. The parent is let go first, so that a Flush that
// sees this resource gone also sees the parent's release queued.
func (r *Resource) finish() {
	r.options.Parent.letGo(oneChild)
	r.queue.delist(r)
}

func (r *Resource) failure(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: r.options.Op, Resource: r.Info(), Err: err}
}
