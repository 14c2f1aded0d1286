package dumpfile

import (
	"debug/elf"
	"encoding/binary"
)

const headerSize, sectionHeaderSize = 64, 64

// A writer makes an ELF file with its section table last, as the driver does.
type writer struct {
	body     []byte
	sections []elf.Section64
	names    stringTable
}

// A parent is the entry of another section that a section belongs to.
type parent struct{ section, entry int }

type stringTable []byte

func (t *stringTable) add(text string) uint32 {
	at := len(*t)
	*t = append(append(*t, text...), 0)
	return uint32(at)
}

func newWriter() *writer {
	return &writer{sections: make([]elf.Section64, 1), names: stringTable("\x00.shstrtab\x00")}
}

// add returns the new section's index.
func (w *writer) add(name string, kind elf.SectionType, of parent, data []byte, entrySize int) int {
	w.sections = append(w.sections, elf.Section64{
		Name: w.names.add(name), Type: uint32(kind), Link: uint32(of.section), Info: uint32(of.entry),
		Off: uint64(headerSize + len(w.body)), Size: uint64(len(data)), Entsize: uint64(entrySize),
	})
	w.body = append(w.body, data...)
	return len(w.sections) - 1
}

func addTable[T any](w *writer, name string, kind elf.SectionType, of parent, entries []T) int {
	return w.add(name, kind, of, encode(nil, entries), binary.Size(new(T)))
}

func (w *writer) finish(kind elf.Type) []byte {
	names := w.add("", elf.SHT_STRTAB, parent{}, w.names, 0)
	w.sections[names].Name = 1
	header := elf.Header64{
		Type: uint16(kind), Machine: uint16(elf.EM_CUDA), Version: uint32(elf.EV_CURRENT), Ehsize: headerSize,
		Shoff: uint64(headerSize + len(w.body)), Shentsize: sectionHeaderSize, Shnum: uint16(len(w.sections)), Shstrndx: uint16(names),
	}
	copy(header.Ident[:], append([]byte(elf.ELFMAG), byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)))
	return encode(append(encode(nil, header), w.body...), w.sections)
}

func encode[T any](to []byte, value T) []byte {
	to, _ = binary.Append(to, binary.LittleEndian, value) // it fails only for a type with no fixed size
	return to
}
