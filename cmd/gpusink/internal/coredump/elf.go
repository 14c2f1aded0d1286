package coredump

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	headerSize        = 64
	sectionHeaderSize = 64
)

// A record is one entry of a table. Entries grow with the driver's version, so a field
// past the end reads as zero.
type record []byte

func (r record) u16(at int) uint16 {
	if at+2 > len(r) {
		return 0
	}
	return binary.LittleEndian.Uint16(r[at:])
}

func (r record) u32(at int) uint32 {
	if at+4 > len(r) {
		return 0
	}
	return binary.LittleEndian.Uint32(r[at:])
}

func (r record) u64(at int) uint64 {
	if at+8 > len(r) {
		return 0
	}
	return binary.LittleEndian.Uint64(r[at:])
}

func (r record) dim(at int) Dim { return Dim{r.u32(at), r.u32(at + 4), r.u32(at + 8)} }

// An input is the file, shared by the dump and the modules within it.
type input struct {
	r      io.ReaderAt
	budget uint64 // how many more bytes may be read
	err    error  // the first failure of r, which is no fault of the dump
}

func newInput(r io.ReaderAt, size int64) *input {
	// Sections can overlap, so a small file must not get the whole budget.
	return &input{r: r, budget: uint64(min(size, maxRead/64) * 64)}
}

// An elfFile is the dump or one of its modules. Package debug/elf would hold every
// section's header in memory, and unpack whatever says that it is compressed.
type elfFile struct {
	in          *input
	start, size uint64 // its place in the input
	table       uint64 // where the section table starts; all of it lies within size
	count       uint32
	names       uint32 // the section that has the sections' names
}

type section struct {
	index, name, link, info uint32
	kind                    elf.SectionType
	compressed              bool
	offset, size, entrySize uint64
}

func parseSection(index uint32, r record) section {
	return section{
		index: index, name: r.u32(0), kind: elf.SectionType(r.u32(4)), link: r.u32(40), info: r.u32(44),
		compressed: elf.SectionFlag(r.u64(8))&elf.SHF_COMPRESSED != 0,
		offset:     r.u64(24), size: r.u64(32), entrySize: r.u64(56),
	}
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the dump is damaged: "+format, args...)
}

func tooLarge(format string, args ...any) error {
	return fmt.Errorf("the dump is past the reader's limits: "+format, args...)
}

// openELF checks the header and the section table's place. Its errors speak of a dump,
// since those of a module are not shown.
func openELF(in *input, start, size uint64, want elf.Type) (*elfFile, error) {
	f := &elfFile{in: in, start: start, size: size}
	header := make(record, min(size, headerSize))
	if err := f.fill(header, 0); err != nil {
		return nil, err
	}
	if err := identify(header, want); err != nil {
		return nil, err
	}
	f.table, f.names = header.u64(40), uint32(header.u16(62))
	if f.table < headerSize || header.u16(58) != sectionHeaderSize {
		return nil, damaged("its header gives no section table")
	}
	// Numbers too large for the header are kept in the first section's.
	first := make(record, sectionHeaderSize)
	if err := f.fill(first, f.table); err != nil {
		return nil, err
	}
	count := uint64(header.u16(60))
	if count == 0 {
		count = first.u64(32)
	}
	if f.names == uint32(elf.SHN_XINDEX) {
		f.names = first.u32(40)
	}
	if count > maxSections {
		return nil, tooLarge("it has %d sections, and the limit is %d", count, maxSections)
	}
	f.count = uint32(count)
	return f, f.holds(f.table, count*sectionHeaderSize)
}

// identify says what a file is, if not what is wanted. ET_NONE takes any file for a GPU.
func identify(header record, want elf.Type) error {
	kind, machine := elf.Type(header.u16(16)), elf.Machine(header.u16(18))
	what := ""
	switch text := string(header); {
	case text == "":
		what = "it is empty"
	case strings.HasPrefix(text, gzipMagic):
		what = "it is compressed with gzip twice, so unpack it first"
	case !strings.HasPrefix(text, elf.ELFMAG) && !strings.HasPrefix(elf.ELFMAG, text):
		what = "it is not an ELF file"
		if !strings.ContainsFunc(text, func(r rune) bool { return r < '\t' || r > '\r' && r < ' ' }) {
			what = "it is text"
		}
	case len(header) < headerSize:
		return errors.New("the dump is cut short: it ends within its header")
	case machine != elf.EM_CUDA && kind == elf.ET_CORE:
		what = "it is a CPU core dump, or one of another maker's GPU"
	case machine != elf.EM_CUDA:
		what = "it is a program, a library or an object file"
	case want != elf.ET_NONE && kind != want:
		what = "it is a cubin"
	case elf.Class(header[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(header[elf.EI_DATA]) != elf.ELFDATA2LSB:
		what = "it is not 64-bit and little-endian"
	default:
		return nil
	}
	return errors.New("not a GPU core dump: " + what)
}

func (f *elfFile) holds(offset, size uint64) error {
	if offset > f.size || size > f.size-offset {
		return fmt.Errorf("the dump is cut short: it has %d bytes, but refers to %d from byte %d", f.size, size, offset)
	}
	return nil
}

func (f *elfFile) fill(p []byte, offset uint64) error {
	if err := f.holds(offset, uint64(len(p))); err != nil || len(p) == 0 {
		return err
	}
	if f.in.err == nil {
		if _, err := io.ReadFull(io.NewSectionReader(f.in.r, int64(f.start+offset), int64(len(p))), p); err != nil {
			f.in.err = fmt.Errorf("read the dump at byte %d: %w", f.start+offset, err)
		}
	}
	return f.in.err
}

// eachSection visits the section table without holding it.
func (f *elfFile) eachSection(visit func(section) error) error {
	const batch = 1024
	buffer := make([]byte, min(f.count, batch)*sectionHeaderSize)
	for index := uint32(0); index < f.count; {
		headers := buffer[:min(f.count-index, batch)*sectionHeaderSize]
		if err := f.fill(headers, f.table+uint64(index)*sectionHeaderSize); err != nil {
			return err
		}
		for header := range slices.Chunk(headers, sectionHeaderSize) {
			if err := visit(parseSection(index, header)); err != nil {
				return err
			}
			index++
		}
	}
	return nil
}

// contents reads a section of at most limit bytes, and pays for it from the budget.
func (f *elfFile) contents(s section, limit uint64) ([]byte, error) {
	if err := f.holds(s.offset, s.size); err != nil {
		return nil, err
	}
	switch {
	case s.compressed:
		return nil, tooLarge("section %d is compressed", s.index)
	case s.size > limit:
		return nil, tooLarge("section %d has %d bytes, and the limit is %d", s.index, s.size, limit)
	case s.size > f.in.budget:
		return nil, tooLarge("its tables are too large together, or overlap")
	}
	f.in.budget -= s.size
	data := make([]byte, s.size)
	return data, f.fill(data, s.offset)
}

// text reads one string of a string table. It is empty if there is none of at most limit bytes.
func (f *elfFile) text(table section, at, limit uint64) string {
	if at >= table.size || f.holds(table.offset, table.size) != nil {
		return ""
	}
	table.offset, table.size = table.offset+at, min(table.size-at, limit)
	data, err := f.contents(table, limit)
	text, _, ended := bytes.Cut(data, []byte{0})
	if err != nil || !ended {
		return ""
	}
	return string(text)
}
