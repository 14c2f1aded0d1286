//go:build amd64 || arm64

package dl

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/ebitengine/purego"
)

// isLoaded reports whether a library in the process has this soname. RTLD_NOLOAD
// cannot tell: it still opens each file on the search path, and waits on a pipe.
func isLoaded(name string) bool {
	iterate := lookup(purego.RTLD_DEFAULT, "dl_iterate_phdr")
	callback, err := hasSoname()
	if iterate == 0 || err != nil {
		return false
	}
	f := NewFrame()
	defer f.Release()
	return f.Call(iterate, callback, f.CString(name)) != 0
}

var hasSoname = sync.OnceValues(func() (uintptr, error) {
	return NewCallback(func(object, _, name uintptr) uintptr {
		if soname(object) == String(name) {
			return 1
		}
		return 0
	})
})

// soname reads the name that a loaded object gives itself, from its dl_phdr_info.
func soname(object uintptr) string {
	const dynamicSegment, segmentSize = 2, 56 // PT_DYNAMIC
	const stringsTag, sonameTag = 5, 14       // DT_STRTAB, DT_SONAME
	info := Bytes(object, 26)
	base, count := word(info), int(binary.NativeEndian.Uint16(info[24:]))
	var table, offset uintptr
	for segment := range slices.Chunk(Bytes(word(info[16:]), count*segmentSize), segmentSize) {
		if binary.NativeEndian.Uint32(segment) != dynamicSegment {
			continue
		}
		for at := base + word(segment[16:]); word(Bytes(at, 8)) != 0; at += 16 {
			switch entry := Bytes(at, 16); word(entry) {
			case stringsTag:
				table = word(entry[8:])
			case sonameTag:
				offset = word(entry[8:])
			}
		}
	}
	if table == 0 || offset == 0 {
		return ""
	}
	if table < base { // only glibc relocates it, and only where it can write
		table += base
	}
	return String(table + offset)
}
