package stream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/stream"
)

func TestNilAndZeroStreams(t *testing.T) {
	for _, handle := range []*stream.Stream{nil, {}} {
		r := newRig(t, basic, stream.Config{})
		s, x, y := lane{Stream: handle, rig: r}, r.cell("x"), r.cell("y")
		s.Record(errBoom)
		s.Fail(errBoom)
		s.Submit(nil, panics, x.Out())
		s.Write(nil, 8, nil, y.Out())
		_, polled := s.Poll()
		_, read := s.read(x)
		_, watched := s.Watch(stream.Source{Poll: succeeds})
		for i, err := range []error{
			polled, read, watched, s.sync(), s.Close(), s.status()(), s.Point(nil, nil).Wait(r.ctx), r.mark(x), r.mark(y), r.Sync(r.ctx),
		} {
			assert.ErrorContains(t, err, "the stream is nil", i)
		}
	}
}

func TestNilAndZeroDevices(t *testing.T) {
	for _, d := range []*stream.Device{nil, {}} {
		d.Record(errBoom)
		d.Manage(new(releaser))
		_, made := d.NewStream(instant{}, stream.Options{})
		for i, err := range []error{made, d.Err(), d.Usable(), d.Sync(t.Context()), d.Shutdown(t.Context())} {
			assert.ErrorContains(t, err, "the device is nil", i)
		}
		assert.Same(t, errBoom, d.Check(errBoom))
		assert.Nil(t, d.NewData(stream.DataOptions{}))
		assert.Nil(t, d.Poisoned())
		assert.Zero(t, d.Stats())
	}
}

func TestNilAndZeroDataAndPoints(t *testing.T) {
	for _, x := range []*stream.Data{nil, {}} {
		x.SplitAt(1)
		freed := x.Free(nil, nil)
		for _, err := range []error{freed, x.ClearMark(0, 0), x.Access(t.Context(), 0, 8, succeeds)} {
			assert.ErrorContains(t, err, "the data is nil")
		}
	}
	for _, p := range []*stream.Point{nil, {}} {
		_, status := p.Poll()
		assert.ErrorContains(t, status, "the point is nil")
		assert.ErrorContains(t, p.Wait(t.Context()), "the point is nil")
	}
}

func TestNilArguments(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s, x := r.lane("s"), r.cell("x")
	for _, wait := range []func(context.Context) error{
		s.Sync, r.Sync, r.Shutdown, s.Point(nil, nil).Wait, func(ctx context.Context) error { return x.Access(ctx, 0, 8, succeeds) },
	} {
		assert.EqualError(t, wait(nil), "the context is nil")
	}
	_, err := r.NewStream(nil, stream.Options{})
	assert.ErrorContains(t, err, "the backend is nil")
	assert.ErrorContains(t, x.Access(r.ctx, 0, 8, nil), "function is nil")
	s.then(nil)
	assert.ErrorContains(t, s.sync(), "function is nil")
}
