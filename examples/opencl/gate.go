package main

import (
	"errors"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

// Gate makes launches wait for the host. It is an OpenCL user event, and must be
// ended by Open or Fail.
type Gate struct {
	handle uintptr
	order  *order
	held   *finalizer.Resource
}

// NewGate makes a gate that is shut.
func (d *Device) NewGate(label string) (_ *Gate, err error) {
	g := &Gate{order: d.order}
	create := func() (uintptr, error) { return clCreateUserEvent.create(d.context) }
	if g.handle, g.held, err = own(d, g, finalizer.Options{Kind: "gate", Label: label}, create, clReleaseEvent); err != nil {
		return nil, err
	}
	return g, nil
}

// Wait is given to a launch beside its arguments, before the gate ends.
func (g *Gate) Wait() Arg { return Arg{use: stream.Hold(g.held), gate: g} }

// Open lets the launches run. Once the gate has ended, it does nothing.
func (g *Gate) Open() error { return g.end(complete) }

// Fail makes the driver fail the launches so far. Once the gate has ended, it does nothing.
func (g *Gate) Fail() error {
	return g.order.fail(func() error { return g.end(failedDependency) })
}

func (g *Gate) end(status int32) error {
	if !g.held.Retain() {
		return nil
	}
	defer g.held.Release()
	return errors.Join(clSetUserEventStatus.call(g.handle, uintptr(status)), g.held.Close())
}
