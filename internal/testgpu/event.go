package testgpu

import (
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

type event struct {
	owned
	timing bool
	// Its last record went to a stream or into a capture. A new event has neither.
	mark    *mark
	capture *capture
	stream  *stream // where mark is
	serial  uint64  // and its place there
}

// EventCreate implements driver.Driver.
func (d *Driver) EventCreate(timing bool) (driver.Event, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(OpEventCreate)
	if r != driver.Success {
		return 0, r
	}
	for dev.blockers > 0 { // A load holds this up, as it does a launch.
		d.changed.Wait()
	}
	h := driver.Event(d.nextSerial())
	d.events[h] = &event{owned: owned{dev}, timing: timing}
	return h, driver.Success
}

// EventDestroy implements driver.Driver. Streams that wait for it go on waiting.
func (d *Driver) EventDestroy(h driver.Event) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, r := resolve(d, OpEventDestroy, d.events, h)
	if r == driver.Success {
		delete(d.events, h)
	}
	return r
}

func (d *Driver) streamAndEvent(op Op, on driver.Stream, h driver.Event) (*stream, *event, driver.Result) {
	s, r := d.openStream(op, on)
	if r != driver.Success {
		return nil, nil, r
	}
	e, r := resolve(d, op, d.events, h)
	return s, e, r
}

// EventRecord implements driver.Driver.
func (d *Driver) EventRecord(h driver.Event, on driver.Stream) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, e, r := d.streamAndEvent(OpEventRecord, on, h)
	if r != driver.Success {
		return r
	}
	if r := d.sameDevice(OpEventRecord, "event", e.dev, s.dev); r != driver.Success {
		return r
	}
	e.mark, e.capture = nil, s.capture
	if s.capture == nil {
		e.mark = new(mark)
		w := &work{then: e.mark.reach}
		s.push(w)
		e.stream, e.serial = s, w.serial
	}
	return driver.Success
}

// StreamWaitEvent implements driver.Driver. The event may be another device's.
// A wait cannot bring a second stream into a capture, as it would on hardware.
func (d *Driver) StreamWaitEvent(on driver.Stream, h driver.Event) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, e, r := d.streamAndEvent(OpStreamWaitEvent, on, h)
	switch {
	case r != driver.Success:
		return r
	case e.capture != nil && e.capture != s.capture:
		return e.capture.invalidate(capturedEvent)
	case e.mark != nil && s.capture != nil:
		return s.capture.invalidate(captureIsolation)
	case e.mark != nil:
		s.push(&work{after: e.mark})
	}
	return driver.Success
}

func (e *event) state() driver.Result {
	switch {
	case e.capture != nil:
		return e.capture.invalidate(capturedEvent)
	case e.mark != nil && !e.mark.reached:
		return driver.NotReady
	}
	return driver.Success
}

// EventQuery implements driver.Driver.
func (d *Driver) EventQuery(h driver.Event) (r driver.Result) {
	d.mu.Lock()
	defer d.unlockAfterQuery(&r)
	e, r := resolve(d, OpEventQuery, d.events, h)
	if r != driver.Success {
		return r
	}
	if r := d.disturbCaptures(); r != driver.Success {
		return r
	}
	return e.state()
}

// EventSynchronize implements driver.Driver.
func (d *Driver) EventSynchronize(h driver.Event) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	e, r := resolve(d, OpEventSynchronize, d.events, h)
	if r != driver.Success {
		return r
	}
	if r := d.disturbCaptures(); r != driver.Success {
		return r
	}
	if e.mark == nil {
		return e.state()
	}
	s := e.stream
	s.await(e.serial)
	s.dev.flushPrinted()
	d.observe(s)
	return s.dev.status
}

// EventElapsedTime implements driver.Driver.
func (d *Driver) EventElapsedTime(start, end driver.Event) (milliseconds float32, r driver.Result) {
	d.mu.Lock()
	defer d.unlockAfterQuery(&r)
	var pair [2]*event
	for i, h := range [2]driver.Event{start, end} {
		if pair[i], r = resolve(d, OpEventElapsedTime, d.events, h); r != driver.Success {
			return 0, r
		}
		if !pair[i].timing || pair[i].mark == nil {
			return 0, driver.InvalidHandle
		}
	}
	if r := d.sameDevice(OpEventElapsedTime, "event", pair[1].dev, pair[0].dev); r != driver.Success {
		return 0, r
	}
	from, to := pair[0].mark, pair[1].mark
	if !from.reached || !to.reached {
		return 0, driver.NotReady
	}
	return float32(to.at.Sub(from.at)) / float32(time.Millisecond), driver.Success
}
