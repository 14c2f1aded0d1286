package modimage

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

var le = binary.LittleEndian

const tileMagic = "\x7fTileIR\x00"

// Parse checks data and describes it. It neither changes nor keeps data, and
// takes time in proportion to its length. Any error is an *Error.
func Parse(data []byte) (*Image, error) {
	img, refusal := parse(data)
	if refusal != nil {
		return nil, refusal
	}
	return img, nil
}

func parse(data []byte) (*Image, *Error) {
	if len(data) > MaxSize {
		return nil, refuse(TooLarge, "the image is %d bytes, over the limit of %d", len(data), MaxSize)
	}
	var describe func([]byte) (*Image, *Error)
	switch {
	case startsLike(data, elfMagic):
		describe = describeCubin
	case startsLike(data, fatbinMagic):
		describe = describeFatbin
	case hasPrefix(data, tileMagic):
		return opaque(TileIR, data), nil
	default:
		return parseText(data)
	}
	// Checking the copy means that the driver gets the very bytes that passed.
	private := append(alignedBuffer(len(data)+1), data...)
	if lacksLastZero(private) {
		private = append(private, 0)
	}
	img, refusal := describe(private)
	if refusal != nil {
		return nil, refusal
	}
	img.Bytes = private
	return img, nil
}

// opaque is an image that only the driver can read. Zeros follow its bytes, so
// that a driver which takes it for text finds an end.
func opaque(kind Kind, data []byte) *Image {
	return &Image{Kind: kind, Bytes: append(alignedBuffer(len(data)+1), data...), Contents: Contents{MayPrint: true}}
}

func refuse(cause Cause, format string, args ...any) *Error {
	return &Error{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

// alignedBuffer returns an empty slice with room for n bytes on an 8-byte
// boundary, where Go's allocator puts any block whose size is a multiple of 8.
func alignedBuffer(n int) []byte {
	return make([]byte, 0, roundUp(n, 8))
}

func roundUp(n, multiple int) int {
	return (n + multiple - 1) / multiple * multiple
}

// span returns size bytes of data from offset, if they are all there.
func span(data []byte, offset, size uint64) ([]byte, bool) {
	if length := uint64(len(data)); offset > length || size > length-offset {
		return nil, false
	}
	return data[offset : offset+size], true
}

// startsLike reports whether data starts with magic, or is cut off within it.
func startsLike(data []byte, magic string) bool {
	return len(data) > 0 && hasPrefix(data, magic[:min(len(magic), len(data))])
}

func hasPrefix(data []byte, prefix string) bool {
	return bytes.HasPrefix(data, []byte(prefix))
}
