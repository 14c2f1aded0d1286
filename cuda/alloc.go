package cuda

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

// Alloc allocates n elements now, for use on any stream. Reading them is an
// error until something may have written them. Before it reports an [*OutOfMemoryError] it collects garbage and
// reclaims what it can, for at most [RecoveryTime].
func Alloc[T any](ctx context.Context, dev *Device, n int, options ...Option) (*Buffer[T], error) {
	how := settings{}.with(options)
	c := dev.call("allocate buffer", how)
	b := new(Buffer[T])
	err := dev.holding(c, func(*device) error {
		bytes, err := sizeOf[T](n)
		if err != nil {
			return err
		}
		if ctx == nil {
			return isNil("context")
		}
		return b.region.allocateNow(ctx, dev, bytes, how.label, c.pc)
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// allocateNow gives memory that is valid on every stream. The caller holds the device.
func (r *region) allocateNow(ctx context.Context, dev *Device, bytes int64, label string, pc uintptr) error {
	d, a := dev.d, &allocation{bytes: bytes}
	var filling error
	if bytes > 0 {
		try := func() error {
			return d.unstalled(ctx, func() (err error) {
				if a.ptr, err = d.allocate(bytes, d.cu.Service); err == nil {
					filling = d.allocated(a, label, d.cu.Service)
				}
				return err
			})
		}
		if err := d.reclaim(ctx, try(), finalizer.Info{Kind: kindBuffer, Bytes: bytes}, false, try); err != nil {
			return err
		}
	}
	if err := r.ownDevice(dev, a, label, pc); err != nil {
		return err
	}
	err := cmp.Or(filling, d.awaitService(ctx))
	if err != nil {
		dev.Record(r.close())
	}
	return err
}

// awaitService waits for an allocation to be valid on every stream. That takes no
// time, unless the pool reused memory whose free is still queued, or the guard is filling it.
func (d *device) awaitService(ctx context.Context) error {
	for wait := 50 * time.Microsecond; d.caches.Device.Pooled() || d.margin() > 0; wait = min(2*wait, time.Millisecond) {
		var ready bool
		err := d.cu.Relaxed(func() (err error) { ready, err = d.cu.Idle(d.cu.Service); return err })
		if ready || err != nil {
			return err
		}
		if err := pause(ctx, wait); err != nil {
			return &TimeoutError{For: "memory that unfinished work is using", Err: err}
		}
	}
	return nil
}

// own makes r all of a new allocation.
func (r *region) own(dev *Device, a *allocation, q *finalizer.Queue, o finalizer.Options) error {
	r.describe(dev, a, o.Kind, o.Label, &a.releaser)
	o.Bytes = a.bytes
	err := attach(&a.releaser, dev.d, q, r.memory, o)
	if err != nil {
		r.describe(dev, a, o.Kind, o.Label, nil)
	}
	return err
}

// describe makes r stand for all of an allocation, which its work is to retain through held.
func (r *region) describe(dev *Device, a *allocation, kind, label string, held stream.Resource) {
	data := dev.d.inner.NewData(stream.DataOptions{Kind: kind, Label: label, Unwritten: kind == kindBuffer, Bytes: a.bytes, Resource: held})
	r.memory, r.bytes, r.owns = &memory{dev: dev, data: data, held: a, kind: kind, label: label}, a.bytes, true
}

func (r *region) ownDevice(dev *Device, a *allocation, label string, pc uintptr) error {
	a.release, a.pooled = a.freeDevice, a.bytes > 0 && dev.d.caches.Device.Pooled()
	return r.own(dev, a, dev.d.frees, finalizer.Options{Op: "free", Kind: kindBuffer, Label: label, PC: pc})
}

// AllocOn allocates n elements in the order of a stream. As with [Alloc], they must be
// written before they are read. If the allocation fails, the failure goes to the stream and the buffer is marked
// for good: work that uses it is skipped, and reading it fails. It reclaims memory
// as [Alloc] does.
func AllocOn[T any](s *Stream, n int, options ...Option) *Buffer[T] {
	how := settings{}.with(options)
	w := s.work(stream.Bookkeeping, "allocation", how.skip)
	b := new(Buffer[T])
	bytes, mistake := sizeOf[T](n)
	b.region.allocateOn(s, w, bytes, mistake, how.label)
	return b
}

func (r *region) allocateOn(s *Stream, w stream.Work, bytes int64, mistake error, label string) {
	a := &allocation{bytes: bytes}
	if !s.valid() {
		r.memory, r.bytes = &memory{held: a, kind: kindBuffer, label: label}, bytes
		return
	}
	defer runtime.KeepAlive(s)
	if c := s.capturing(); c != nil {
		r.memory, r.bytes = &memory{held: a, kind: kindBuffer, label: label}, bytes // If the capture has failed, this stays as a buffer with no memory.
		c.locked(&w, func() error {
			if mistake != nil {
				return mistake
			}
			return c.allocate(r, w.PC, bytes, label)
		})
		return
	}
	dev, q := s.own.dev, s.own.queue
	d := dev.d
	// Nothing new is attached to a device that is shutting down, or the shutdown would have no end.
	if err := d.inner.Usable(); err != nil {
		a.dev = d
		r.describe(dev, a, kindBuffer, label, nil)
		mistake = err
	} else if err := r.ownDevice(dev, a, label, w.PC); err != nil {
		mistake = err
	}
	allocated := r.memory.data.Allocated()
	// Running out of memory is kept from the stream until it is final, because
	// reclaiming waits for work and so cannot be done under the queue lock.
	good := false
	try := func() (oom error) {
		s.inner().Submit(&w, func() error {
			if mistake != nil || bytes == 0 {
				good = mistake == nil
				return mistake
			}
			var err error
			a.ptr, err = d.allocate(bytes, q.handle)
			if good = err == nil; outOfMemory(err) != nil {
				oom, err = err, nil
			} else if good {
				q.aheadIsLast = false
				err = d.allocated(a, label, q.handle)
			}
			return err
		}, allocated)
		return oom
	}
	err := try()
	if err != nil && d.root.Retain() {
		defer d.root.Release()
		ctx, cancel := s.context()
		defer cancel()
		err = d.reclaim(ctx, err, a.resource.Info(), true, try)
	}
	if err != nil {
		s.refuse(&w, err, []stream.Use{allocated})
	}
	if !good {
		a.pooled = false
		a.cancel()
	}
}
