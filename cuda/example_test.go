package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// open stands for cuda.Open(0), LoadModule and NewStream. The examples run on a
// simulated device, which package cudatest gives to your own tests.
func open() (*cuda.Device, *cuda.Module, *cuda.Stream) {
	sim := testgpu.New(testgpu.Config{})
	kernels.Register(sim)
	dev := check(cuda.Open(0, using(sim)))
	return dev, check(dev.LoadModule(context.Background(), kernels.PTX)), check(dev.NewStream(cuda.Label("decode")))
}

func check[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	dev, mod, s := open()
	saxpy := check(mod.Kernel("saxpy"))

	xs, ys := []float32{1, 2, 3}, []float32{10, 20, 30}
	x, y := cuda.Upload(s, xs), cuda.Upload(s, ys)
	s.Launch(saxpy, cuda.Grid1D(len(xs), 256), cuda.Value(int32(len(xs))), cuda.Value(float32(2)), x.In(), y.InOut())
	err := y.Download(context.Background(), s, ys)

	fmt.Println(ys, err, dev.Close())
	// Output: [12 24 36] <nil> <nil>
}

// A graph's arguments are fixed, so each replay gets its new values through a buffer.
func ExampleDevice_Capture() {
	dev, mod, s := open()
	ctx, saxpy := context.Background(), check(mod.Kernel("saxpy"))
	x, total := cuda.AllocOn[float32](s, 3), cuda.Upload(s, make([]float32, 3))

	step := check(dev.Capture(ctx, func(s *cuda.Stream) error {
		for range 10 {
			s.Launch(saxpy, cuda.Grid1D(3, 32), cuda.Value(int32(3)), cuda.Value(float32(1)), x.In(), total.InOut())
		}
		return nil
	}, cuda.Label("step")))

	got := make([]float32, 3)
	for _, values := range [][]float32{{1, 2, 3}, {100, 200, 300}} {
		x.Upload(s, values)
		s.Replay(step)
		err := total.Download(ctx, s, got)
		fmt.Println(got, err)
	}
	fmt.Println(step.Close(), dev.Close())
	// Output:
	// [10 20 30] <nil>
	// [1010 2020 3030] <nil>
	// <nil> <nil>
}

func ExampleResultOK() {
	_, _, s := open()
	ctx := context.Background()
	small, huge := cuda.Upload(s, []byte{7}), cuda.AllocOn[byte](s, 1<<40)

	got := make([]byte, 1)
	err := small.Download(ctx, s, got)
	var oom *cuda.OutOfMemoryError
	fmt.Println("news of other work:", errors.As(err, &oom))
	fmt.Println("my result is good:", cuda.ResultOK(err), got[0])

	// The failure has been delivered, but it still marks the buffer.
	fmt.Println("and this one:", cuda.ResultOK(check(huge.Slice(0, 1)).Download(ctx, s, got)))
	// Output:
	// news of other work: true
	// my result is good: true 7
	// and this one: false
}

func ExamplePoisonedError() {
	dev, mod, s := open()
	s.Launch(check(mod.Kernel("store")), cuda.Grid1D(1, 1), cuda.Value(uint64(16)))

	<-dev.Poisoned() // nobody has to sync
	var dead *cuda.PoisonedError
	if errors.As(dev.Err(), &dead) && dead.Likely {
		fmt.Println(dead.Err)
		fmt.Println(dead.Suspects[0].Name, "on", dead.Suspects[0].Stream)
	}
	// Output:
	// illegal address (CUDA_ERROR_ILLEGAL_ADDRESS, 700)
	// store on decode
}

func ExampleOpen() {
	dev, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoGPU) {
		fmt.Println("falling back to the CPU:", err)
		return
	}
	fmt.Println(check(dev, err).Name(), dev.Close())
}
