package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// reportDelay is how long hardware was measured to take to report an illegal address.
const reportDelay = 330 * time.Millisecond

type demo struct {
	where string        // the device, for people
	drv   driver.Driver // for going behind the library's back
	dev   *cuda.Device
	mod   *cuda.Module
	s     *cuda.Stream
}

func runDemo() (ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var d demo
	if err := d.open(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "gpusink demo: %v\n", err)
		return false
	}
	fmt.Printf("Running on %s.\n", d.where)

	failed := 0
	for i, scene := range scenes {
		fmt.Printf("\n%d. %s\n", i+1, scene.title)
		if err := scene.run(&d, ctx); err != nil {
			fmt.Println(indent("   ", "WRONG: "+err.Error()))
			failed++
		}
	}
	// The last scene kills the device, and a shutdown says so again.
	var poisoned *cuda.PoisonedError
	if err := d.dev.Shutdown(ctx); err != nil && !errors.As(err, &poisoned) {
		fmt.Printf("\nWRONG: at shutdown: %v\n", err)
		return false
	}
	if failed > 0 {
		fmt.Printf("\n%d of %d went wrong on %s.\n", failed, len(scenes), d.where)
		return false
	}
	fmt.Printf("\nAll %d came out as they should on %s.\n", len(scenes), d.where)
	return true
}

// open leaves the guard off, since it would catch the last scene's fault. Its own scene turns it on.
func (d *demo) open(ctx context.Context) (err error) {
	d.dev, err = cuda.Open(0, cuda.Guard(cuda.GuardOff))
	switch {
	case err == nil:
		d.where = d.dev.Name()
		d.drv, err = libcuda.Load()
	case !errors.Is(err, cuda.ErrNoGPU):
	case os.Getenv("GPUSINK_REQUIRE_GPU") == "1":
		err = fmt.Errorf("GPUSINK_REQUIRE_GPU=1, but there is no GPU: %w", err)
	default:
		fmt.Printf("No GPU: %s (`gpusink doctor` says more).\n", firstLine(cause(err)))
		sim := testgpu.New(testgpu.Config{ReportDelay: reportDelay})
		kernels.Register(sim)
		d.where, d.drv = "a simulated device", sim
		d.dev, err = cuda.Open(0, cuda.Guard(cuda.GuardOff), cuda.DeviceOption(setup.WithDriver(sim)))
	}
	if err != nil {
		return err
	}
	if d.mod, err = loadKernels(ctx, d.dev, kernels.PTX); err != nil {
		return err
	}
	d.s, err = d.dev.NewStream(cuda.Label("demo"))
	return err
}

// cause drops the name and the line of our own call, which are no news to the user.
func cause(err error) error {
	if call, ok := err.(*cuda.Error); ok { //nolint:errorlint // only the outermost is our call
		return call.Err
	}
	return err
}
