package modimage

import (
	"bytes"
	"fmt"
)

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
	return parseText(data)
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

func hasPrefix(data []byte, prefix string) bool {
	return bytes.HasPrefix(data, []byte(prefix))
}
