package dumpfile

import (
	"debug/elf"
	"encoding/binary"
	"slices"
)

// module gives a cubin that has the kernel's symbol, parameters and line, and one opcode of its code.
func (f *Fault) module(entry uint64) []byte {
	const isKernel, globalLoad = 0x10, 0x981
	text := make([]byte, kernelSize)
	binary.LittleEndian.PutUint16(text[faultOffset:], globalLoad)
	w, names := newWriter(), stringTable{0}
	name := names.add(f.Kernel)
	code := w.add(".text", elf.SHT_PROGBITS, parent{}, text, 0)
	strings := w.add(".strtab", elf.SHT_STRTAB, parent{}, names, 0)
	symbols := addTable(w, ".symtab", elf.SHT_SYMTAB, parent{strings, 1}, []elf.Sym64{{}, {
		Name: name, Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC), Other: isKernel, Shndx: uint16(code), Value: entry, Size: kernelSize,
	}})
	if f.Layout != nil || len(f.Params) == 0 {
		addTable(w, ".nv.info", elf.SHT_LOPROC, parent{symbols, code}, f.attributes())
	}
	if f.Source.Line > 0 {
		w.add(".debug_line", elf.SHT_PROGBITS, parent{}, f.lineTable(entry), 0)
	}
	return w.finish(elf.ET_EXEC)
}

type paramAttribute struct {
	Format, ID      byte
	Length          uint16
	_               uint32
	Ordinal, Offset uint16
	Size            uint32
}

func (f *Fault) attributes() (all []paramAttribute) {
	const sized, largeParam, length = 4, 0x45, 12
	for i, p := range f.Layout {
		all = append(all, paramAttribute{
			Format: sized, ID: largeParam, Length: length, Ordinal: uint16(i), Offset: uint16(p.Offset), Size: uint32(p.Size),
		})
	}
	return all
}

// lineTable is a table of DWARF 2 that gives all of the kernel one line.
func (f *Fault) lineTable(entry uint64) []byte {
	const version, copyRow, advancePC, advanceLine, endSequence, setAddress = 2, 1, 2, 3, 1, 2
	header := slices.Concat(
		[]byte{1, 1, 0, 1, 4},                  // address step, is a statement, line base, line range, first special operation
		[]byte{0, 1, 1},                        // each ordinary operation's operands
		[]byte{0},                              // no directories
		[]byte(f.Source.File), make([]byte, 5), // its end, directory, time and size; no more files
	)
	program := binary.LittleEndian.AppendUint64([]byte{0, 9, setAddress}, entry)
	program = binary.AppendUvarint(append(program, advanceLine), uint64(f.Source.Line-1))
	// The operand is signed, and a further zero keeps it positive.
	program[len(program)-1] |= 0x80
	program = binary.AppendUvarint(append(program, 0, copyRow, advancePC), kernelSize)
	program = append(program, 0, 1, endSequence)
	return withLength(slices.Concat([]byte{version, 0}, withLength(header), program))
}

func withLength(data []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(data))), data...)
}
