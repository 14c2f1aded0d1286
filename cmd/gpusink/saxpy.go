package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/gpusink/gpusink/cuda"
)

// ptxFor lowers the target for a GPU older than the compiler's oldest. The kernels
// use nothing that sm_50 lacks.
func ptxFor(ptx []byte, major, minor int) []byte {
	if 10*major+minor >= 75 {
		return ptx
	}
	return bytes.Replace(ptx, []byte(".target sm_75"), []byte(".target sm_50"), 1)
}

func loadKernels(ctx context.Context, dev *cuda.Device, ptx []byte, options ...cuda.Option) (*cuda.Module, error) {
	major, minor := dev.ComputeCapability()
	return dev.LoadModule(ctx, ptxFor(ptx, major, minor), append(options, cuda.Label("built-in"))...)
}

// checkSaxpy computes y = 2x + y on the device and compares it with the CPU's.
func checkSaxpy(ctx context.Context, mod *cuda.Module, s *cuda.Stream, n int) (err error) {
	saxpy, err := mod.Kernel("saxpy")
	if err != nil {
		return err
	}
	xs, ys := make([]float32, n), make([]float32, n)
	for i := range n {
		xs[i], ys[i] = float32(i), 1
	}
	x, y := cuda.Upload(s, xs, cuda.Label("x")), cuda.Upload(s, ys, cuda.Label("y"))
	defer func() { err = errors.Join(err, x.Close(), y.Close()) }()
	s.Launch(saxpy, cuda.Grid1D(n, 256), cuda.Value(int32(n)), cuda.Value(float32(2)), x.In(), y.InOut())
	if err := y.Download(ctx, s, ys); err != nil {
		return err
	}
	for i, got := range ys {
		if want := 2*xs[i] + 1; got != want {
			return fmt.Errorf("saxpy gave %v for element %d, not %v", got, i, want)
		}
	}
	return nil
}
