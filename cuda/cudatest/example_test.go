package cudatest_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"testing"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

// exampleT stands in for the *testing.T that an example does not have.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                           {}
func (*exampleT) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
func (t *exampleT) Cleanup(fn func())               { t.cleanups = append(t.cleanups, fn) }

func (t *exampleT) end() {
	for _, fn := range slices.Backward(t.cleanups) {
		fn()
	}
}

func Example() {
	t, ctx := new(exampleT), context.Background()
	defer t.end()

	r := cudatest.New(t, cudatest.Config{
		Options: []cuda.DeviceOption{cuda.NoBlame()}, // keeps line numbers out of the output
		Kernels: map[string]func(*cudatest.Launch){
			"answer": func(l *cudatest.Launch) { cudatest.Slice[int32](l, 0, 1)[0] = 42 },
		},
	})
	mod, err := r.Device.LoadModule(ctx, cudatest.Declare(map[string][]int{"answer": {8}}))
	if err != nil {
		log.Fatal(err)
	}
	answer, err := mod.Kernel("answer")
	if err != nil {
		log.Fatal(err)
	}
	s, err := r.Device.NewStream(cuda.Label("main"))
	if err != nil {
		log.Fatal(err)
	}
	out, got := cuda.AllocOn[int32](s, 1, cuda.Label("out")), make([]int32, 1)

	r.Inject(cudatest.Fault{Op: cudatest.OpLaunch, Nth: 1})
	for range 2 {
		s.Launch(answer, cuda.Grid1D(1, 1), out.Out())
		err := out.Download(ctx, s, got)
		fmt.Println(cuda.ResultOK(err), got)
	}
	fmt.Println(mod.Close(), s.Close()) // but not out

	// Output:
	// false [0]
	// true [42]
	// <nil> <nil>
	// cudatest: leaked: buffer "out" (4 bytes)
}
