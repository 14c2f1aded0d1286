// Package coredump reads what faulted from a GPU core dump of the CUDA driver.
//
// It trusts nothing in the file, and keeps only the tables and symbols that it needs:
// never a device's memory, and no section that is compressed. The limits on its time and
// memory are constants in this file.
package coredump

import (
	"io"

	"github.com/gpusink/gpusink/internal/cu/modimage"
)

const (
	// maxSections allows for a dozen full GPUs: each live thread has up to four sections.
	// Their table passes through a small buffer.
	maxSections = 16 << 20
	// maxTables is how many of those sections may be of a kind that is read.
	maxTables = 256 << 10
	// maxRead is all that is read apart from the section table.
	maxRead = 512 << 20
	// maxPiece is the largest section of a module that is read. Two are held at a time.
	maxPiece = 64 << 20
	// maxTable is the largest table of devices, grids, blocks, warps or threads.
	maxTable = 4 << 20
	// maxText is the longest name, and the most bytes of parameters.
	maxText = 64 << 10
	// maxRows is how many rows of one function's line table inlined code can refer to.
	maxRows = 1 << 20
	// maxListed is the most running launches in a Dump, and the most faults: half of
	// them for live warps, and half for warps that had ended.
	maxListed = 32
)

// A Dump is what a core dump establishes.
type Dump struct {
	// Faults has one entry for each launch, exception and instruction. Those that a live
	// warp answers for come first. A dump that was taken on request has none.
	Faults []Fault
	// Unlisted counts the faulting warps that Faults had no room for. They may be of any launch.
	Unlisted int
	// Running has the first few launches that were on the devices, guilty or not.
	Running []*Launch
}

// A Fault is an exception at one instruction. What the dump does not establish is nil or zero.
type Fault struct {
	Exception Exception
	Device    Device
	// Kernel is the symbol of the kernel that was launched.
	Kernel string
	// Function is the symbol of the device function that has the instruction, if that
	// is not the kernel itself.
	Function string
	// Offset is the instruction's place in Function, or else in Kernel, in bytes.
	Offset *uint64

	// Source is the instruction's line: for inlined code, the innermost.
	Source Source
	// InlinedAt is, for inlined code, the outermost line that led to it.
	InlinedAt Source
	// NoLineInfo says that Source is missing because the code was compiled without it.
	NoLineInfo bool

	// Launch is nil if the warp had ended, as after a store that is its last act.
	// A running launch of the same kernel need not be the guilty one then.
	// It is also nil if the hardware tied the exception to no warp.
	Launch *Launch
	// Doubtful says that Launch, Block and Warp are only probable. A warp does not wait for
	// a store, so it may have ended, and left its slot and its fault to another.
	Doubtful bool
	// Block, Warp and Thread are those of the first warp that faulted. Warp counts
	// within the block. Most exceptions are known only by their warp.
	Block  *Dim
	Warp   *int
	Thread *Dim
	// Warps counts the live warps that faulted so.
	Warps int
}

// A Launch is a grid that was on a device.
type Launch struct {
	Device Device
	// Kernel is the kernel's symbol, or empty if no module has it.
	Kernel      string
	Grid, Block Dim
	// Params has the parameters as they were passed, with any padding between them.
	// It is nil if the dump lacks them, and empty if the kernel takes none.
	Params []byte
	// Layout places each parameter within Params. It is nil if the module does not say.
	Layout []Param
}

// A Param is a parameter's offset and size.
type Param = modimage.Param

// A Device is a GPU, as the process that faulted knew it.
type Device struct {
	Ordinal int
	Name    string
}

// A Dim is a size or an index in three dimensions.
type Dim struct{ X, Y, Z uint32 }

// A Source is a line of a source file, whose path is as the compiler saw it.
type Source struct {
	File string
	Line int
}

// Read reads a dump of size bytes, which may be compressed with gzip. Its error says why the file is no whole dump.
// A module that is damaged or past the limits only leaves names or lines unknown.
func Read(r io.ReaderAt, size int64) (*Dump, error) {
	t, err := open(r, max(size, 0))
	if err != nil {
		return nil, err
	}
	found, err := findFaults(t)
	if err != nil {
		return nil, err
	}
	dump := found.name(t)
	if t.in.err != nil {
		return nil, t.in.err
	}
	return dump, nil
}

func open(r io.ReaderAt, size int64) (*tree, error) {
	file := &elfFile{in: newInput(r, size), size: uint64(size)}
	magic := make([]byte, min(int(size), len(gzipMagic)))
	if err := file.fill(magic, 0); err != nil {
		return nil, err
	}
	if string(magic) == gzipMagic {
		return openPacked(r, size)
	}
	return openTree(file.in, file.size)
}
