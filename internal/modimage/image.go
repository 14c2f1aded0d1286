// Package modimage checks a module image before the driver sees it. The driver
// takes no length and answers most mistakes with one code, so the bounds and
// the reasons have to come from here.
package modimage

// MaxSize is the largest image accepted, in bytes.
const MaxSize = 1 << 30

// Kind is an image's format.
type Kind int

// The formats that the driver loads.
const (
	PTX Kind = iota + 1
	Cubin
	Fatbin
)

// Image is a checked module image.
type Image struct {
	Kind Kind
	// Bytes is a private copy to give the driver, aligned to 8. PTX keeps its
	// line numbers and has one final NUL. It is plain ASCII, unless its code is not.
	Bytes []byte
	// PTXVersion is the ISA version as 10*major + minor; 0 with no PTX.
	PTXVersion int
	// Targets names the code inside: "sm_90a" for machine code, "compute_75" for PTX.
	Targets []string
	// Kernels and Globals are complete only if Listed: a compressed fatbin hides
	// them, and so does PTX that cannot be followed.
	Kernels []Kernel
	Globals []Global
	Listed  bool
}

// Kernel is an entry point.
type Kernel struct {
	Name   string
	Params []Param
}

// Param is a kernel parameter's place in the argument buffer. From PTX, the
// offsets at and after a parameter aligned to more than 16 are nominal: the
// real ones depend on the architecture.
type Param struct{ Offset, Size int }

// Global is a variable in global or constant memory.
type Global struct {
	Name string
	Size int64
}

// Cause is why an image was refused.
type Cause int

// The causes.
const (
	Empty        Cause = iota + 1
	UTF16              // text in UTF-16 or UTF-32
	Source             // CUDA C, not PTX
	LFSPointer         // a Git LFS pointer
	Truncated          // a cubin or fatbin that ends early or points outside itself
	TooLarge           // over MaxSize
	Unrecognized       // none of the three formats
)

// Error is a refused image. Detail says what was found, without a remedy.
type Error struct {
	Cause  Cause
	Detail string
}

func (e *Error) Error() string { return e.Detail }
