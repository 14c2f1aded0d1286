package main

import (
	"fmt"

	"github.com/gpusink/gpusink/cuda"
)

func openBLAS(*cuda.Device) (blas, error) {
	return blas{}, fmt.Errorf("%w: examples/cublas shows how to do so on Windows", errNoBLAS)
}
