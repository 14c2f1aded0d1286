package dl

import "unsafe"

// cgocall is how cgo and purego enter C. Go has undertaken to keep it, for purego's sake.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, arg unsafe.Pointer) int32

// These are the addresses of the assembly that makes the calls.
var callEntry, pairEntry, seriesEntry uintptr

// Call is Frame.Call for a function that is given no Go memory.
func Call(fn uintptr, args ...uintptr) int32 {
	// This may be on the stack, since the assembly has read it all before C can call back into Go.
	var call struct {
		fn   uintptr
		args [MaxArgs]uintptr
	}
	call.fn = fn
	copy(call.args[:len(args)], args)
	return cgocall(callEntry, unsafe.Pointer(&call))
}

// CallSeries makes each of the calls, whatever their results. It enters C once.
func CallSeries(calls []Short) {
	series := struct {
		first *Short
		count int
	}{&calls[0], len(calls)}
	cgocall(seriesEntry, unsafe.Pointer(&series))
}

// CallPair makes the first call, and the second unless its function is zero or the first
// gives a result other than zero. It enters C once, which takes most of the time of a short call.
func CallPair(p *Pair) (first, second int32) {
	first = cgocall(pairEntry, unsafe.Pointer(p))
	return first, int32(p[len(p)-1])
}
