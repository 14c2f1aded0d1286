package main

import (
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/kernels"
	"github.com/gpusink/gpusink/internal/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// simulatedDevice is only so that the example runs anywhere. Other modules reach
// the simulated device from their tests, through package cudatest.
func simulatedDevice() cuda.DeviceOption {
	sim := testgpu.New(testgpu.Config{ReportDelay: 330 * time.Millisecond}) // as on hardware
	kernels.Register(sim)
	return cuda.DeviceOption(setup.WithDriver(sim))
}
