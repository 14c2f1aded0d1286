// Package kernels holds the kernels of the demo and the tests: as PTX for a
// real GPU, and as Go functions for the simulated one.
package kernels

import _ "embed" // for PTX

// PTX is kernels.cu, compiled. It has no final NUL.
//
//go:embed kernels.ptx
var PTX []byte

// Affine is the first argument of the kernel "affine": y = A*x + B + C.
type Affine struct {
	A float32
	B float64
	C int32
}
