package main

import (
	"context"
	"fmt"

	"github.com/gpusink/gpusink/cuda"
)

// rig is gpusink as a user has it: a device, its kernels and a stream, on a
// goroutine that is locked to no thread.
type rig struct {
	ctx     context.Context // can be cancelled
	dev     *cuda.Device
	s       *cuda.Stream
	kernels map[string]*cuda.Kernel
}

func openRig(ctx context.Context, options ...cuda.DeviceOption) (*rig, error) {
	dev, err := cuda.Open(0, options...)
	if err != nil {
		return nil, err
	}
	r := &rig{ctx: ctx, dev: dev, kernels: map[string]*cuda.Kernel{}}
	module, err := dev.LoadModule(ctx, []byte(ptx))
	if err != nil {
		return nil, err
	}
	for _, name := range kernelNames {
		if r.kernels[name], err = module.Kernel(name); err != nil {
			return nil, err
		}
	}
	r.s, err = dev.NewStream()
	return r, err
}

func (r *rig) sync() error { return r.s.Sync(r.ctx) }

func (r *rig) streams(count int) ([]*cuda.Stream, error) {
	streams := make([]*cuda.Stream, count)
	for i := range streams {
		var err error
		if streams[i], err = r.dev.NewStream(); err != nil {
			return nil, err
		}
	}
	return streams, nil
}

const (
	saxpyLength = 256
	saxpyFactor = 2
)

// sums is saxpy's data: one input, and outputs that count the launches. All values
// are small integers, so a single lost launch shows.
type sums struct {
	*rig
	saxpy *cuda.Kernel
	input []float32
	x     *cuda.Buffer[float32]
	ys    []*cuda.Buffer[float32]
}

func (r *rig) sums(outputs int) (*sums, error) {
	m := &sums{rig: r, saxpy: r.kernels["saxpy"], input: make([]float32, saxpyLength)}
	for i := range m.input {
		m.input[i] = float32(i%7 + 1)
	}
	m.x = cuda.Upload(r.s, m.input)
	for range outputs {
		m.ys = append(m.ys, cuda.Upload(r.s, make([]float32, saxpyLength)))
	}
	return m, r.sync()
}

func (m *sums) launch(s *cuda.Stream, output int) {
	s.Launch(m.saxpy, cuda.Grid1D(saxpyLength, saxpyLength),
		cuda.Value(int32(saxpyLength)), cuda.Value(float32(saxpyFactor)), m.x.In(), m.ys[output].InOut())
}

// call is launch for C and the peer, on the same memory.
func (m *sums) call(output int) call {
	return saxpyCall(saxpyLength, saxpyFactor, m.x.Addr(), m.ys[output].Addr())
}

// checked follows a loop of saxpy launches with a check of the sums, and clears them.
func (m *sums) checked(run loop) contender {
	return contender{run: run, check: func(count int) error {
		got := make([]float32, saxpyLength)
		for _, y := range m.ys {
			if err := y.Download(m.ctx, m.s, got); err != nil {
				return err
			}
			for i, x := range m.input {
				if want := saxpyFactor * x * float32(count/len(m.ys)); got[i] != want {
					return fmt.Errorf("saxpy gave y[%d] = %v, want %v", i, got[i], want)
				}
			}
			y.Fill(m.s, 0)
		}
		return m.sync()
	}}
}
