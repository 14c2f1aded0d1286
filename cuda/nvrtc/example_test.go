package nvrtc_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpusink/gpusink/cuda/nvrtc"
)

// a100 describes a device that need not be here. A *cuda.Device serves as it is.
type a100 struct{}

func (a100) ComputeCapability() (major, minor int) { return 8, 0 }
func (a100) DriverVersion() (major, minor int)     { return 13, 0 }

func ExampleCompile() {
	image, err := nvrtc.Compile(context.Background(), a100{}, nvrtc.Program{
		Name: "scale.cu",
		Source: `#include "real.h"
extern "C" __global__ void scale(real *x) { x[threadIdx.x] *= FACTOR; }`,
		Options: []string{"-DFACTOR=2"},
		Headers: map[string]string{"real.h": "typedef float real;"},
	})
	var missing *nvrtc.LibraryError
	switch {
	case errors.As(err, &missing):
		fmt.Println("no NVRTC here: load precompiled PTX instead")
	case err != nil:
		fmt.Println(err)
	default:
		fmt.Println(len(image), "bytes for dev.LoadModule")
	}
}

func ExampleCompileError() {
	_, err := nvrtc.Compile(context.Background(), a100{}, nvrtc.Program{Name: "scale.cu"})
	var failed *nvrtc.CompileError
	if errors.As(err, &failed) {
		fmt.Printf("%s: %s\n", failed.Name, failed.Log)
	}
	// Output: scale.cu: the source is empty
}
