package modimage

import (
	"debug/elf"
	"slices"
)

const (
	relocationSize           = 16
	relocationWithAddendSize = 24
)

// findUnlinked follows a relocatable cubin's references back from each symbol that
// it lacks to the kernels that need it. In a linked cubin, the driver supplies those.
func (c *cubin) findUnlinked() *Error {
	if elf.Type(le.Uint16(c.data[16:])) != elf.ET_REL {
		return nil
	}
	needs := map[uint32]string{}   // a missing symbol, by section
	users := map[uint32][]uint32{} // the sections that refer to each section
	var found []uint32
	need := func(section uint32, symbol string) {
		if _, known := needs[section]; !known {
			needs[section], found = symbol, append(found, section)
		}
	}
	for _, s := range c.sections {
		size := relocationSize
		if s.kind == elf.SHT_RELA { //nolint:misspell // it is the name in ELF
			size = relocationWithAddendSize
		} else if s.kind != elf.SHT_REL {
			continue
		}
		if refusal := c.spend(len(s.data)); refusal != nil {
			return refusal
		}
		for entry := range slices.Chunk(s.data, size) {
			if len(entry) < size || uint64(le.Uint32(entry[12:])) >= uint64(len(c.symbols)) {
				continue
			}
			switch target := c.symbols[le.Uint32(entry[12:])]; {
			case target.home != elf.SHN_UNDEF:
				users[uint32(target.home)] = append(users[uint32(target.home)], s.info)
			case !target.weak && target.name != "":
				need(s.info, target.name)
			}
		}
	}
	for i := 0; i < len(found); i++ {
		for _, user := range users[found[i]] {
			need(user, needs[found[i]])
		}
	}
	for _, s := range c.symbols {
		if missing, unlinked := needs[uint32(s.home)]; unlinked && s.kernel {
			if c.img.Unlinked == nil {
				c.img.Unlinked = map[string]string{}
			}
			c.img.Unlinked[s.name] = missing
		}
	}
	return nil
}
