package coredump

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/modimage"
)

const (
	symbolIsKernel = 0x10           // in st_other
	kindAttributes = elf.SHT_LOPROC // .nv.info, whose info is the section with its kernel's code
)

// A module is a cubin in which the code that was loaded has its addresses on the device.
type module struct {
	*elfFile
	headers []byte
}

type symbol struct {
	name          string
	nameAt        uint32
	home          elf.SectionIndex
	address, size uint64
	homeAddress   uint64 // homeAddress is where the first function of its section starts.
}

func openModule(in *input, s section) (*module, bool) {
	f, err := openELF(in, s.offset, s.size, elf.ET_NONE)
	if err != nil || s.compressed {
		return nil, false
	}
	headers, err := f.contents(section{offset: f.table, size: uint64(f.count) * sectionHeaderSize}, maxPiece)
	return &module{f, headers}, err == nil
}

// section is empty if there is none with that index.
func (m *module) section(index uint32) section {
	if index >= m.count {
		return section{}
	}
	return parseSection(index, m.headers[index*sectionHeaderSize:])
}

func (m *module) find(match func(section) bool) (section, bool) {
	for i := range m.count {
		if s := m.section(i); match(s) {
			return s, true
		}
	}
	return section{}, false
}

// locate fills in the spots that are in this module.
func (m *module) locate(spots []*spot) {
	table, _ := m.find(func(s section) bool { return s.kind == elf.SHT_SYMTAB })
	m.match(table, spots)
	names := m.section(table.link)
	for _, at := range spots {
		if !at.found {
			continue
		}
		for _, s := range []*symbol{&at.kernel, &at.function} {
			if s.address != 0 {
				s.name = m.text(names, uint64(s.nameAt), maxText)
			}
		}
		if at.wantsLine {
			m.findLine(at)
			at.isLoad = m.isLoad(at)
		} else if at.kernel.address != 0 {
			at.layout, at.hasLayout = m.layout(at.kernel)
		}
	}
}

// match gives each spot the kernel that it is in, and the smallest other function.
func (m *module) match(table section, spots []*spot) {
	if table.entrySize < elf.Sym64Size || table.entrySize > table.size {
		return
	}
	data, err := m.contents(table, maxPiece)
	if err != nil {
		return
	}
	functions := func(visit func(s symbol, kernel bool) bool) {
		for r := range slices.Chunk(record(data), int(table.entrySize)) {
			if len(r) < elf.Sym64Size || elf.ST_TYPE(r[4]) != elf.STT_FUNC {
				continue
			}
			s := symbol{nameAt: r.u32(0), home: elf.SectionIndex(r.u16(6)), address: r.u64(8), size: r.u64(16)}
			if !visit(s, r[5]&symbolIsKernel != 0) {
				return
			}
		}
	}
	starts := map[elf.SectionIndex]uint64{}
	for s := range functions {
		if start, seen := starts[s.home]; s.home < elf.SHN_LORESERVE && (!seen || s.address < start) {
			starts[s.home] = s.address
		}
	}
	for s, kernel := range functions {
		// Code that was never loaded stays at 0, and a jump to near nil must not be taken for it.
		start, seen := starts[s.home]
		if s.homeAddress = start; s.address == 0 || seen && start == 0 {
			continue
		}
		for _, at := range spots {
			if at.address < s.address || at.address-s.address >= s.size {
				continue
			}
			if at.found = true; kernel {
				at.kernel = s
			} else if at.function.address == 0 || s.size < at.function.size {
				at.function = s
			}
		}
	}
}

// isLoad knows the loads from generic, global and local memory, as they are encoded from sm_70 on.
func (m *module) isLoad(at *spot) bool {
	const instructionSize, opcodeBits = 16, 0x1ff
	owner := cmp.Or(at.kernel, at.function)
	code, offset := m.section(uint32(owner.home)), at.address-owner.homeAddress
	if offset%instructionSize != 0 || offset >= code.size || m.holds(code.offset, code.size) != nil {
		return false
	}
	code.offset, code.size = code.offset+offset, 2
	instruction, err := m.contents(code, code.size)
	return err == nil && slices.Contains([]uint16{0x180, 0x181, 0x183}, record(instruction).u16(0)&opcodeBits)
}

func (m *module) layout(kernel symbol) ([]Param, bool) {
	s, found := m.find(func(s section) bool { return s.kind == kindAttributes && s.info == uint32(kernel.home) })
	if !found || kernel.home == elf.SHN_UNDEF || kernel.home >= elf.SHN_LORESERVE {
		return nil, false
	}
	info, err := m.contents(s, maxTable)
	if params, ok := modimage.ReadParams(info); ok && err == nil {
		return params, true
	}
	return nil, false
}

func (m *module) findLine(at *spot) {
	names, err := m.contents(m.section(m.names), maxPiece)
	if err != nil || len(names) == 0 {
		return
	}
	// With no such section the table is empty.
	s, _ := m.find(func(s section) bool {
		return uint64(s.name) < uint64(len(names)) && bytes.HasPrefix(names[s.name:], []byte(".debug_line\x00"))
	})
	if table, err := m.contents(s, maxPiece); err == nil {
		at.source, at.inlinedAt, at.noLineInfo = lookUpLine(table, at.address)
	}
}
