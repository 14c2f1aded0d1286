package dl

import (
	"math"
	"sync"
	"unsafe"
)

// The limits of one Frame.
const (
	MaxArgs = 22
	Slots   = 8
)

// Frame is the heap memory for calls into C: a stack may move while C holds an
// address, and a fresh argument slice would be an allocation. Arguments are
// integers and addresses, never floats.
//
//	f := dl.NewFrame()
//	defer f.Release()
//	status := f.Call(getCount, f.Out(0))
//	count := f.Int32(0)
type Frame struct {
	args   [MaxArgs]uintptr
	slots  [Slots]uint64    // adjacent, so they also serve as an array of words
	held   []unsafe.Pointer // what C was given, alive until Release
	series [5]Short
}

var frames = sync.Pool{New: func() any { return new(Frame) }}

// NewFrame takes a frame for use by one goroutine.
func NewFrame() *Frame { return frames.Get().(*Frame) }

// Release gives f back, and ends the life of every address that it issued.
func (f *Frame) Release() {
	for i := range f.held {
		f.held[i] = nil
	}
	f.held = f.held[:0]
	frames.Put(f)
}

// Call calls a C function that returns an int. fn must not be zero.
func (f *Frame) Call(fn uintptr, args ...uintptr) int32 { return Call(fn, args...) }

// CallWord calls a C function that returns an address or a 64-bit integer.
func (f *Frame) CallWord(fn uintptr, args ...uintptr) uintptr {
	reused := f.args[:len(args)]
	copy(reused, args)
	return CallWith(fn, reused)
}

// Address is Ref for memory that the caller knows to be on the heap, and keeps alive.
func Address[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// In stores v in slot i and gives the slot's address.
func (f *Frame) In(i int, v uint64) uintptr {
	f.slots[i] = v
	return uintptr(unsafe.Pointer(&f.slots[i]))
}

// Out clears slot i and gives its address, for C to write up to 8 bytes.
func (f *Frame) Out(i int) uintptr { return f.In(i, 0) }

// Word reads slot i as an address or a 64-bit integer.
func (f *Frame) Word(i int) uint64 { return f.slots[i] }

// Int32 reads slot i as an int. Every supported platform is little-endian.
func (f *Frame) Int32(i int) int32 { return int32(f.slots[i]) }

// Float32 reads slot i as a float.
func (f *Frame) Float32(i int) float32 { return math.Float32frombits(uint32(f.slots[i])) }

// Ref gives the address of *p, which it forces onto the heap and keeps alive
// until f is released. A T must hold no Go pointers.
func Ref[T any](f *Frame, p *T) uintptr { return f.hold(unsafe.Pointer(p)) }

// Bytes is Ref for a slice. It gives zero for nil.
func (f *Frame) Bytes(b []byte) uintptr { return f.hold(unsafe.Pointer(unsafe.SliceData(b))) }

// CString gives the address of a copy of s that ends in NUL.
func (f *Frame) CString(s string) uintptr {
	b := make([]byte, len(s)+1)
	copy(b, s)
	return f.Bytes(b)
}

func (f *Frame) hold(p unsafe.Pointer) uintptr {
	f.held = append(f.held, p)
	return uintptr(p)
}

// NewCallback makes a C function of up to four integer arguments that runs fn.
// A process can make only some two thousand and none is ever freed, so make one
// and pass it tokens. A panic in fn on a thread of C's kills the process.
func NewCallback[F func(a, b, c uintptr) uintptr | func(a, b, c, d uintptr) uintptr](fn F) (uintptr, error) {
	return newCallback(fn)
}
