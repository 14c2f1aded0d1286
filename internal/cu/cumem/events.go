package cumem

import (
	"sync"

	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// mostPooledEvents is enough for a few full streams to be replaced at no cost.
const mostPooledEvents = 1024

// EventPool keeps the events of closed streams. They keep no time.
type EventPool struct {
	caches *Caches

	mu   sync.Mutex
	free []driver.Event
}

// Get gives an event that may have been recorded before.
func (p *EventPool) Get() (e driver.Event, err error) {
	p.mu.Lock()
	if n := len(p.free) - 1; n >= 0 {
		defer p.mu.Unlock()
		e, p.free = p.free[n], p.free[:n]
		return e, nil
	}
	p.mu.Unlock()
	cu := p.caches.cu
	err = cu.InContext("cuEventCreate", func() (r driver.Result) { e, r = cu.Driver.EventCreate(false); return r })
	return e, err
}

// Put keeps an event, or destroys it if the pool is full.
func (p *EventPool) Put(e driver.Event) error {
	p.mu.Lock()
	kept := len(p.free) < mostPooledEvents
	if kept {
		p.free = append(p.free, e)
	}
	p.mu.Unlock()
	if kept {
		return nil
	}
	return p.caches.cu.Bound(func() error { return p.destroyEach([]driver.Event{e}) })
}

func (p *EventPool) destroy() error {
	p.mu.Lock()
	events := p.free
	p.free = nil
	p.mu.Unlock()
	return p.destroyEach(events)
}

func (p *EventPool) destroyEach(events []driver.Event) error {
	return cucall.FreeEach(p.caches.cu, events, "cuEventDestroy", p.caches.cu.Driver.EventDestroy)
}
