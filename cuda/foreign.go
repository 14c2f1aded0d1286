package cuda

import (
	"runtime"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Native is the driver's handles, for code that calls CUDA itself. They are good
// only during the call that they were given to.
type Native struct {
	Context uintptr // a CUcontext, current on this thread
	Stream  uintptr // a CUstream; only from [Stream.Run]
}

// Run puts foreign work on the stream: a library call, or a graph's replay. fn is
// called now, locked to a thread that has the context current, and queues its work
// on the Native stream. uses names the buffers that it reads and writes, and the
// handles that it needs. The work is held, ordered, skipped and blamed as a launch
// is, and fn's error or panic comes back at the next synchronization point.
//
// fn must not use this Stream, and must end any capture that it begins.
func (s *Stream) Run(name string, fn func(Native) error, uses ...Arg) {
	w := s.work(stream.Call, "call", 0)
	w.Name = name
	var room [usualUses]stream.Use
	held, mistake := named(room[:0], uses)
	if mistake == nil && fn == nil {
		mistake = isNil("function")
	}
	for i := range uses {
		if other := uses[i].other; mistake == nil && s.valid() && other != nil && other.handle.dev.d != s.own.dev.d {
			mistake = misuse("argument %d: %s belongs to another device", i+1, other.handle.name())
		}
	}
	if mistake != nil {
		w.Kind = stream.Kernel // nothing was queued, so it is no suspect
	}
	s.core().Submit(&w, func() error {
		if mistake != nil {
			return mistake
		}
		q := s.own.queue
		q.frees.private.Lock()
		defer q.frees.private.Unlock()
		return q.dev.bound(func() error { return fn(Native{Context: uintptr(q.dev.context), Stream: uintptr(q.handle)}) })
	}, held...)
	runtime.KeepAlive(uses)
	runtime.KeepAlive(s)
}

// Do calls fn now, locked to a thread that has the device's context current, and
// returns its error or panic. It is for foreign calls that queue no work, such as
// making a library's handle.
func (dev *Device) Do(fn func(Native) error) error {
	return dev.now(dev.call("foreign call", settings{}), func(d *device) error {
		if fn == nil {
			return isNil("function")
		}
		err := d.scope(func() error { return fn(Native{Context: uintptr(d.context)}) })
		if err != nil && d.isFatal(d.probe()) { // the library's own error hides the fault
			return d.probe()
		}
		return err
	})
}

// Handle is something of the caller's that lives on a device, such as a cuBLAS handle.
type Handle struct {
	dev   *Device
	label string
	lease *lease
}

// Attach ties a release function to the device. It runs exactly once, with the
// context current, after the work that names the Handle: on Close, after the Handle
// is collected, or at shutdown, before the device's buffers and context go. It must
// not refer to the Handle. If Attach fails, release is not called.
func (dev *Device) Attach(release func() error, options ...Option) (*Handle, error) {
	how := settings{}.with(options)
	c := dev.call("attach handle", how)
	h := &Handle{dev: dev, label: how.label, lease: &lease{release: release, hostOnly: true}}
	err := dev.holding(c, func(d *device) error {
		if release == nil {
			return isNil("release function")
		}
		return attach(h.lease, d, d.foreign, h, finalizer.Options{Kind: "handle", Label: how.label, PC: c.pc})
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

func (h *Handle) valid() bool { return h != nil && h.lease != nil }

func (h *Handle) name() string { return report.Named("handle", h.label) }

func (h *Handle) check() error {
	if !h.valid() {
		return isNil("handle")
	}
	if h.lease.closed.Load() {
		return &ClosedError{What: h.name()}
	}
	return nil
}

// Use names the handle in a piece of work, which holds it until it ends.
func (h *Handle) Use() Arg {
	if h == nil {
		h = new(Handle)
	}
	return Arg{other: &otherArg{handle: h}, role: role{indirect: true}}
}

// Close runs the release function and returns its error. If unfinished work names
// the handle, Close returns nil; the release follows that work, and its failure goes
// to the device. Later calls return nil.
func (h *Handle) Close() error {
	if !h.valid() {
		return isNil("handle")
	}
	defer runtime.KeepAlive(h)
	return h.lease.close()
}
