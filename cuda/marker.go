package cuda

import (
	"sync"

	"github.com/gpusink/gpusink/internal/driver"
)

type marker struct {
	queue *queue
	event driver.Event
	frees uint64 // the queue's, when it was placed
}

func (m *marker) Place() error {
	m.frees = m.queue.frees.queued.Load()
	return m.queue.record(m.event)
}

func (m *marker) Reached() (bool, error) {
	d := m.queue.dev
	var r driver.Result
	err := d.anyContext("cuEventQuery", func() driver.Result { r = d.drv.EventQuery(m.event); return r })
	if err != nil || r != driver.Success {
		return false, err
	}
	return true, m.queue.observeEvent(m.frees, m.event)
}

func (m *marker) Close() error { return m.queue.dev.events.put(m.queue.dev, m.event) }

// mostPooledEvents is enough for a few full streams to be replaced at no cost.
const mostPooledEvents = 1024

// eventPool keeps the events of closed streams.
type eventPool struct {
	mu   sync.Mutex
	free []driver.Event
}

func (p *eventPool) get(d *device) (driver.Event, error) {
	p.mu.Lock()
	if n := len(p.free) - 1; n >= 0 {
		defer p.mu.Unlock()
		e := p.free[n]
		p.free = p.free[:n]
		return e, nil
	}
	p.mu.Unlock()
	var e driver.Event
	err := d.inContext("cuEventCreate", func() (r driver.Result) { e, r = d.drv.EventCreate(false); return r })
	return e, err
}

func (p *eventPool) put(d *device, e driver.Event) error {
	p.mu.Lock()
	kept := len(p.free) < mostPooledEvents
	if kept {
		p.free = append(p.free, e)
	}
	p.mu.Unlock()
	if kept {
		return nil
	}
	return d.bound(func() error { return freeEach(d, []driver.Event{e}, "cuEventDestroy", d.drv.EventDestroy) })
}

// destroy runs with the context bound.
func (p *eventPool) destroy(d *device) error {
	p.mu.Lock()
	events := p.free
	p.free = nil
	p.mu.Unlock()
	return freeEach(d, events, "cuEventDestroy", d.drv.EventDestroy)
}
