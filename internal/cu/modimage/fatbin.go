package modimage

import (
	"bytes"
	"fmt"
	"slices"
)

// NVIDIA does not document an entry's layout. The tests hold it against nvcc's output.
const (
	fatbinMagic      = "\x50\xed\x55\xba"
	fatbinHeaderSize = 16
	entryHeaderSize  = 48 // the part that every version has

	entryPTX   = 1
	entryCubin = 2
	entryLTO   = 8

	entryLZ4        = 0x2000
	entryZstd       = 0x8000
	entryCompressed = 0x1000 | entryLZ4 | 0x4000 | entryZstd // one bit for each method
	entryExact      = 0x100000                               // sm_90a
	entryFamily     = 0x200000                               // sm_100f
)

// A fatbinEntry is the code for one target.
type fatbinEntry struct {
	kind       uint16
	arch       uint32
	flags      uint64
	ptxVersion int
	compressed bool
	payload    []byte

	packedSize, unpackedSize uint64
}

// describeFatbin checks a fatbin and lists what its entries define between
// them. It leaves Bytes unset.
func describeFatbin(data []byte) (*Image, *Error) {
	if len(data) < fatbinHeaderSize {
		return nil, refuse(Truncated, "the fatbin ends after %d bytes, within its header", len(data))
	}
	start, size := uint64(le.Uint16(data[6:])), le.Uint64(data[8:])
	if start < fatbinHeaderSize {
		return nil, refuse(Truncated, "the fatbin's header gives its own length as only %d bytes", start)
	}
	entries, ok := span(data, start, size)
	if !ok {
		return nil, refuse(Truncated, "the fatbin ends after %d bytes, but its entries take %d from byte %d", len(data), size, start)
	}
	if len(entries) == 0 {
		return nil, refuse(Empty, "the fatbin has no entries")
	}

	all := union{img: Image{Kind: Fatbin, entries: map[string]Contents{}}, kernels: map[string][]Param{}, globals: map[string]int64{}}
	for n := 1; len(entries) > 0; n++ {
		var entry fatbinEntry
		if entry, entries, ok = cutEntry(entries); !ok {
			return nil, refuse(Truncated, "entry %d of the fatbin does not lie within it", n)
		}
		inner, refusal := entry.describe()
		if refusal != nil {
			return nil, refuse(refusal.Cause, "entry %d of the fatbin: %s", n, refusal.Detail)
		}
		all.add(entry.target(), inner.Contents)
		all.img.PTXVersion = max(all.img.PTXVersion, entry.ptxVersion)
	}
	if all.conflict {
		all.img.Listed, all.img.Kernels, all.img.Globals = false, nil, nil
	}
	return &all.img, nil
}

func cutEntry(data []byte) (entry fatbinEntry, rest []byte, ok bool) {
	if len(data) < entryHeaderSize {
		return entry, nil, false
	}
	start, size, packedSize := uint64(le.Uint32(data[4:])), le.Uint64(data[8:]), uint64(le.Uint32(data[16:]))
	payload, ok := span(data, start, size)
	if !ok || start < entryHeaderSize || packedSize > size {
		return entry, nil, false
	}
	// The source file's name, if it was kept.
	if _, ok := span(data, uint64(le.Uint32(data[32:])), uint64(le.Uint32(data[36:]))); !ok {
		return entry, nil, false
	}
	entry = fatbinEntry{kind: le.Uint16(data), arch: le.Uint32(data[28:]), flags: le.Uint64(data[40:]), payload: payload, packedSize: packedSize}
	if start >= entryHeaderSize+16 {
		entry.unpackedSize = le.Uint64(data[56:])
	}
	entry.compressed = entry.flags&entryCompressed != 0 || packedSize != 0
	if entry.kind == entryPTX {
		entry.ptxVersion = 10*int(le.Uint16(data[26:])) + int(le.Uint16(data[24:]))
	}
	return entry, data[start+size:], true
}

// target returns "" for a kind of entry that is not known.
func (e fatbinEntry) target() string {
	suffix := ""
	switch {
	case e.flags&entryExact != 0:
		suffix = "a"
	case e.flags&entryFamily != 0:
		suffix = "f"
	}
	switch e.kind {
	case entryPTX:
		return fmt.Sprintf("compute_%d%s", e.arch, suffix)
	case entryCubin:
		return fmt.Sprintf("sm_%d%s", e.arch, suffix)
	case entryLTO:
		return fmt.Sprintf("lto_%d%s", e.arch, suffix)
	}
	return ""
}

// describe lists nothing if the entry's contents are hidden.
func (e fatbinEntry) describe() (*Image, *Error) {
	switch {
	case e.compressed:
	case e.kind == entryCubin && !startsLike(e.payload, elfMagic):
		return nil, refuse(Unrecognized, "it is marked as a cubin, but is not one")
	case e.kind == entryCubin:
		return describeCubin(e.payload)
	case e.kind == entryPTX:
		text, _, _ := bytes.Cut(e.payload, []byte{0})
		return describePTX(normalize(text)), nil
	}
	return &Image{Contents: Contents{MayPrint: true}}, nil
}

// A union gathers a fatbin's entries. If they disagree on a size, they have no
// listing between them.
type union struct {
	img      Image
	kernels  map[string][]Param
	globals  map[string]int64
	conflict bool
}

func (u *union) add(target string, inner Contents) {
	u.img.MayPrint = u.img.MayPrint || inner.MayPrint
	if _, seen := u.img.entries[target]; seen {
		u.img.entries[target] = Contents{} // nothing says which of the two the driver takes
	} else if u.img.entries[target] = inner; target != "" {
		u.img.Targets = append(u.img.Targets, target)
	}
	if inner.Listed {
		u.addListing(inner)
	}
}

func (u *union) addListing(inner Contents) {
	u.img.Listed = true
	for _, kernel := range inner.Kernels {
		if params, seen := u.kernels[kernel.Name]; !seen {
			u.kernels[kernel.Name] = kernel.Params
			u.img.Kernels = append(u.img.Kernels, kernel)
		} else if !slices.EqualFunc(params, kernel.Params, func(a, b Param) bool { return a.Size == b.Size }) {
			u.conflict = true
		}
	}
	for _, global := range inner.Globals {
		if size, seen := u.globals[global.Name]; !seen {
			u.globals[global.Name] = global.Size
			u.img.Globals = append(u.img.Globals, global)
		} else if size != global.Size {
			u.conflict = true
		}
	}
}
