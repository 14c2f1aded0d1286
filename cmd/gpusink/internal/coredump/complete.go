package coredump

import (
	"bytes"
	"debug/elf"
)

// Complete reports whether prefix, the bytes that have come through a pipe so far, holds
// a whole dump. The header says where the section table is, and the driver writes that
// last, so a call costs little until then. Bytes that are no dump are never complete.
func Complete(prefix []byte) bool {
	f, err := openELF(&input{r: bytes.NewReader(prefix)}, 0, uint64(len(prefix)), elf.ET_CORE)
	// The format would also allow a section behind the table.
	return err == nil && f.count > 0 && f.eachSection(func(s section) error {
		if s.kind == elf.SHT_NULL || s.kind == elf.SHT_NOBITS {
			return nil
		}
		return f.holds(s.offset, s.size)
	}) == nil
}
