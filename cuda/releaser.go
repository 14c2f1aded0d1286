package cuda

import (
	"sync/atomic"

	"github.com/gpusink/gpusink/finalizer"
)

// releaser is what the finalizer holds of a resource: all that its release needs, and
// no path back to the user's handle.
type releaser struct {
	dev      *device
	resource *finalizer.Resource
	// release runs with the context bound, unless it is a graph's.
	release func() error
	// foreign is set if release is the user's, which may have to be attached again.
	foreign *finalizer.Options
	// hostOnly is true if release has work to do even on a dead device.
	hostOnly bool
	closed   atomic.Bool  // The resource was closed by hand, and not by a collection.
	captures atomic.Int32 // captures counts the captures in progress that hold it.
	users    int          // users counts the uses that retain it. The lock of dev.inner guards it.
}

// Retain implements stream.Resource, for the streams of its own device only. They
// share one hold, which spares a launch two atomic steps for each thing that it uses.
func (l *releaser) Retain() bool {
	if l.closed.Load() || l.users == 0 && !l.resource.Retain() {
		return false
	}
	l.users++
	return true
}

// Release implements stream.Resource.
func (l *releaser) Release() {
	if l.users--; l.users == 0 {
		l.resource.Release()
	}
}

// attach starts a releaser that ends when owner is collected.
func attach[T any](l *releaser, d *device, q *finalizer.Queue, owner *T, o finalizer.Options) (err error) {
	l.dev = d
	o.Parent, o.NoSite = d.root, o.PC == 0
	if q == d.foreign {
		kept := o
		l.foreign = &kept
	}
	if l.resource, err = finalizer.Attach(q, owner, l, (*releaser).end, o); err != nil {
		return d.inner.Usable() // Only a device that has shut down refuses.
	}
	return nil
}

func (l *releaser) end() error {
	d := l.dev
	if tell := d.config.Collected; tell != nil && !l.closed.Load() && d.inner.Usable() == nil {
		tell(l.resource.Info())
	}
	if l.foreign != nil {
		return l.endForeign()
	}
	return l.run()
}

func (l *releaser) run() error {
	d := l.dev
	err := d.inner.Err()
	if err == nil || l.hostOnly {
		err = l.release()
	}
	if err != nil {
		d.cu.Leaked.Add(1)
	}
	return err
}

func (l *releaser) close() error {
	l.closed.Store(true)
	return l.dev.inner.Check(l.resource.Close())
}

// cancel ends a releaser on something that was never made.
func (l *releaser) cancel() { l.resource.Disown() }

// isOpen is false after Close, and after the device's shutdown.
func (l *releaser) isOpen() bool {
	if l.closed.Load() || !l.resource.Retain() {
		return false
	}
	l.resource.Release()
	return true
}
