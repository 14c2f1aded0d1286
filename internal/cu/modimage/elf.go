package modimage

import (
	"bytes"
	"debug/elf"
	"strings"
)

const (
	elfMagic = elf.ELFMAG

	elfHeaderSize     = 64
	sectionHeaderSize = 64
	segmentHeaderSize = 56

	// In relocatable cubins and those for sm_100 on, memory that takes no room
	// in the file has these section types in place of SHT_NOBITS.
	sectionGlobal         = elf.SHT_LOPROC + 0x07
	sectionLocal          = elf.SHT_LOPROC + 0x09
	sectionShared         = elf.SHT_LOPROC + 0x0a
	sectionReservedShared = elf.SHT_LOPROC + 0x15
)

type section struct {
	name string
	kind elf.SectionType
	link uint32
	info uint32
	data []byte
}

// An elfFile is a cubin whose tables, sections and segments lie within it.
// Package debug/elf is not used to read it: that does not check these bounds,
// and is not hardened against hostile files.
type elfFile struct {
	data     []byte
	sections []section
	// budget is how many more bytes may be read. Names and sections can overlap,
	// so without it a small file could take quadratic time.
	budget int64
}

func openELF(data []byte) (*elfFile, *Error) {
	if refusal := checkIdentity(data); refusal != nil {
		return nil, refusal
	}
	f := &elfFile{data: data, budget: 8 * int64(len(data))}
	if refusal := f.readSections(); refusal != nil {
		return nil, refusal
	}
	if refusal := f.checkSegments(); refusal != nil {
		return nil, refusal
	}
	return f, nil
}

// lacksLastZero reports whether data is a cubin whose last table is one byte short.
// Tools that take a cubin for a C string drop that byte, which is the top of a
// small number and so always zero.
func lacksLastZero(data []byte) bool {
	if !hasPrefix(data, elfMagic) || len(data) < elfHeaderSize {
		return false
	}
	sections := uint64(le.Uint16(data[60:]))
	if first, ok := span(data, le.Uint64(data[40:]), sectionHeaderSize); ok && sections == 0 {
		sections = le.Uint64(first[32:])
	}
	sectionsEnd := le.Uint64(data[40:]) + sections*sectionHeaderSize
	segmentsEnd := le.Uint64(data[32:]) + uint64(le.Uint16(data[56:]))*segmentHeaderSize
	return max(sectionsEnd, segmentsEnd) == uint64(len(data))+1
}

func checkIdentity(data []byte) *Error {
	const machineEnd = 20
	if len(data) >= machineEnd {
		if machine := elf.Machine(le.Uint16(data[18:])); machine != elf.EM_CUDA {
			what := "program or library"
			if elf.Type(le.Uint16(data[16:])) == elf.ET_REL {
				what = "object file"
			}
			owner := "a host"
			if machine == elf.EM_AMDGPU {
				owner = "an AMD GPU"
			}
			return refuse(Unrecognized, "the image is %s %s (ELF for %s), not a cubin", owner, what, strings.TrimPrefix(machine.String(), "EM_"))
		}
		if elf.Class(data[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(data[elf.EI_DATA]) != elf.ELFDATA2LSB {
			return refuse(Unrecognized, "the cubin is not 64-bit and little-endian")
		}
	}
	if len(data) < elfHeaderSize {
		return refuse(Truncated, "the cubin ends after %d bytes, within its header", len(data))
	}
	return nil
}

// table returns count entries of a header table.
func (f *elfFile) table(what string, offset, count uint64, entrySize, want uint16) ([]byte, *Error) {
	if count == 0 {
		return nil, nil
	}
	if entrySize != want {
		return nil, refuse(Truncated, "the cubin's %s has entries of %d bytes, not %d", what, entrySize, want)
	}
	table, ok := span(f.data, offset, min(count, MaxSize)*uint64(want))
	if !ok {
		return nil, refuse(Truncated, "the cubin ends after %d bytes, but its %s has %d entries from byte %d", len(f.data), what, count, offset)
	}
	return table, nil
}

func (f *elfFile) readSections() *Error {
	offset, entrySize := le.Uint64(f.data[40:]), le.Uint16(f.data[58:])
	count, namesIndex := uint64(le.Uint16(f.data[60:])), uint32(le.Uint16(f.data[62:]))
	// Numbers too large for the file's header are kept in the first section's.
	first, refusal := f.table("section table", offset, max(count, 1), entrySize, sectionHeaderSize)
	if refusal != nil {
		return refusal
	}
	if count == 0 {
		count = le.Uint64(first[32:])
	}
	if namesIndex == uint32(elf.SHN_XINDEX) {
		namesIndex = le.Uint32(first[40:])
	}
	table, refusal := f.table("section table", offset, count, entrySize, sectionHeaderSize)
	if refusal != nil {
		return refusal
	}
	if uint64(namesIndex) >= count {
		return refuse(Truncated, "the cubin has %d sections, but keeps their names in section %d", count, namesIndex)
	}

	f.sections = make([]section, count)
	for i := range f.sections {
		header := table[i*sectionHeaderSize:]
		s := section{kind: elf.SectionType(le.Uint32(header[4:])), link: le.Uint32(header[40:]), info: le.Uint32(header[44:])}
		if uint64(s.link) >= count {
			return refuse(Truncated, "the cubin has %d sections, but section %d links to section %d", count, i, s.link)
		}
		switch s.kind {
		case elf.SHT_NULL, elf.SHT_NOBITS, sectionGlobal, sectionLocal, sectionShared, sectionReservedShared:
		default:
			start, size := le.Uint64(header[24:]), le.Uint64(header[32:])
			var ok bool
			if s.data, ok = span(f.data, start, size); !ok {
				return refuse(Truncated, "the cubin ends after %d bytes, but section %d takes %d from byte %d", len(f.data), i, size, start)
			}
		}
		f.sections[i] = s
	}
	for i := range f.sections {
		if f.sections[i].name, refusal = f.name(namesIndex, le.Uint32(table[i*sectionHeaderSize:])); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (f *elfFile) checkSegments() *Error {
	table, refusal := f.table("segment table", le.Uint64(f.data[32:]), uint64(le.Uint16(f.data[56:])), le.Uint16(f.data[54:]), segmentHeaderSize)
	if refusal != nil {
		return refusal
	}
	for i := range len(table) / segmentHeaderSize {
		header := table[i*segmentHeaderSize:]
		start, size := le.Uint64(header[8:]), le.Uint64(header[32:])
		if _, ok := span(f.data, start, size); !ok && size != 0 {
			return refuse(Truncated, "the cubin ends after %d bytes, but segment %d takes %d from byte %d", len(f.data), i, size, start)
		}
	}
	return nil
}

// name reads a string from the string table in the given section.
func (f *elfFile) name(table, offset uint32) (string, *Error) {
	names := f.sections[table].data
	name, _, ended := bytes.Cut(names[min(uint64(offset), uint64(len(names))):], []byte{0})
	if !ended {
		return "", refuse(Truncated, "a name in the cubin runs past the end of its string table, section %d", table)
	}
	if refusal := f.spend(len(name)); refusal != nil {
		return "", refusal
	}
	return string(name), nil
}

func (f *elfFile) spend(n int) *Error {
	if f.budget -= int64(n); f.budget < 0 {
		return refuse(Unrecognized, "the cubin is damaged: its names or sections overlap many times over")
	}
	return nil
}
