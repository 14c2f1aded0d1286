package cuda

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Event is one place in a stream. Waiting for it drains nothing.
type Event struct {
	dev     *Device
	point   *stream.Point
	timer   *timer
	refused error // An event that was recorded in a capture is refused, and has no point.
}

// timer is the driver's event. Its fields are fixed once RecordEvent returns.
type timer struct {
	releaser
	handle   driver.Event
	recorded bool
}

// RecordEvent marks the end of the work queued so far, and of the writers of the
// buffers named. If that fails, the event carries the failure.
func (s *Stream) RecordEvent(buffers ...Arg) *Event {
	w := s.work(stream.Bookkeeping, "record event", 0)
	uses, mistake := s.named(nil, buffers)
	e := &Event{dev: s.Device(), timer: new(timer)}
	t := e.timer
	if err := s.refuseInCapture(&w); err != nil {
		e.refused = err
		return e
	}
	mistake = cmp.Or(mistake, s.unseen(&w, uses))
	if s.valid() && mistake == nil { // A device that is shutting down takes no new event.
		mistake = e.dev.d.inner.Usable()
	}
	if s.valid() && mistake == nil {
		d := e.dev.d
		t.release = func() error {
			if t.handle == 0 {
				return nil
			}
			return d.cu.Check("cuEventDestroy", d.drv.EventDestroy(t.handle))
		}
		if mistake = attach(&t.releaser, d, d.frees, e, finalizer.Options{Op: "destroy", Kind: "event", Label: w.Label, PC: w.PC}); mistake == nil {
			uses = append(uses, stream.Hold(t.resource))
		}
	}
	e.point = s.inner().Point(&w, func() error {
		if mistake != nil {
			return mistake
		}
		return t.record(s.own.queue)
	}, uses...)
	runtime.KeepAlive(buffers)
	runtime.KeepAlive(s)
	return e
}

func (t *timer) record(q *queue) error {
	d := t.dev
	return d.cu.Bound(func() error {
		handle, r := d.drv.EventCreate(true)
		if r != driver.Success {
			return d.cu.Check("cuEventCreate", r)
		}
		t.handle = handle
		err := q.record(handle)
		t.recorded = err == nil
		return err
	})
}

func (e *Event) valid() bool { return e != nil && e.point != nil }

func (e *Event) open() error {
	switch {
	case e != nil && e.refused != nil:
		return e.refused
	case !e.valid():
		return isNil("event")
	case e.timer.closed.Load() && e.dev.Err() == nil:
		return &ClosedError{What: "the event"}
	}
	return nil
}

// usable checks what open does, and also that the driver's event was recorded.
func (e *Event) usable() error {
	if err := e.open(); err != nil {
		return err
	}
	if !e.timer.recorded {
		return misuse("the event was never recorded, because the work that should have done so failed")
	}
	return nil
}

// WaitEvent makes the stream's later work wait for e, which may be on another stream
// or device. It orders work; failure travels only with buffers, and those are
// ordered across streams without it. No work can name another device's buffer, so if e is
// another device's and names a marked one, or that device dies first, the stream's later work fails,
// up to its next synchronization point.
func (s *Stream) WaitEvent(e *Event) {
	w := s.work(stream.Bookkeeping, "wait for event", 0)
	if s.refuseInCapture(&w) != nil {
		return
	}
	defer runtime.KeepAlive(e)
	defer runtime.KeepAlive(s)
	switch mistake := e.usable(); {
	case mistake != nil:
		s.refuse(&w, mistake, nil)
	case s.valid() && e.dev.d != s.device():
		s.awaitOtherDevice(&w, e.point)
	default:
		s.inner().Submit(&w, func() error { return s.own.queue.await(e.timer.handle) }, stream.Hold(e.timer.resource))
	}
}

// awaitOtherDevice has the host pass the event on. The driver's own wait would never end if that device died first.
func (s *Stream) awaitOtherDevice(w *stream.Work, point *stream.Point) {
	await := func(ctx context.Context) error {
		for reached := false; !reached; reached, _ = point.Poll() { // A failure of the work before it can end a wait early.
			if err := point.Wait(ctx); ctx.Err() != nil {
				return err
			}
		}
		_, status := point.Poll()
		switch status.(type) { //nolint:errorlint // Only the event's own device and buffers are meant.
		case *PoisonedError, *MarkedError:
			return report.Errorf("it waited for an event of another device: %w", status)
		}
		return nil
	}
	l := s.device().newLatch()
	defer l.drop()
	w.Vital = true
	s.inner().Submit(w, func() error { return l.queue(s, await) }, stream.Witnessed(l))
}

// Wait waits until the event is reached, and returns its status: the device's fatal
// error, a mark on a buffer that it named, or an earlier failure on its stream that
// was undelivered when it was recorded. That failure is still delivered by a Sync.
func (e *Event) Wait(ctx context.Context) error {
	if err := e.open(); err != nil {
		return err
	}
	defer runtime.KeepAlive(e)
	return e.point.Wait(ctx)
}

// Poll is Wait without the waiting. Until the event is reached it returns false and nil.
func (e *Event) Poll() (reached bool, status error) {
	if err := e.open(); err != nil {
		return true, err
	}
	defer runtime.KeepAlive(e)
	return e.point.Poll()
}

// Elapsed is the GPU's time from start to end. Both must have been reached, and be
// on one device.
func Elapsed(start, end *Event) (elapsed time.Duration, err error) {
	var dev *Device
	if start.valid() {
		dev = start.dev
	}
	c := dev.call("time events", settings{})
	if dev != nil && dev.Err() != nil {
		return 0, dev.Err()
	}
	for _, e := range []*Event{start, end} {
		if err := e.usable(); err != nil {
			return 0, c.fail(err)
		}
		if e.dev.d != dev.d {
			return 0, c.fail(misuse("the events belong to different devices"))
		}
		if !e.timer.resource.Retain() {
			return 0, c.fail(&ClosedError{What: "the event"})
		}
		defer e.timer.resource.Release()
		if reached, _ := e.Poll(); !reached { // An earlier failure does not spoil the time.
			return 0, c.fail(misuse("an event has not been reached yet; Wait for it first"))
		}
	}
	err = dev.now(c, func(d *device) error {
		ms, r := d.drv.EventElapsedTime(start.timer.handle, end.timer.handle)
		elapsed = time.Duration(float64(ms) * float64(time.Millisecond))
		return d.cu.Check("cuEventElapsedTime", r)
	})
	return elapsed, err
}

// Raw is the CUevent, or 0 if it was never recorded or it or its device is closed. It keeps nothing alive.
func (e *Event) Raw() uintptr {
	if e.usable() != nil || !e.timer.isOpen() {
		return 0
	}
	return uintptr(e.timer.handle)
}

// Close releases the event, after any stream that waits for it. Later calls return nil.
func (e *Event) Close() error {
	if e == nil || e.timer == nil {
		return isNil("event")
	}
	if e.timer.resource == nil {
		e.timer.closed.Store(true)
		return nil
	}
	defer runtime.KeepAlive(e)
	return e.timer.close()
}
