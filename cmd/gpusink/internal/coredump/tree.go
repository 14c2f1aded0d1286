package coredump

import "debug/elf"

// The kinds of section that are read, from the toolkit's cudacoredump.h.
const (
	kindModule   = elf.SHT_LOUSER + 7 // with its addresses relocated
	kindDevices  = elf.SHT_LOUSER + 9
	kindContexts = elf.SHT_LOUSER + 10
	kindSMs      = elf.SHT_LOUSER + 11
	kindGrids    = elf.SHT_LOUSER + 12
	kindBlocks   = elf.SHT_LOUSER + 13
	kindWarps    = elf.SHT_LOUSER + 14
	kindThreads  = elf.SHT_LOUSER + 15
	kindModules  = elf.SHT_LOUSER + 16
	kindParams   = elf.SHT_LOUSER + 18
)

// Where the fields are in each table's entries, and the size of the oldest driver's entry.
const (
	deviceName, deviceOrdinal         = 0, 24
	deviceInstructionSize, deviceSize = 64, 72

	gridID, gridEntry, gridDim, gridBlockDim, gridSize = 0, 24, 72, 84, 104

	// Before driver 555 an SM has no exception.
	smException, smHasPC, smPC, smSize = 8, 12, 16, 8

	blockGrid, blockIndex, blockSize = 0, 8, 24

	warpPC, warpActive, warpTrapped, warpHasPC, warpSize = 0, 16, 20, 24, 32

	threadPC, threadLane, threadIndex, threadException, threadSize = 0, 16, 20, 32, 48
)

// A tree is the dump's sections. Each hangs from one entry of another, which it names
// by its link and info, so a walk from the devices meets each at most once.
type tree struct {
	*elfFile
	devices, strings section
	children         map[branch]section
	modules          []section
	// parents gives the header of each table of contexts or modules, to find a module's device.
	parents map[uint32]section
}

type branch struct {
	kind          elf.SectionType
	parent, entry uint32
}

func openTree(in *input, size uint64) (*tree, error) {
	f, err := openELF(in, 0, size, elf.ET_CORE)
	if err != nil {
		return nil, err
	}
	t := &tree{elfFile: f, children: map[branch]section{}, parents: map[uint32]section{}}
	if err := f.eachSection(t.add); err != nil {
		return nil, err
	}
	if t.devices.size == 0 {
		return nil, damaged("it lists no device")
	}
	return t, nil
}

func (t *tree) add(s section) error {
	if s.size == 0 {
		return nil
	}
	switch s.kind {
	case kindDevices:
		t.devices = s
	case elf.SHT_STRTAB:
		if s.index != t.names {
			t.strings = s
		}
	case kindModule:
		t.modules = append(t.modules, s)
	case kindContexts, kindModules:
		t.parents[s.index] = s
	case kindSMs, kindGrids, kindBlocks, kindWarps, kindThreads, kindParams:
		at := branch{s.kind, s.link, s.info}
		if other, taken := t.children[at]; taken {
			return damaged("sections %d and %d describe the same thing", other.index, s.index)
		}
		t.children[at] = s
	default:
		return nil
	}
	if len(t.modules)+len(t.parents)+len(t.children) > maxTables {
		return tooLarge("it has more than %d tables and modules", maxTables)
	}
	return t.holds(s.offset, s.size)
}

// An entry is a record, and its place for finding the sections that hang from it.
type entry struct {
	record
	section, index uint32
}

// child is the section of a kind that hangs from e. It is empty if there is none.
func (t *tree) child(e entry, kind elf.SectionType) section {
	return t.children[branch{kind, e.section, e.index}]
}

// each visits a table's entries, which have at least the given size.
func (t *tree) each(s section, least uint64, visit func(entry) error) error {
	if s.size == 0 {
		return nil
	}
	if s.entrySize < least || s.size%s.entrySize != 0 {
		return damaged("section %d has %d bytes in entries of %d", s.index, s.size, s.entrySize)
	}
	data, err := t.contents(s, maxTable)
	for i := uint32(0); err == nil && len(data) > 0; i++ {
		err, data = visit(entry{data[:s.entrySize], s.index, i}), data[s.entrySize:]
	}
	return err
}

// deviceOf gives the index of a module's device.
func (t *tree) deviceOf(module section) uint32 {
	return t.parents[t.parents[module.link].link].info
}
