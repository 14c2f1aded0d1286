package streamtest

import (
	"errors"
	"io"

	"github.com/gpusink/gpusink/stream"
)

const (
	callReached = "Marker.Reached"
	callIdle    = "Idle"
)

// Wrap gives a backend whose calls pass through [Rig.Call], under the names NewMarker,
// Marker.Place, Marker.Reached, Marker.Close, After, Idle, Stamp, Notify, Admit and Close.
// It has the abilities of b. A failed call does not reach b, unless it is a Close.
//
// Wrap all of a device's backends or none, since they are given each other's markers.
func (r *Rig) Wrap(b stream.Backend) stream.Backend {
	w := &wrapped{r, b}
	orderer, orders := b.(stream.Orderer)
	idler, idles := b.(stream.Idler)
	o, i := wrappedOrderer{r, orderer}, wrappedIdler{r, idler}
	// Only these two have no way to say that they are not there.
	switch {
	case b == nil:
		return nil
	case orders && idles:
		return struct {
			*wrapped
			wrappedOrderer
			wrappedIdler
		}{w, o, i}
	case orders:
		return struct {
			*wrapped
			wrappedOrderer
		}{w, o}
	case idles:
		return struct {
			*wrapped
			wrappedIdler
		}{w, i}
	}
	return w
}

// pass makes a call unless it is to fail.
func (r *Rig) pass(name string, call func() error) error {
	if err := r.Call(name); err != nil {
		return err
	}
	return call()
}

type wrapped struct {
	rig   *Rig
	inner stream.Backend
}

func (w *wrapped) NewMarker() (stream.Marker, error) {
	var m stream.Marker
	err := w.rig.pass("NewMarker", func() (err error) { m, err = w.inner.NewMarker(); return err })
	if err != nil || m == nil {
		return nil, err
	}
	return &wrappedMarker{w.rig, m}, nil
}

func (w *wrapped) Stamp(n uint32) error {
	if s, ok := w.inner.(stream.Stamper); ok {
		return w.rig.pass("Stamp", func() error { return s.Stamp(n) })
	}
	return errors.ErrUnsupported
}

func (w *wrapped) Stamped() uint32 {
	if s, ok := w.inner.(stream.Stamper); ok {
		return s.Stamped()
	}
	return 0
}

func (w *wrapped) Notify(signal func()) error {
	if n, ok := w.inner.(stream.Notifier); ok {
		return w.rig.pass("Notify", func() error { return n.Notify(signal) })
	}
	return errors.ErrUnsupported
}

func (w *wrapped) Admit() error {
	if a, ok := w.inner.(stream.Admitter); ok {
		return w.rig.pass("Admit", a.Admit)
	}
	return nil
}

func (w *wrapped) Close() error {
	if c, ok := w.inner.(io.Closer); ok {
		return errors.Join(w.rig.Call("Close"), c.Close())
	}
	return nil
}

type wrappedOrderer struct {
	rig   *Rig
	inner stream.Orderer
}

func (w wrappedOrderer) After(m stream.Marker) error {
	if ours, ok := m.(*wrappedMarker); ok {
		m = ours.inner
	}
	return w.rig.pass("After", func() error { return w.inner.After(m) })
}

type wrappedIdler struct {
	rig   *Rig
	inner stream.Idler
}

func (w wrappedIdler) Idle() (bool, error) {
	if err := w.rig.Call(callIdle); err != nil {
		return false, err
	}
	return w.inner.Idle()
}

type wrappedMarker struct {
	rig   *Rig
	inner stream.Marker
}

func (m *wrappedMarker) Place() error { return m.rig.pass("Marker.Place", m.inner.Place) }

func (m *wrappedMarker) Reached() (bool, error) {
	if err := m.rig.Call(callReached); err != nil {
		return false, err
	}
	return m.inner.Reached()
}

func (m *wrappedMarker) Close() error {
	return errors.Join(m.rig.Call("Marker.Close"), m.inner.Close())
}
