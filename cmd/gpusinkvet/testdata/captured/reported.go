package captured

import (
	"io"
	"runtime"
	rt "runtime"
	"unsafe"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
)

var (
	q    *finalizer.Queue
	none finalizer.Options
)

type memory struct{ addr uintptr }

func (m *memory) release(int) error { return nil }

type shared struct{}

func (s *shared) drop(int) error { return nil }

type buffer struct {
	memory
	*shared
	name   [8]byte
	host   []byte
	handle *cuda.Handle
}

func (b *buffer) Close() error     { return nil }
func (b *buffer) free(int) error   { return nil }
func (b buffer) byValue(int) error { return nil }

func closures(b *buffer) {
	finalizer.Attach(q, b, 0, func(int) error { return b.Close() }, none)     // want `release function refers to its owner through b,`
	finalizer.SetFinalizer(q, b, func(*buffer) { b.Close() })                 // want `finalizer refers to its owner through b,`
	runtime.SetFinalizer(b, func(*buffer) { b.Close() })                      // want `finalizer refers`
	runtime.AddCleanup(b, func(int) { _ = b.addr }, 0)                        // want `release function refers`
	rt.AddCleanup[buffer, int](b, func(int) { go func() { b.Close() }() }, 0) // want `release function refers`
}

func withOptions(b *buffer) {
	finalizer.SetFinalizerWith(q, b, func(*buffer) error { return b.Close() }, none) // want `finalizer refers to its owner through b,`
}

func methodValues(b *buffer) {
	finalizer.Attach(q, b, 0, b.free, none)           // want `through b,`
	finalizer.Attach(q, b, 0, b.release, none)        // want `through b,`
	finalizer.Attach(q, b, 0, b.memory.release, none) // want `through b.memory,`
	var c io.Closer = b
	runtime.AddCleanup(b, func(func() error) {}, c.Close) // want `handle refers to its owner through c,`
}

func handles(b *buffer) {
	finalizer.Attach(q, b, b, (*buffer).Close, none)                                 // want `handle refers`
	runtime.AddCleanup(b, func(*uintptr) {}, &b.addr)                                // want `through &b.addr,`
	runtime.AddCleanup(b, func([]byte) {}, b.name[:])                                // want `handle refers`
	runtime.AddCleanup(b, func(*byte) {}, &b.name[1])                                // want `handle refers`
	runtime.AddCleanup(b, func(unsafe.Pointer) {}, unsafe.Pointer(b))                // want `handle refers`
	runtime.AddCleanup(b, func(*struct{ b *buffer }) {}, &struct{ b *buffer }{b: b}) // want `through b,`
}

func throughVariables() {
	b := new(buffer)
	b.addr = 1
	same, part, list := b, &b.memory, []*buffer{b}
	closeIt := func() error { return b.Close() }
	release := func(int) error { return closeIt() }
	finalizer.Attach(q, b, 0, release, none)                // want `through closeIt,`
	runtime.SetFinalizer(b, func(*buffer) { same.Close() }) // want `through same,`
	runtime.SetFinalizer(same, func(*buffer) { b.Close() }) // want `through b,`
	runtime.AddCleanup(b, func(int) { part.release(0) }, 0) // want `through part,`
	runtime.AddCleanup(b, func([]*buffer) {}, list)         // want `handle refers`
}

func variableAsOwner() {
	var b buffer
	runtime.SetFinalizer(&b, func(*buffer) { b.Close() }) // want `through b,`
	finalizer.Attach(q, &b, 0, b.free, none)              // want `through b,`
}

func namedResult() (b *buffer) {
	b = new(buffer)
	runtime.SetFinalizer(b, func(*buffer) { b.Close() }) // want `finalizer refers`
	return b
}

func inLoop[T io.Closer](all []T) {
	for _, c := range all {
		runtime.SetFinalizer(c, func(T) { c.Close() }) // want `through c,`
	}
}

func branchThatIsTaken(b *buffer) {
	runtime.SetFinalizer(b, func(*buffer) { // want `finalizer refers`
		if !debug {
			b.Close()
		}
	})
}

func deviceHandle(dev *cuda.Device) {
	var h *cuda.Handle
	h, _ = dev.Attach(func() error { return h.Close() }) // want `refers to its Handle through h,`
}

func deviceHandleInField(dev *cuda.Device, b *buffer) (err error) {
	b.handle, err = dev.Attach(b.Close) // want `refers to its Handle through b,`
	return err
}

func deviceHandleStoredLater(dev *cuda.Device, b *buffer) {
	h, _ := dev.Attach(func() error { return b.free(0) }) // want `refers to its Handle through b,`
	b.handle = h
}
