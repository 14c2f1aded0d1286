// Package samples holds small modules made by real compilers, for tests. The
// slices are shared: copy one before changing it.
package samples

import _ "embed" // for the variables below

// MangledScale is the symbol of the C++ kernel mangled_scale.
const MangledScale = "_Z13mangled_scaleifPf"

// These are src/kernels.cu, built by scripts/build-samples with CUDA 13.0, so
// they need a driver for CUDA 13. Each defines:
//
//	saxpy(int n, float a, const float *x, float *y)
//	mangled_scale(int n, float a, float *x) // as MangledScale
//	affine(struct { double scale; float shift; int count; }, float *x)
//	read_table(int *out)
//	int table[4] = {10, 20, 30, 40}
var (
	// PTX is ISA 9.0, for compute_75.
	//go:embed data/kernels.ptx
	PTX []byte

	// CubinSM75 is machine code for sm_75.
	//go:embed data/kernels_sm75.cubin
	CubinSM75 []byte

	// CubinSM90 is machine code for sm_90.
	//go:embed data/kernels_sm90.cubin
	CubinSM90 []byte

	// Fatbin has sm_90 code and compute_75 PTX.
	//go:embed data/kernels.fatbin
	Fatbin []byte

	// CompressedFatbin is Fatbin with both entries compressed.
	//go:embed data/kernels_compressed.fatbin
	CompressedFatbin []byte
)

// These are Triton 3.6's output, for sm_90a, for the kernel in src/triton_add.py:
//
//	add(const float *x, const float *y, float *o, int n, void *, void *)
//
// Launch 128 threads for each 1024 elements. Triton adds the last two
// parameters, for scratch space that this kernel does not use: pass 0.
var (
	// TritonPTX is ISA 8.7.
	//go:embed data/triton_add.ptx
	TritonPTX []byte

	// TritonCubin has the ELF ABI of CUDA 12.
	//go:embed data/triton_add.cubin
	TritonCubin []byte
)
