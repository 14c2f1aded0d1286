package dl

// Pair is two calls of C functions that return an int: the first function and its eleven
// arguments, then the second and its two, and then room for a result. It must be on the heap.
type Pair = [16]uintptr

// The places in a Pair.
const (
	PairFirst  = 0
	PairSecond = 12
)
