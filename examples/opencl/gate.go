package main

import (
	"errors"
	"sync"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

// Gate makes launches wait for the host. It is an OpenCL user event, and must be ended by Open
// or Fail. From the first launch that waits at it until then, the device's releases are put off.
type Gate struct {
	handle uintptr
	gates  *gates
	held   *finalizer.Resource
}

// NewGate makes a gate that is shut.
func (d *Device) NewGate(label string) (_ *Gate, err error) {
	g := &Gate{gates: d.gates}
	create := func() (uintptr, error) { return d.gates.create(d.context) }
	if g.handle, g.held, err = own(d, g, finalizer.Options{Kind: "gate", Label: label}, create, d.gates.destroy); err != nil {
		return nil, err
	}
	return g, nil
}

// Wait is given to a launch beside its arguments, before the gate ends.
func (g *Gate) Wait() Arg { return Arg{use: stream.Hold(g.held), gate: g} }

// Open lets the launches run. Once the gate has ended, it does nothing.
func (g *Gate) Open() error { return g.end(complete) }

// Fail makes the driver fail the launches so far. Once the gate has ended, it does nothing.
func (g *Gate) Fail() error { return g.end(failedDependency) }

func (g *Gate) end(status int32) error {
	if !g.held.Retain() {
		return nil
	}
	defer g.held.Release()
	return errors.Join(g.gates.set(g.handle, status), g.held.Close())
}

// gates knows a context's user events. While a command waits for one that is not set,
// OpenCL allows the release of nothing but events.
type gates struct {
	order  *order
	record func(error) // record takes the failure of a release that was put off.

	mu      sync.Mutex
	shut    map[uintptr]bool // Each event that is not set says whether a command waits for it.
	awaited int              // So many of them say true.
	due     []func() error   // The due releases wait until none does.
}

func (g *gates) create(context uintptr) (uintptr, error) {
	event, err := clCreateUserEvent.create(context)
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.shut[event] = false
	}
	return event, err
}

// await comes before a command that waits for the event.
func (g *gates) await(event uintptr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if awaited, shut := g.shut[event]; shut && !awaited {
		g.shut[event] = true
		g.awaited++
	}
}

// set does nothing to an event that is set already.
func (g *gates) set(event uintptr, status int32) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	awaited, shut := g.shut[event]
	if !shut {
		return nil
	}
	delete(g.shut, event)
	set := func() error { return clSetUserEventStatus.call(event, uintptr(status)) }
	if !awaited {
		return set()
	}
	defer g.oneFewerLocked()
	if status < complete {
		return g.order.fail(set)
	}
	return set()
}

func (g *gates) oneFewerLocked() {
	if g.awaited--; g.awaited > 0 {
		return
	}
	for _, release := range g.due {
		g.record(release())
	}
	g.due = nil
}

// destroy fails a gate that nobody ended, so that it holds up nothing for ever.
func (g *gates) destroy(event uintptr, _ finalizer.Info) error {
	return errors.Join(g.set(event, failedDependency), clReleaseEvent.call(event))
}

// releaseWith gives a function that releases an object with f, as soon as that is allowed.
func (g *gates) releaseWith(f *function) func(uintptr, finalizer.Info) error {
	return func(handle uintptr, what finalizer.Info) error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.awaited == 0 {
			return f.call(handle)
		}
		g.due = append(g.due, func() error {
			if err := f.call(handle); err != nil {
				return &finalizer.Error{Op: "release", Resource: what, Err: err}
			}
			return nil
		})
		return nil
	}
}
