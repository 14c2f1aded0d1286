package main

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
)

// bareInTurn launches through gpusink's binding alone, with arguments that are prepared
// once and nothing kept or followed. It is the least that a launch through purego costs.
func (t *trial) bareInTurn(kernels map[string]*cuda.Kernel, a, b call) (loop, error) {
	drv, err := libcuda.Load()
	if err != nil {
		return nil, err
	}
	pair := [2]*driver.Launch{t.bareLaunch(kernels, a), t.bareLaunch(kernels, b)}
	return timed(func(count int) error {
		for i := range count {
			if err := bareError("cuLaunchKernel", drv.LaunchKernel(pair[i%2])); err != nil {
				return err
			}
		}
		return bareError("cuStreamSynchronize", drv.StreamSynchronize(pair[0].Stream))
	}), nil
}

// bareLaunch prepares a launch on C's stream.
func (t *trial) bareLaunch(kernels map[string]*cuda.Kernel, c call) *driver.Launch {
	l := &driver.Launch{
		Function: driver.Function(unsafe.Pointer(t.c.functions[c.kernel])), Stream: driver.Stream(unsafe.Pointer(t.c.c.stream)),
		Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{uint32(c.threads), 1, 1},
	}
	for i, size := range kernels[c.kernel].ParamSizes() { // None of these kernels has padding.
		l.Params = append(l.Params, binary.LittleEndian.AppendUint64(nil, c.args[i])[:size]...)
	}
	return l
}

func bareError(call string, r driver.Result) error {
	if r == driver.Success {
		return nil
	}
	return fmt.Errorf("bare: %w", &cuda.DriverError{Code: int(r), Call: call})
}
