package cuda

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Native is the driver's handles, for code that calls CUDA itself. They are good
// only during the call that they were given to.
type Native struct {
	Context uintptr // Context is a CUcontext, and is current on the thread.
	Stream  uintptr // Stream is a CUstream. Only [Stream.Run] sets it.
}

// Run puts foreign work on the stream: a library call, or a graph's replay. fn is
// called now, locked to a thread that has the context current, and queues its work
// on the Native stream. uses names the buffers that it reads and writes, and the
// handles that it needs. The work is held, ordered, skipped and blamed as a launch
// is, and fn's error or panic comes back at the next synchronization point.
//
// fn must not use this Stream. If it leaves a capture open on the stream, the capture is
// discarded and the work fails. The thread's contexts and capture mode are put back afterwards.
func (s *Stream) Run(name string, fn func(Native) error, uses ...Arg) {
	w := s.work(stream.Call, "call", 0)
	w.Name = name
	if s.hasDeadline() {
		w.Slots = runSlots
	}
	var room [usualUses]stream.Use
	held, mistake := s.named(room[:0], uses)
	if mistake == nil && fn == nil {
		mistake = isNil("function")
	}
	if mistake != nil {
		w.Kind = stream.Kernel // Nothing was queued, so it is no suspect.
	}
	run := func() error {
		if mistake != nil {
			return mistake
		}
		if before := s.own.dev.d.config.BeforeRun; before != nil {
			if err := before(name); err != nil {
				return err
			}
		}
		nameInRun(uses, true)
		defer nameInRun(uses, false)
		if s.own.capture != nil {
			return s.own.queue.recordForeign(fn, slices.ContainsFunc(uses, Arg.writesBytes))
		}
		return s.own.queue.runForeign(fn, s.own.queue.discardCapture)
	}
	var pacts []pact
	for i := 0; i < len(uses) && mistake == nil && s.valid() && s.own.capture == nil; i++ {
		if p, found := uses[i].pact(); found {
			pacts = append(pacts, p)
		}
	}
	if len(pacts) > 0 { // What a collective writes, it may queue only when its group ends.
		s.submitAgreed(&w, run, held, pacts)
		runtime.KeepAlive(uses)
		return
	}
	var slot *checkSlot
	guarded := false
	if mistake == nil && s.valid() {
		slot, guarded, mistake = s.guardRun(&w, uses)
	}
	if slot != nil {
		defer slot.Release()
		held = append(held, stream.Witnessed(slot))
	}
	s.submit(&w, func() error {
		if guarded {
			return s.around(slot, uses, true, run)
		}
		return run()
	}, held, uses)
}

// runSlots is what a Run with a deadline is taken to need of the driver's queue, which cannot be asked.
// That leaves room for 21 launches in each.
const runSlots = 16

func (s *Stream) hasDeadline() bool {
	has := func(ctx context.Context) bool { _, set := ctx.Deadline(); return set }
	return s.valid() && (has(s.own.ctx) || s.how.ctx != nil && has(s.how.ctx))
}

// runForeign needs the queue lock. However fn ends, afterwards is told what cuStreamIsCapturing then said.
func (q *queue) runForeign(fn func(Native) error, afterwards func(driver.CaptureStatus, driver.Result) error) (err error) {
	q.aheadIsLast = false
	cu := q.dev.cu
	q.frees.Foreign.Lock()
	defer q.frees.Foreign.Unlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var visit cucall.Visit
	if err := cu.Enter(&visit); err != nil {
		return err
	}
	defer func() {
		left := cu.Leave(&visit, q.handle, q.ahead)
		if q.ahead != 0 && left.Asked == driver.Success && left.Status == driver.NotCapturing && !cucall.LacksContext(left.Recorded) {
			q.launch.Recorded, q.aheadIsLast = left.Recorded, true
		}
		if stray := afterwards(left.Status, left.Asked); stray != nil {
			err = errors.Join(err, stray)
		}
	}()
	return report.Call(func() error { return fn(Native{Context: uintptr(cu.Handle), Stream: uintptr(q.handle)}) })
}

// settleStatus asks again if a query failed, since that says nothing of the capture.
func (q *queue) settleStatus(status driver.CaptureStatus, r driver.Result) (driver.CaptureStatus, error) {
	switch {
	case r == driver.Success:
		return status, nil
	case cucall.LacksContext(r): // Foreign code may leave any context current.
		return q.captureStatus()
	}
	err := q.dev.cu.Check("cuStreamIsCapturing", r)
	status, _ = q.captureStatus()
	return status, err
}

// recordForeign is runForeign for a stream that we are capturing. writes says that fn has an output.
func (q *queue) recordForeign(fn func(Native) error, writes bool) error {
	if status, err := q.captureStatus(); err != nil {
		return err
	} else if status == driver.CaptureRuined {
		return errRuined
	}
	before, err := q.captureTail()
	if err == nil {
		err = q.runForeign(fn, q.checkCapture)
	}
	if err != nil || !writes {
		return err
	}
	after, err := q.captureTail()
	if err == nil && after == before {
		return misuse("it names an output, but put nothing on the stream, so a replay would not write that; give the library Native.Stream")
	}
	return err
}

func (q *queue) captureTail() (tail driver.CaptureTail, err error) {
	err = q.submit("cuStreamGetCaptureInfo", func() (r driver.Result) { tail, r = q.dev.drv.StreamCaptureTail(q.handle); return r })
	return tail, err
}

func (q *queue) checkCapture(status driver.CaptureStatus, r driver.Result) error {
	status, err := q.settleStatus(status, r)
	if err == nil && status != driver.Capturing {
		return misuse("it ended the capture, or did something that cannot be captured, such as waiting for the stream; " +
			"if not, another thread ruined the capture meanwhile, and capturing again may work")
	}
	return err
}

// discardCapture ends a capture that foreign code has left open. All later work on the stream
// would otherwise be accepted and never run.
func (q *queue) discardCapture(status driver.CaptureStatus, r driver.Result) error {
	status, err := q.settleStatus(status, r)
	if status == driver.NotCapturing {
		return err
	}
	return errors.Join(misuse("it left a graph capture open on the stream, so the capture was discarded"), err, q.dev.cu.Bound(q.endStrayCapture))
}

// endStrayCapture needs the context bound, on the thread that began the capture.
func (q *queue) endStrayCapture() (err error) {
	d := q.dev
	for range 2 { // A failure may leave the capture open.
		graph, r := d.drv.StreamEndCapture(q.handle)
		if r == driver.Success {
			err = errors.Join(err, d.cu.Check("cuGraphDestroy", d.drv.GraphDestroy(graph)))
		}
		if hasEnded(r) {
			break
		}
		err = errors.Join(err, d.cu.Check("cuStreamEndCapture", r))
	}
	return err
}

// Do calls fn now, locked to a thread that has the device's context current, and
// returns its error or panic. It is for foreign calls that queue no work, such as
// making a library's handle. The thread's contexts and capture mode are put back afterwards.
func (dev *Device) Do(fn func(Native) error) error {
	return dev.holding(dev.call("foreign call", settings{}), func(d *device) error {
		if fn == nil {
			return isNil("function")
		}
		err := d.cu.Foreign(func() error {
			return d.scope(func() error { return fn(Native{Context: uintptr(d.cu.Handle)}) })
		})
		if err == nil || d.isFatal(err) {
			return err
		}
		if fault := d.cu.Relaxed(d.cu.Probe); d.isFatal(fault) { // The library's own error hides the fault.
			return errors.Join(fault, err)
		}
		return err
	})
}

// Handle is something of the caller's that lives on a device, such as a cuBLAS handle.
type Handle struct {
	dev      *Device
	label    string
	releaser *releaser
	waited   *atomic.Int32 // So much unfinished work has an Agreement that waits.
}

// Attach ties a release function to the device. It runs exactly once, with the
// context current, after the work that names the Handle: on Close, after the Handle
// is collected, or at shutdown, before the device's buffers and context go. It must
// not refer to the Handle. If Attach fails, release is not called.
func (dev *Device) Attach(release func() error, options ...Option) (*Handle, error) {
	how := settings{}.with(options)
	c := dev.call("attach handle", how)
	h := &Handle{dev: dev, label: how.label, waited: new(atomic.Int32), releaser: &releaser{release: release, hostOnly: true}}
	err := dev.holding(c, func(d *device) error {
		if release == nil {
			return isNil("release function")
		}
		return attach(h.releaser, d, d.foreign, h, finalizer.Options{Kind: "handle", Label: how.label, PC: c.pc})
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

func (h *Handle) valid() bool { return h != nil && h.releaser != nil }

func (h *Handle) name() string { return report.Named("handle", h.label) }

func (h *Handle) check(d *device) error {
	if !h.valid() {
		return isNil("handle")
	}
	if h.dev.d != d && d != nil { // Holding it would keep its own device from shutting down.
		return misuse("%s belongs to another device", h.name())
	}
	if h.releaser.closed.Load() {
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

// Close runs the release function and returns its error. If unfinished work or an open [Graph]
// names the handle, Close returns nil; the release follows them, and its failure goes to the
// device. Later calls return nil.
func (h *Handle) Close() error {
	if !h.valid() {
		return isNil("handle")
	}
	defer runtime.KeepAlive(h)
	return h.releaser.close()
}
