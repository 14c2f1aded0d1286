package ptx

import (
	"bytes"
	"encoding/binary"
)

// A cubin may have the PTX that it was compiled from behind it, where the driver does not look: the
// text, its length in 8 little-endian bytes, and this mark. Users store such cubins, so a new layout
// needs a new mark.
const attachedMark = "gpusink PTX, v1\n"

// Attach puts a cubin's PTX behind it.
func Attach(cubin, text []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(append(cubin, text...), uint64(len(text))), attachedMark...)
}

// Attached gives the PTX behind a cubin, if there is any.
func Attached(cubin []byte) (text []byte, found bool) {
	rest, marked := bytes.CutSuffix(cubin, []byte(attachedMark))
	end := len(rest) - 8
	if !marked || end < 0 || binary.LittleEndian.Uint64(rest[end:]) > uint64(end) {
		return nil, false
	}
	return rest[end-int(binary.LittleEndian.Uint64(rest[end:])) : end], true
}
