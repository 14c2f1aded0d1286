package modimage

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"
)

// NVIDIA does not document these. The tests hold them against nvcc's and
// Triton's output.
const (
	// ABI version 7 keeps the architecture in the low byte of e_flags, and
	// version 8 (CUDA 13, and sm_100 on before that) in the next.
	secondABI          = 8
	firstABIExactFlag  = 0x800
	secondABIExactFlag = 0x8

	symbolIsKernel = 0x10           // in st_other
	symbolVariable = elf.STT_LOPROC // in place of STT_OBJECT, in a relocatable cubin

	formatSized = 4 // an attribute's two-byte value is the length of what follows

	attributeParam      = 0x17 // in .nv.info
	attributeLargeParam = 0x45 // the same, once the parameters pass 4 KiB
	attributeExact      = 0x09 // in .nv.compat: the "a" of sm_90a, from CUDA 13
)

// describeCubin checks a cubin and lists what it defines. It leaves Bytes unset.
func describeCubin(data []byte) (*Image, *Error) {
	f, refusal := openELF(data)
	if refusal != nil {
		return nil, refusal
	}
	c := cubin{elfFile: f, byName: make(map[string][]byte), img: Image{Kind: Cubin}}
	for _, s := range f.sections {
		c.byName[s.name] = s.data
	}
	c.img.Targets = []string{c.target()}
	if i := slices.IndexFunc(f.sections, func(s section) bool { return s.kind == elf.SHT_SYMTAB }); i >= 0 {
		c.img.Listed = true
		if refusal := c.readSymbols(f.sections[i]); refusal != nil {
			return nil, refusal
		}
		if refusal := c.findUnlinked(); refusal != nil {
			return nil, refusal
		}
	} else {
		c.img.MayPrint = true
	}
	if !c.img.Listed {
		c.img.Kernels, c.img.Globals = nil, nil
	}
	addTypes(c.img.Kernels, data)
	return &c.img, nil
}

type cubin struct {
	*elfFile
	byName  map[string][]byte // each section's contents
	symbols []elfSymbol
	img     Image
}

type elfSymbol struct {
	name         string
	home         elf.SectionIndex
	weak, kernel bool
}

func (c *cubin) target() string {
	flags := le.Uint32(c.data[48:])
	arch, exact := flags&0xff, flags&firstABIExactFlag != 0
	if c.data[elf.EI_ABIVERSION] >= secondABI {
		arch, exact = flags>>8&0xff, flags&secondABIExactFlag != 0
	}
	eachAttribute(c.byName[".nv.compat"], func(id byte, value []byte) {
		exact = exact || id == attributeExact && len(value) > 0 && value[0] != 0
	})
	if exact {
		return fmt.Sprintf("sm_%da", arch)
	}
	return fmt.Sprintf("sm_%d", arch)
}

func (c *cubin) readSymbols(table section) *Error {
	if len(table.data)%elf.Sym64Size != 0 {
		return refuse(Truncated, "the cubin's symbol table ends within a symbol")
	}
	for symbol := range slices.Chunk(table.data, elf.Sym64Size) {
		name, refusal := c.name(table.link, le.Uint32(symbol))
		if refusal != nil {
			return refusal
		}
		kind, home := elf.ST_TYPE(symbol[4]), elf.SectionIndex(le.Uint16(symbol[6:]))
		kernel := kind == elf.STT_FUNC && symbol[5]&symbolIsKernel != 0
		c.symbols = append(c.symbols, elfSymbol{name: name, home: home, weak: elf.ST_BIND(symbol[4]) == elf.STB_WEAK, kernel: kernel})
		c.img.MayPrint = c.img.MayPrint || name == printSymbol
		switch {
		case home == elf.SHN_UNDEF:
		case home >= elf.SHN_LORESERVE:
			// Either way, the symbol's section is not given here.
			c.img.Listed = c.img.Listed && home != elf.SHN_XINDEX && home != elf.SHN_COMMON
		case int(home) >= len(c.sections):
			return refuse(Truncated, "the cubin has %d sections, but a symbol is in section %d", len(c.sections), int(home))
		case kernel:
			if refusal := c.addKernel(name); refusal != nil {
				return refusal
			}
		case (kind == elf.STT_OBJECT || kind == symbolVariable) && holdsGlobals(c.sections[home].name):
			size := int64(le.Uint64(symbol[16:]))
			c.img.Listed = c.img.Listed && size >= 0
			c.img.Globals = append(c.img.Globals, Global{Name: name, Size: size})
		}
	}
	return nil
}

// holdsGlobals leaves out the other constant banks, which are the compiler's.
func holdsGlobals(section string) bool {
	return strings.HasPrefix(section, ".nv.global") || section == ".nv.constant3"
}

func (c *cubin) addKernel(name string) *Error {
	info, found := c.byName[".nv.info."+name]
	if refusal := c.spend(len(info)); refusal != nil {
		return refusal
	}
	params, ok := ReadParams(info)
	c.img.Listed = c.img.Listed && found && ok
	c.img.Kernels = append(c.img.Kernels, Kernel{Name: name, Params: params})
	return nil
}

// ReadParams returns a kernel's parameters in order, if its .nv.info section makes sense.
func ReadParams(info []byte) (params []Param, ok bool) {
	byOrdinal := make(map[int]Param)
	whole := eachAttribute(info, func(id byte, value []byte) {
		if id != attributeParam && id != attributeLargeParam || len(value) < 12 {
			return
		}
		size := le.Uint32(value[8:]) & 0xffff
		if id == attributeParam {
			size = le.Uint32(value[8:]) >> 18
		}
		byOrdinal[int(le.Uint16(value[4:]))] = Param{Offset: int(le.Uint16(value[6:])), Size: int(size)}
	})
	end := 0
	for i := range len(byOrdinal) {
		param := byOrdinal[i]
		if param.Size == 0 || param.Offset < end {
			return nil, false
		}
		params, end = append(params, param), param.Offset+param.Size
	}
	return params, whole
}

// eachAttribute visits a section's records, and reports whether all were whole.
func eachAttribute(records []byte, visit func(id byte, value []byte)) bool {
	for len(records) >= 4 {
		value, length := records[2:4], 4
		if records[0] == formatSized {
			if length += int(le.Uint16(value)); length > len(records) {
				return false
			}
			value = records[4:length]
		}
		visit(records[1], value)
		records = records[length:]
	}
	return len(records) == 0
}
