package testgpu

import (
	"runtime"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/rt"
)

// Hold makes all later work on a stream wait, as behind a running kernel, until
// release is called. Release is idempotent. A default stream is that of the
// caller's current context.
func (d *Driver) Hold(h driver.Stream) (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.streams[h]
	if s == nil {
		s, _ = d.stream("Hold", h)
	}
	gate := new(mark)
	if s != nil && s.dev.status == driver.Success {
		s.push(&work{after: gate})
	}
	return sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		gate.reach()
	})
}

// stream admits a call on a stream. Created streams are non-blocking, so the
// default ones need no special ordering.
func (d *Driver) stream(op Op, h driver.Stream) (*stream, driver.Result) {
	if h > driver.StreamPerThread {
		return resolve(d, op, d.streams, h)
	}
	dev, r := d.current(op)
	if r != driver.Success {
		return nil, r
	}
	var key uint64
	if h == driver.StreamPerThread {
		key = rt.Thread()
	}
	if dev.defaults[key] == nil {
		dev.defaults[key] = dev.newStream()
	}
	return dev.defaults[key], driver.Success
}

// openStream admits a call that queues work, once no blocking call is in its way.
// It may unlock, so look up the call's other handles after it.
func (d *Driver) openStream(op Op, h driver.Stream) (*stream, driver.Result) {
	s, r := d.stream(op, h)
	if r != driver.Success {
		return nil, r
	}
	for s.dev.blockers > 0 {
		d.changed.Wait()
	}
	if s.capture != nil && s.capture.invalid {
		return nil, driver.CaptureInvalidated
	}
	return s, s.dev.status
}

// uncapturedStream is openStream for work that cannot be part of a graph.
func (d *Driver) uncapturedStream(op Op, h driver.Stream) (*stream, driver.Result) {
	s, r := d.openStream(op, h)
	if r == driver.Success && s.capture != nil {
		return nil, s.capture.invalidate(driver.CaptureUnsupported)
	}
	return s, r
}

// submit queues commands that take one place together, or captures them.
func (s *stream) submit(op Op, commands ...*command) driver.Result {
	if s.capture != nil {
		s.capture.commands = append(s.capture.commands, commands...)
		return driver.Success
	}
	if s.places >= queueDepth {
		s.dev.d.violate(driver.Success, op, "the stream is full, with %d launches and transfers: the call blocks in the driver", s.places)
		for s.places >= queueDepth {
			s.moved.Wait()
		}
		if s.dev.status != driver.Success {
			return s.dev.status
		}
	}
	for i, c := range commands {
		w := &work{command: c}
		if i == len(commands)-1 {
			w.places = c.places()
		}
		s.push(w)
	}
	return driver.Success
}

// StreamCreate implements driver.Driver.
func (d *Driver) StreamCreate() (driver.Stream, driver.Result) {
	return d.createStream(OpStreamCreate, 0)
}

// StreamCreateWithPriority implements driver.Driver, with an H100's range.
func (d *Driver) StreamCreateWithPriority(priority int32) (driver.Stream, driver.Result) {
	return d.createStream(OpStreamCreateWithPriority, min(max(priority, -5), 0))
}

// StreamGetPriority implements driver.Driver.
func (d *Driver) StreamGetPriority(h driver.Stream) (int32, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.stream(OpStreamGetPriority, h)
	if r != driver.Success {
		return 0, r
	}
	return s.priority, r
}

func (d *Driver) createStream(op Op, priority int32) (driver.Stream, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(op)
	if r != driver.Success {
		return 0, r
	}
	h := driver.Stream(d.nextSerial())
	d.streams[h] = dev.newStream()
	d.streams[h].priority = priority
	return h, driver.Success
}

// StreamDestroy implements driver.Driver. Queued work still runs.
func (d *Driver) StreamDestroy(h driver.Stream) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := resolve(d, OpStreamDestroy, d.streams, h)
	if r == driver.Success {
		d.observe(s)
		delete(d.captures, s.capture)
		delete(d.streams, h)
	}
	return r
}

// watchedStream admits a call that asks whether a stream is done.
func (d *Driver) watchedStream(op Op, h driver.Stream) (*stream, driver.Result) {
	s, r := d.stream(op, h)
	switch {
	case r != driver.Success:
		return nil, r
	case s.capture != nil:
		return nil, s.capture.invalidate(driver.CaptureUnsupported)
	}
	return s, d.disturbCaptures()
}

// unlockAfterQuery yields on NotReady, so that a caller who spins cannot starve
// the work that it waits for.
func (d *Driver) unlockAfterQuery(r *driver.Result) {
	d.mu.Unlock()
	if *r == driver.NotReady {
		runtime.Gosched()
	}
}

// StreamQuery implements driver.Driver.
func (d *Driver) StreamQuery(h driver.Stream) (r driver.Result) {
	d.mu.Lock()
	defer d.unlockAfterQuery(&r)
	s, r := d.watchedStream(OpStreamQuery, h)
	if r == driver.Success && s.head != nil {
		return driver.NotReady
	}
	return r
}

// StreamSynchronize implements driver.Driver.
func (d *Driver) StreamSynchronize(h driver.Stream) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.watchedStream(OpStreamSynchronize, h)
	if r != driver.Success {
		return r
	}
	s.await(d.serial)
	s.dev.flushPrinted()
	d.observe(s)
	return s.dev.status
}

// StreamAddCallback implements driver.Driver.
func (d *Driver) StreamAddCallback(h driver.Stream, fn func(driver.Result)) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.uncapturedStream(OpStreamAddCallback, h)
	if r != driver.Success {
		return r
	}
	if fn == nil {
		return driver.InvalidValue
	}
	s.push(&work{callback: fn})
	return driver.Success
}

// StreamGetCtx implements driver.Driver.
func (d *Driver) StreamGetCtx(h driver.Stream) (driver.Context, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.stream(OpStreamGetCtx, h)
	if r != driver.Success {
		return 0, r
	}
	return s.dev.context, driver.Success
}
