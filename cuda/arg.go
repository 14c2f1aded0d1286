package cuda

import (
	"reflect"
	"unsafe"

	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

const (
	wordBytes = 8
	// usualUses is how many uses of a piece of work fit on the stack.
	usualUses = 11
)

// Arg is an argument of a kernel, or something else that a piece of work uses. It
// comes from [Value], from [Check], from a buffer's In, Out, InOut or Shared, from
// [Indirect], or from [Handle.Use].
type Arg struct {
	// Four fields and four words are the most that the compiler keeps in registers.
	region *region
	other  *otherArg
	word   uint64 // The word is a small value, or the size of a buffer's elements.
	role
}

type role struct {
	access   access // access is 0 unless the Arg is a buffer.
	indirect bool
	kind     argKind
	size     uint8 // So many bytes of word are the value.
}

// argKind is 0 for a buffer, and for a Value that is not one number.
type argKind uint8

const (
	anInteger argKind = iota + 1
	aFloat
	aCheck
)

func kindOf[T any]() argKind {
	switch kind := reflect.TypeFor[T]().Kind(); {
	case kind == reflect.Float32 || kind == reflect.Float64:
		return aFloat
	case kind >= reflect.Bool && kind <= reflect.Uintptr:
		return anInteger
	}
	return 0
}

// clashes reports whether the PTX says that a parameter is the other kind of number.
func (k argKind) clashes(t modimage.Type) bool {
	return k == anInteger && t == modimage.Float || k == aFloat && t == modimage.Integer
}

// otherArg is the rare kinds of Arg, kept apart so that the usual ones are cheap.
type otherArg struct {
	size      int // If it is above 0, this is the head of a largeValue with that many bytes.
	handle    *Handle
	agreement *Agreement
	err       error
}

// largeValue keeps its bytes in place. Behind a pointer they would move to the heap.
type largeValue[T any] struct {
	head  otherArg
	value T
}

// Value passes a copy of v to a kernel. T is any type of fixed size with no Go
// pointers in it, and must be as large as the parameter: a C int takes an int32. Where
// the PTX tells a float from an integer, the wrong kind is refused. Up to 8 bytes never allocate.
// More usually do not, unless the Arg is stored or returned.
func Value[T any](v T) Arg {
	// This must stay small enough to be inlined, which puts the room on the caller's stack.
	var room *largeValue[T]
	if unsafe.Sizeof(v) > wordBytes {
		room = &largeValue[T]{}
	}
	return valueIn(room, v)
}

func valueIn[T any](room *largeValue[T], v T) Arg {
	if err := raw.Check[T](); err != nil {
		return Arg{other: &otherArg{err: &MisuseError{Reason: err.Error()}}}
	}
	if room == nil {
		return Arg{word: raw.Word(v), role: role{kind: kindOf[T](), size: uint8(raw.Size[T]())}}
	}
	room.head.size = copy(raw.BytesOf(&room.value), raw.BytesOf(&v))
	return Arg{other: &room.head}
}

func bufferArg(r *region, a access) Arg { return Arg{region: r, role: role{access: a}} }

func argOf[T any](r *region, a access) Arg {
	return Arg{region: r, word: uint64(raw.Size[T]()), role: role{access: a}}
}

// Indirect names a buffer that a kernel reaches through a stored address or as a
// module's global. It is held, ordered and marked like an argument, but takes no
// parameter.
func Indirect(buffer Arg) Arg {
	if buffer.access == 0 && (buffer.other == nil || buffer.other.handle == nil) {
		return Arg{other: &otherArg{err: misuse("Indirect needs a buffer's In, Out or InOut")}}
	}
	buffer.indirect = true
	return buffer
}

// writesBytes reports whether the argument has some bytes that the work may write.
func (a Arg) writesBytes() bool {
	return (a.access == overwrites || a.access == updates || a.access == shares) && a.region.valid() && a.region.bytes > 0
}

// value gives the bytes of a Value, or nil.
func (a *Arg) value() []byte {
	if a.other == nil {
		return raw.BytesOf(&a.word)[:a.size]
	}
	return raw.Behind(a.other, a.other.size)
}

// appendUse adds what a uses, even if it fails check, so that an output is marked.
func (a *Arg) appendUse(uses []stream.Use, d *device) []stream.Use {
	if a.access != 0 {
		return append(uses, a.region.use(a.access))
	}
	if a.other != nil && a.other.handle != nil && a.other.handle.check(d) == nil { // Any other is left to check, which can name it.
		return append(uses, stream.Hold(a.other.handle.releaser.resource))
	}
	return uses
}

// check finds what is wrong with the argument for work on device d.
func (a *Arg) check(d *device) error {
	switch {
	case a.access != 0:
		return a.region.check()
	case a.other != nil && a.other.handle != nil:
		return a.other.handle.check(d)
	case a.other != nil:
		return a.other.err
	case a.size == 0 && a.kind != aCheck:
		return misuse("it is the zero Arg")
	}
	return nil
}

// named gives the uses of work that has no parameters, and the first mistake.
func (s *Stream) named(uses []stream.Use, args []Arg) (_ []stream.Use, mistake error) {
	d := s.device()
	for i := range args {
		a := &args[i]
		uses = a.appendUse(uses, d)
		err := a.check(d)
		if err == nil && len(a.value()) > 0 {
			err = misuse("it is a Value, which only a kernel takes")
		}
		if a.kind == aCheck {
			err = misuse("it is a Check, which only a kernel takes")
		}
		if err != nil && mistake == nil {
			mistake = argumentError(i, err)
		}
	}
	return uses, mistake
}

func argumentError(index int, err error) error { return report.Errorf("argument %d: %w", index+1, err) }
