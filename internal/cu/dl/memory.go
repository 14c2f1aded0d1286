package dl

import (
	"bytes"
	"unsafe"
)

// Bytes views n bytes of C's memory. It keeps nothing alive.
func Bytes(addr uintptr, n int) []byte {
	if addr == 0 || n <= 0 {
		return nil
	}
	return unsafe.Slice((*byte)(pointer(addr)), n)
}

// String copies the C string at addr. It gives "" for NULL.
func String(addr uintptr) string { return cString((*byte)(pointer(addr))) }

// StringIn copies the C string that was written into b, or all of b if it has
// no end.
func StringIn(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}

// pointer converts an address that Go does not manage, which vet cannot know.
func pointer(addr uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&addr)) }
