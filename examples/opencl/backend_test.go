package main

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/streamtest"
)

func TestTheBackendKeepsItsContract(t *testing.T) {
	needOpenCL(t)
	hardware.TakeTurn(t)
	streamtest.Run(t, func(t *testing.T) streamtest.Subject {
		r := newRig(t)
		x, y := r.buffer("x", 1), r.buffer("y", 0)
		gated := func(k *Kernel, end func(*Gate) error) func(stream.Backend) (func() error, error) {
			return func(b stream.Backend) (func() error, error) {
				gate, err := r.dev.NewGate("test")
				if err != nil {
					return nil, err
				}
				return func() error { return end(gate) }, k.enqueue(b.(*backend), 1, 0, []Arg{x.In(), y.Out(), Float(1), gate.Wait()})
			}
		}
		s := streamtest.Subject{
			Config:     config(),
			NewBackend: func() (stream.Backend, error) { return r.dev.newBackend() },
			Hold:       gated(r.scale, (*Gate).Open),
			Fail:       gated(r.scale, (*Gate).Fail),
		}
		if r.onGPU() {
			s.Fault = gated(r.strayKernel(), (*Gate).Open)
		}
		return s
	})
}

func TestNoFailureOfTheBackendIsSwallowed(t *testing.T) {
	needOpenCL(t)
	streamtest.Sweep(t, func(rig *streamtest.Rig) error {
		dev, err := Open()
		require.NoError(t, err)
		rig.Watch(dev.core, dev.releases)
		newQueue := func() *Queue {
			b, err := dev.newBackend()
			require.NoError(t, err)
			s, err := dev.core.NewStream(rig.Wrap(b), stream.Options{Exclusive: true})
			require.NoError(t, err)
			return &Queue{b, s}
		}
		in, out := newQueue(), newQueue()
		x, err := dev.NewBuffer("x", 1)
		require.NoError(t, err)

		got := []float32{0}
		in.Write(x, []float32{7})
		if err = out.Read(t.Context(), x, got); stream.ResultOK(err) {
			require.Equal(t, []float32{7}, got)
		}
		return errors.Join(err, x.Close(), in.Close(), out.Close())
	})
}
