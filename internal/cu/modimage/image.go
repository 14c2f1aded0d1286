// Package modimage checks a module image before the driver sees it. The driver
// takes no length and answers most mistakes with one code, so the bounds and
// the reasons have to come from here.
package modimage

// MaxSize is the largest image accepted, in bytes.
const MaxSize = 1 << 30

// Kind is an image's format.
type Kind int

// The formats. Only the first three are read here.
const (
	PTX Kind = iota + 1
	Cubin
	Fatbin
	TileIR
	Other // binary, and no known mistake: a newer driver may load it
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
	// Contents, for a fatbin, is what its entries have between them. See For.
	Contents

	entries map[string]Contents // a fatbin's, by target, which is "" for an unknown kind
}

// Contents is what a module defines and needs.
type Contents struct {
	// Kernels and Globals are complete only if Listed: compression hides them,
	// and so does PTX that cannot be followed.
	Kernels []Kernel
	Globals []Global
	Listed  bool
	// MayPrint is false only if no kernel can call printf.
	MayPrint bool
	// Triton is true for PTX that looks like Triton's.
	Triton bool
	// Unlinked gives, for each kernel of a relocatable cubin that needs a symbol
	// from elsewhere, one such symbol.
	Unlinked map[string]string
}

// printSymbol is what a kernel's printf is compiled to.
const printSymbol = "vprintf"

// Kernel is an entry point.
type Kernel struct {
	Name   string
	Params []Param
}

// Param is a kernel parameter's place in the argument buffer.
type Param struct {
	Offset, Size int
	// Align is set only by PTX, and only if it is over 16. The offsets from there
	// on are then nominal: the real ones depend on the architecture.
	Align int
	Type  Type
}

// Type is what PTX declares a parameter to be.
type Type uint8

// The types.
const (
	// Bits says nothing. Structs have it, as does all of machine code, and some compilers give it to every parameter.
	Bits Type = iota
	// Integer is also the type of a pointer, and of what only a library takes for a float, such as __half.
	Integer
	Float
)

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
	Unrecognized       // some other kind of file
)

// Error is a refused image. Detail says what was found, without a remedy.
type Error struct {
	Cause  Cause
	Detail string
}

func (e *Error) Error() string { return e.Detail }
