//go:build !(linux && amd64)

package dl

import "unsafe"

// Call is Frame.Call for a function that is given no Go memory.
func Call(fn uintptr, args ...uintptr) int32 {
	// The rest of the result's register is garbage.
	return int32(CallWith(fn, unsafe.Slice(unescaped(unsafe.SliceData(args)), len(args))))
}

// unescaped lets a caller's arguments stay on its stack. The callee copies them and keeps no
// pointer, which the compiler cannot see. The stack must not move while p is only a number.
//
//go:nosplit
//go:norace
//go:nocheckptr
func unescaped(p *uintptr) *uintptr {
	hidden := uintptr(unsafe.Pointer(p))
	return *(**uintptr)(unsafe.Pointer(&hidden))
}

// CallSeries makes each of the calls, whatever their results.
func CallSeries(calls []Short) {
	for i := range calls {
		calls[i].Result = int32(CallWith(calls[i].fn, calls[i].args[:]))
	}
}

// CallPair makes the first call, and the second unless its function is zero or the first
// gives a result other than zero.
func CallPair(p *Pair) (first, second int32) {
	if first = int32(CallWith(p[PairFirst], p[PairFirst+1:PairSecond])); first == 0 && p[PairSecond] != 0 {
		second = int32(CallWith(p[PairSecond], p[PairSecond+1:PairSecond+3]))
	}
	return first, second
}
