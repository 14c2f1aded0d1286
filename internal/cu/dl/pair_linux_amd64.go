package dl

import "unsafe"

// cgocall is how cgo and purego enter C. Go has undertaken to keep it, for purego's sake.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, arg unsafe.Pointer) int32

// pairEntry is the address of the assembly that makes both calls.
var pairEntry uintptr

// CallPair makes the first call, and the second unless its function is zero or the first
// gives a result other than zero. It enters C once, which takes most of the time of a short call.
func CallPair(p *Pair) (first, second int32) {
	first = cgocall(pairEntry, unsafe.Pointer(p))
	return first, int32(p[len(p)-1])
}
