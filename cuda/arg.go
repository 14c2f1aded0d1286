package cuda

import (
	"unsafe"

	"github.com/gpusink/gpusink/internal/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

const (
	mediumBytes = 64
	// usualUses is how many buffers a launch names without allocating.
	usualUses = 15
)

// Arg is an argument of a kernel, or something else that a piece of work uses. It
// comes from [Value], from a buffer's In, Out or InOut, from [Indirect], or from
// [Handle.Use].
type Arg struct {
	// Four fields and four words are the most that the compiler keeps in registers.
	region *region
	other  *otherArg
	word   uint64 // a small value
	role
}

type role struct {
	access   access // 0 unless it is a buffer
	indirect bool
	size     uint8 // of the value in word
}

// otherArg is the rare kinds of Arg, kept apart so that the usual ones are cheap.
type otherArg struct {
	medium [mediumBytes]byte
	size   int // of the value in medium
	large  []byte
	handle *Handle
	err    error
}

// Value passes a copy of v to a kernel. T is any type of fixed size with no Go
// pointers in it, and must be as large as the parameter: a C int takes an int32. Up
// to 8 bytes never allocate. Up to 64 usually do not, unless the Arg is stored or returned.
func Value[T any](v T) Arg {
	// This must stay small enough to be inlined, which puts room on the caller's stack.
	var room *otherArg
	if unsafe.Sizeof(v) > wordBytes {
		room = new(otherArg)
	}
	return valueIn(room, v)
}

func valueIn[T any](room *otherArg, v T) Arg {
	bytes := raw.BytesOf(&v)
	switch err := raw.Check[T](); {
	case err != nil:
		return Arg{other: &otherArg{err: &MisuseError{Reason: err.Error()}}}
	case len(bytes) <= wordBytes:
		return Arg{word: raw.Word(v), role: role{size: uint8(len(bytes))}}
	case len(bytes) <= mediumBytes:
		room.size = copy(room.medium[:], bytes)
	default:
		room.large = append([]byte(nil), bytes...)
	}
	return Arg{other: room}
}

func bufferArg(r *region, a access) Arg { return Arg{region: r, role: role{access: a}} }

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

// value gives the bytes of a Value, or nil.
func (a *Arg) value() []byte {
	switch {
	case a.other == nil:
		return raw.BytesOf(&a.word)[:a.size]
	case a.other.size > 0:
		return a.other.medium[:a.other.size]
	}
	return a.other.large
}

// appendUse adds what a uses, even if it fails check, so that an output is marked.
func (a *Arg) appendUse(uses []stream.Use) []stream.Use {
	if a.access != 0 {
		return append(uses, a.region.use(a.access))
	}
	if a.other != nil && a.other.handle.valid() {
		return append(uses, stream.Hold(a.other.handle.lease.resource))
	}
	return uses
}

func (a *Arg) check() error {
	switch {
	case a.access != 0:
		return a.region.check()
	case a.other != nil && a.other.handle != nil:
		return a.other.handle.check()
	case a.other != nil:
		return a.other.err
	case a.size == 0:
		return misuse("it is the zero Arg")
	}
	return nil
}

// named gives the uses of work that has no parameters, and the first mistake.
func named(uses []stream.Use, args []Arg) (_ []stream.Use, mistake error) {
	for i := range args {
		a := &args[i]
		uses = a.appendUse(uses)
		err := a.check()
		if err == nil && len(a.value()) > 0 {
			err = misuse("it is a Value, which only a kernel takes")
		}
		if err != nil && mistake == nil {
			mistake = argumentError(i, err)
		}
	}
	return uses, mistake
}

func argumentError(index int, err error) error { return report.Errorf("argument %d: %w", index+1, err) }
