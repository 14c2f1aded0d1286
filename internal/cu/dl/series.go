package dl

// Short is one call of a series: a C function of up to two arguments that returns an int.
type Short struct {
	fn     uintptr
	args   [2]uintptr
	Result int32
}

// Set prepares the call.
func (s *Short) Set(fn, a, b uintptr) { s.fn, s.args[0], s.args[1], s.Result = fn, a, b, 0 }

// Series gives room on the heap for the calls of CallSeries, of which there are at most five.
func (f *Frame) Series(n int) []Short { return f.series[:n] }
