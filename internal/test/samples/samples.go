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

	// LZ4Fatbin has only the PTX, compressed as it was by default before CUDA 13.
	//go:embed data/kernels_lz4.fatbin
	LZ4Fatbin []byte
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

// These are src/by_arch.cu and src/aligned.cu, whose kernels depend on the architecture.
var (
	// ByArchFatbin has sm_80 code with only_old(int *) and put_word(int *, int), and
	// sm_90 code with only_new(int *) and put_word(long long *, long long).
	//go:embed data/by_arch.fatbin
	ByArchFatbin []byte

	// AlignedPTX is ISA 7.0. Its pick(int *out, struct { int v[16]; } w, int add)
	// stores w.v[15] + add, and w is aligned to 64.
	//go:embed data/aligned.ptx
	AlignedPTX []byte

	// AlignedFatbin has that kernel for sm_80 and sm_90.
	//go:embed data/aligned.fatbin
	AlignedFatbin []byte
)

// These are src/print.cu. say(int n) prints "the kernel says n" on a line, and
// quiet(int *out) stores 1.
var (
	// PrintPTX is ISA 7.0.
	//go:embed data/print.ptx
	PrintPTX []byte

	// PrintCubin is machine code for sm_90.
	//go:embed data/print_sm90.cubin
	PrintCubin []byte

	// RelocatablePrintCubin was built with -rdc=true, so say is not linked to printf.
	//go:embed data/print_rdc_sm90.cubin
	RelocatablePrintCubin []byte
)

// UnlinkedCubin is src/unlinked.cu, built for sm_80 with -rdc=true. Its kernel
// indirect reaches a function of another file, and its kernel alone does not.
//
//go:embed data/unlinked_sm80.cubin
var UnlinkedCubin []byte

// These are src/guarded.cu, whose kernels have planted bugs.
var (
	// GuardedSource marks the line of each bug.
	//go:embed src/guarded.cu
	GuardedSource string

	// GuardedPTX is ISA 7.8, for compute_80, with line information.
	//go:embed data/guarded.ptx
	GuardedPTX []byte
)

// TeamPTX is src/team.cu, for compute_90:
//
//	grid_ring(int *numbers, int *out)
//	cluster_ring(int *out)
//
//go:embed data/team.ptx
var TeamPTX []byte

// These are src/together.cu, whose planted bugs are in kernels with grid.sync(), clusters and wmma.
var (
	// TogetherSource marks the line of each bug.
	//go:embed src/together.cu
	TogetherSource string

	// TogetherPTX is ISA 7.8, for compute_90, with line information.
	//go:embed data/together.ptx
	TogetherPTX []byte
)
