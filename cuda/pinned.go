package cuda

import (
	"context"
	"runtime"
	"slices"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
)

// Pinned is host memory that the GPU copies to and from directly, and that kernels
// can address. It carries a mark and is released as a [Buffer] is. The host reaches
// it only through [Pinned.Access], since a bare slice could outlive it.
type Pinned[T any] struct{ region region }

// AllocPinned allocates n zeroed elements. It reclaims memory as [Alloc] does.
func AllocPinned[T any](ctx context.Context, dev *Device, n int, options ...Option) (*Pinned[T], error) {
	how := settings{}.with(options)
	return allocPinned[T](ctx, dev, dev.call("allocate pinned memory", how), n, how.label)
}

func allocPinned[T any](ctx context.Context, dev *Device, c call, n int, label string) (*Pinned[T], error) {
	p := new(Pinned[T])
	err := dev.holding(c, func(d *device) error {
		bytes, err := sizeOf[T](n)
		if err != nil {
			return err
		}
		if ctx == nil {
			return isNil("context")
		}
		var b *cumem.Block
		try := func() error { return d.unstalled(ctx, func() (err error) { b, err = d.pinned(bytes); return err }) }
		if err := d.reclaim(ctx, try(), finalizer.Info{Kind: kindPinned, Bytes: bytes}, false, try); err != nil {
			return err
		}
		a := &allocation{ptr: b.Ptr, bytes: bytes, host: b.Bytes[:bytes]}
		a.release, a.hostOnly = func() error { a.freed.Store(true); d.allocations.remove(a); b.Release(); return nil }, true
		d.adopt(a, kindPinned, label)
		clear(a.host)
		return p.region.own(dev, a, d.frees, finalizer.Options{Op: "free", Kind: kindPinned, Label: label, PC: c.pc})
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Pinned[T]) span([]T) *region {
	if p == nil {
		return nil
	}
	return &p.region
}

// Access waits for all work that uses the allocation, checks its mark, and returns
// what fn returns. fn may read and write the elements, but must not keep the slice.
// Work that names the allocation while fn runs is refused. Access drains nothing.
// After [Pinned.Split], all this concerns only the parts that p touches.
func (p *Pinned[T]) Access(ctx context.Context, fn func([]T) error) error {
	r := p.span(nil)
	err := r.check()
	if err == nil && fn == nil {
		err = isNil("function")
	}
	if err != nil {
		return r.device().call("access pinned memory", settings{}).fail(err)
	}
	defer runtime.KeepAlive(p)
	if c := r.device().d.waitingIn(r); c != nil {
		return c.refuseWait(r.device().call("access pinned memory", settings{label: r.memory.label}))
	}
	return r.memory.data.Access(ctx, r.offset, r.bytes, func() error { return fn(elements[T](r)) })
}

func elements[T any](r *region) []T {
	return raw.Slice[T](r.memory.held.host[r.offset : r.offset+r.bytes])
}

// Salvage copies what a poisoned device left in the memory, for diagnosis. Any element may be
// stale or half written, so the error is never nil: beside a copy it wraps the [*PoisonedError].
// There is no copy if the device lives, or if the memory is closed.
func (p *Pinned[T]) Salvage() (untrusted []T, err error) {
	r := p.span(nil)
	c := r.device().call("salvage pinned memory", settings{})
	if err := r.check(); err != nil {
		return nil, c.fail(err)
	}
	defer runtime.KeepAlive(p)
	dead, held := r.device().Err(), r.memory.held
	if dead == nil {
		return nil, c.fail(misuse("the device is not poisoned, so use Access"))
	}
	if held.closed.Load() || !held.resource.Retain() {
		return nil, c.fail(&ClosedError{What: r.name()})
	}
	defer held.resource.Release()
	return slices.Clone(elements[T](r)), report.Errorf("%s was salvaged, and is not to be trusted: %w", r.name(), dead)
}

// Len is the number of elements.
func (p *Pinned[T]) Len() int { return lengthOf[T](p.span(nil)) }

// Addr is as [Buffer.Addr]. The address is the same on the host and the device.
func (p *Pinned[T]) Addr() uintptr { return p.span(nil).shownAddr() }

// In is as [Buffer.In].
func (p *Pinned[T]) In() Arg { return argOf[T](p.span(nil), reads) }

// Out is as [Buffer.Out].
func (p *Pinned[T]) Out() Arg { return argOf[T](p.span(nil), overwrites) }

// InOut is as [Buffer.InOut].
func (p *Pinned[T]) InOut() Arg { return argOf[T](p.span(nil), updates) }

// Shared is as [Buffer.Shared]. Access still waits for such work.
func (p *Pinned[T]) Shared() Arg { return argOf[T](p.span(nil), shares) }

// Split is as [Buffer.Split]. The host can access one part while work uses another.
func (p *Pinned[T]) Split(lengths ...int) ([]*Pinned[T], error) {
	r, parts := p.span(nil), make([]*Pinned[T], len(lengths))
	if err := split[T](r, lengths, func(i int) *region { parts[i] = new(Pinned[T]); return &parts[i].region }); err != nil {
		return nil, r.device().call("split pinned memory", settings{}).fail(err)
	}
	return parts, nil
}

// Slice is as [Buffer.Slice].
func (p *Pinned[T]) Slice(lo, hi int) (*Pinned[T], error) {
	r, sub := p.span(nil), new(Pinned[T])
	if err := narrow[T](r, &sub.region, lo, hi); err != nil {
		return nil, r.device().call("slice pinned memory", settings{}).fail(err)
	}
	return sub, nil
}

// ClearMark is as [Buffer.ClearMark].
func (p *Pinned[T]) ClearMark() error {
	r := p.span(nil)
	return r.device().call("clear a mark", settings{}).fail(r.clearMark())
}

// Close is as [Buffer.Close].
func (p *Pinned[T]) Close() error { return p.span(nil).close() }
